// Package link makes a sandbox's network: one namespace with no route
// anywhere, which holds both ends of a veth pair. gVisor takes one end. What
// arrives at the other reaches only sockets that the server opens inside the
// namespace, so a sandbox whose server is dead reaches nothing.
//
// Nothing pins the namespace: it ends with the sandbox's processes and the
// server's last handle.
package link

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Link is a handle on a sandbox's network namespace.
type Link struct {
	ns *os.File
}

const threadNamespace = "/proc/thread-self/ns/net"

// New makes a namespace and wires it.
func New() (*Link, error) {
	var l Link
	err := visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if l.ns, err = os.Open(threadNamespace); err != nil {
			return err
		}
		return wireUp()
	})
	if err != nil {
		_ = l.Close()
		return nil, fmt.Errorf("make network link: %w", err)
	}
	return &l, nil
}

// Of returns the link that the process pid lives in.
func Of(pid int) (*Link, error) {
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return nil, err
	}
	return &Link{ns: ns}, nil
}

// Path names the namespace to other processes for as long as l is open.
func (l *Link) Path() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), l.ns.Fd())
}

// Do runs f on a thread inside the namespace. Sockets that f opens stay there.
func (l *Link) Do(f func() error) error {
	return visit(func() error { return setns(l.ns) }, f)
}

// Close gives up the handle.
func (l *Link) Close() error { return l.ns.Close() }

// visit runs f between enter and the thread's return to its own namespace.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		// A stranded thread would open the server's sockets in a sandbox's network.
		if err := setns(home); err != nil {
			panic(fmt.Sprintf("leave a sandbox's network namespace: %v", err))
		}
	}()
	return f()
}

// setns keeps ns open for the call, so that a concurrent Close cannot let its
// number pass to another sandbox's namespace.
func setns(ns *os.File) error {
	raw, err := ns.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) }); closed != nil {
		return closed
	}
	return err
}
