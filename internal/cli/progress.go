package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const (
	// unknownSize makes a progress bar a spinner.
	unknownSize    = -1
	dotsSpinner    = 14
	redrawInterval = 100 * time.Millisecond
)

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// progress is a bar on the terminal. A nil one, for any other stderr, shows nothing.
type progress struct{ bar *progressbar.ProgressBar }

// newProgress shows how many of total bytes are done. The caller closes it, which erases it.
func (s *session) newProgress(what string, total int64) *progress {
	return s.newBar(total, progressbar.OptionSetDescription(what), progressbar.OptionSetWidth(20),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(), progressbar.OptionShowTotalBytes(total > 0))
}

func (s *session) newBar(total int64, options ...progressbar.Option) *progress {
	if !isTerminal(s.stderr) {
		return nil
	}
	if total <= 0 {
		total = unknownSize
	}
	return &progress{progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(s.stderr), progressbar.OptionThrottle(redrawInterval), progressbar.OptionClearOnFinish(),
		progressbar.OptionSpinnerType(dotsSpinner), progressbar.OptionSetSpinnerChangeInterval(0))...)}
}

func (p *progress) set(done int64) {
	if p != nil {
		_ = p.bar.Set64(done)
	}
}

// Write counts data, and never fails a transfer that outgrows the bar.
func (p *progress) Write(data []byte) (int, error) {
	if p != nil {
		_ = p.bar.Add(len(data))
	}
	return len(data), nil
}

// reader counts what is read from r.
func (p *progress) reader(r io.Reader) io.Reader { return io.TeeReader(r, p) }

func (p *progress) close() {
	if p != nil {
		_ = p.bar.Close()
	}
}

// statusLine shows what a long wait is for: on a terminal as one line with a
// spinner, and elsewhere as a line for each change.
type statusLine struct {
	s       *session
	spinner *progress
	last    string
}

func (l *statusLine) show(text string) {
	if l.spinner == nil {
		l.spinner = l.s.newBar(unknownSize)
	}
	if l.spinner != nil {
		l.spinner.bar.Describe(fmt.Sprintf("%.66s", printable(text))) // A line that wraps cannot be redrawn.
	} else if text != l.last {
		l.s.notef("%s", text)
	}
	l.last = text
}

func (l *statusLine) clear() { l.spinner.close() }
