package guest

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
)

const (
	defaultRows = 24
	defaultCols = 80
	defaultTerm = "xterm-256color"
)

// useLoginShell makes the program the user's shell, or failing that the image's.
func (p *program) useLoginShell() {
	p.argv = []string{"sh"}
	for _, shell := range []string{p.user.shell, "bash", "sh"} {
		name := filepath.Base(shell)
		if path := p.find(shell, "/bin:"+defaultPath); exists(path) && name != "nologin" && name != "false" {
			p.path, p.argv, p.env = path, []string{"-" + name}, mergeEnv([]string{"SHELL=" + path}, p.env)
			return
		}
	}
}

// openTerminal returns the streams of a new terminal. Ours are its master, twice,
// so that input can be closed before the output has been read.
func openTerminal(user account, size apiv1.TerminalSize) (*stdio, error) {
	s := &stdio{}
	if err := s.openTerminal(user, size); err != nil {
		s.closeTheirs()
		s.closeOurs()
		return nil, os.NewSyscallError("open a terminal", err)
	}
	return s, nil
}

func (s *stdio) openTerminal(user account, size apiv1.TerminalSize) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/pts/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.ours[1] = os.NewFile(uintptr(master), "terminal")
	keyboard, err := unix.FcntlInt(uintptr(master), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	s.ours[0] = os.NewFile(uintptr(keyboard), "terminal")
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err := errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), setSize(s.ours[1], size)); err != nil {
		return err
	}
	for range s.ours {
		replica, err := unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
		if err != nil {
			return err
		}
		s.theirs = append(s.theirs, uintptr(replica))
	}
	return unix.Fchown(int(s.theirs[0]), user.UID, user.GID)
}

func setSize(master *os.File, size apiv1.TerminalSize) error {
	return withFD(master, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{
			Row: uint16(cmp.Or(size.Rows, defaultRows)), Col: uint16(cmp.Or(size.Cols, defaultCols)),
		})
	})
}

// withFD calls use with f's descriptor, which stays open meanwhile.
func withFD(f *os.File, use func(fd int) error) (err error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// captureTerminal is capture for a terminal, whose output counts as stdout. The
// end of the command hangs the terminal up.
func (o *output) captureTerminal(master *os.File) (finish func()) {
	o.update(func() { o.streams[0].headSize = 0 }) // Nobody scrolls back to the start.
	recorded := make(chan struct{})
	go func() {
		defer close(recorded)
		_, _ = io.Copy(screen{o}, master)
	}()
	return func() {
		defer master.Close()
		o.update(func() { o.exited = true })
		_ = master.SetReadDeadline(time.Unix(1, 0))
		<-recorded
		_, _ = io.CopyN(screen{o}, nonBlocking{master}, maxPipe)
	}
}

// screen writes to the stdout of an execution.
type screen struct{ output *output }

func (s screen) Write(p []byte) (int, error) {
	s.output.write(0, p)
	return len(p), nil
}

// nonBlocking reads a file up to where a read would wait.
type nonBlocking struct{ file *os.File }

func (r nonBlocking) Read(p []byte) (n int, _ error) {
	err := withFD(r.file, func(fd int) (err error) {
		n, err = syscall.Read(fd, p)
		return err
	})
	if err != nil || n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (e *execution) checkTerminal() error {
	if !e.terminal {
		return invalid("execution %s has no terminal", e.id)
	}
	return e.checkRunning()
}

func (e *execution) resize(c *call) error {
	if err := e.checkTerminal(); err != nil {
		return err
	}
	if setSize(e.stdin.pipe, c.Size) != nil {
		return errStdinClosed
	}
	return c.SendEnd()
}

func (e *execution) typeKeys(c *call) error {
	if err := e.checkTerminal(); err != nil {
		return err
	}
	if err := e.stdin.writeOnce(c.Stamp, c.Keys); err != nil {
		return err
	}
	return c.SendEnd()
}

// writeOnce writes p, unless the last such write had the same stamp.
func (in *input) writeOnce(stamp string, p []byte) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if stamp != "" && stamp == in.stamp {
		return nil
	}
	in.stamp = stamp
	if _, err := in.pipe.Write(p); err != nil {
		return errStdinClosed
	}
	return nil
}
