package machine

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// watchProcess ends the machine's context when the process that serves name
// exits, and returns its pid. For the container that is its gofer, which
// exits with the guest.
func (m *Machine) watchProcess(name string) (int, error) {
	var state struct {
		GoferPid int
		Sandbox  struct{ Pid int }
	}
	if err := readJSON(m.stateFile(name), &state); err != nil {
		return 0, err
	}
	pid := state.Sandbox.Pid
	if name == containerName {
		pid = state.GoferPid
	}
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return 0, fmt.Errorf("%w: %s: %w", m.causeOfDeath(), name, err)
	}
	pidfd := os.NewFile(uintptr(fd), name)
	if !m.cgroup.holds(pid) || exited(uintptr(fd)) {
		return 0, errors.Join(m.causeOfDeath(), pidfd.Close())
	}
	return pid, m.watch(pidfd, func(fd uintptr) bool {
		if !exited(fd) {
			return false
		}
		m.end(m.causeOfDeath())
		return true
	})
}

func exited(pidfd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

func (m *Machine) causeOfDeath() error {
	if m.cgroup.killedForMemory() {
		return ErrOutOfMemory
	}
	return ErrCrashed
}

// watch calls check now and whenever f signals, until it returns true or the
// machine's context ends. It owns f, and holds no thread while it waits.
func (m *Machine) watch(f *os.File, check func(fd uintptr) (done bool)) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return errors.Join(err, f.Close())
	}
	context.AfterFunc(m.ctx, func() { _ = f.Close() })
	m.watchers.Go(func() { _ = raw.Read(check) })
	return nil
}
