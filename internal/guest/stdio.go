package guest

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/wire"
)

// stdio is the standard streams of a command that is about to start.
type stdio struct {
	// theirs are the command's descriptors 0, 1 and 2.
	theirs []uintptr
	// ours are the other ends. The first is nil if stdin is /dev/null.
	ours [3]*os.File
}

func openStdio(user account, pipeStdin bool) (*stdio, error) {
	s := &stdio{}
	for fd := range s.ours {
		open := s.openPipe
		if fd == syscall.Stdin && !pipeStdin {
			open = s.openNull
		}
		if err := open(fd, user); err != nil {
			s.closeTheirs()
			s.closeOurs()
			return nil, os.NewSyscallError("open stdio", err)
		}
	}
	return s, nil
}

func (s *stdio) openNull(int, account) error {
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		s.theirs = append(s.theirs, uintptr(null))
	}
	return err
}

func (s *stdio) openPipe(fd int, user account) error {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	ours, theirs := ends[0], ends[1]
	if fd == syscall.Stdin {
		ours, theirs = theirs, ours
	}
	// Only our end is non-blocking. The pipe is the user's, or it could not be
	// opened again as /dev/stdout.
	_, err := unix.FcntlInt(uintptr(ours), unix.F_SETFL, unix.O_NONBLOCK)
	s.theirs, s.ours[fd] = append(s.theirs, uintptr(theirs)), os.NewFile(uintptr(ours), "pipe")
	return errors.Join(err, unix.Fchown(theirs, user.UID, user.GID))
}

func (s *stdio) closeTheirs() {
	for _, fd := range s.theirs {
		_ = unix.Close(int(fd))
	}
}

func (s *stdio) closeOurs() {
	for _, f := range s.ours {
		if f != nil {
			f.Close()
		}
	}
}

// input is the stdin of an execution. Its zero value is closed.
type input struct {
	// mu keeps one writer's bytes together. Closing the pipe needs no lock, and
	// ends a write that is blocked.
	mu   sync.Mutex
	pipe *os.File
	// stamp is that of the last writeOnce.
	stamp string
}

var errStdinClosed = refuse(apiv1.ErrInvalidState, "the command's stdin is closed; start it with open_stdin to write to it later")

// open begins to feed the pipe, with first ahead of any later write.
func (in *input) open(pipe *os.File, first []byte, keepOpen bool) {
	in.pipe = pipe
	in.mu.Lock()
	go func() {
		defer in.mu.Unlock()
		_, _ = pipe.Write(first)
		if !keepOpen {
			in.close()
		}
	}()
}

func (in *input) write(r io.Reader, thenClose bool) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	// An empty write tells whether the pipe is open, even if r is empty. gVisor
	// answers it with EAGAIN if the pipe is full.
	if _, err := in.pipe.Write(nil); err != nil && !errors.Is(err, syscall.EAGAIN) {
		return errStdinClosed
	}
	_, err := wire.Copy(in.pipe, r)
	if errors.Is(err, os.ErrClosed) || errors.Is(err, syscall.EPIPE) {
		return errStdinClosed
	}
	if err == nil && thenClose {
		in.close()
	}
	return err
}

func (in *input) close() { _ = in.pipe.Close() }
