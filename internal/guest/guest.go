// Package guest is PID 1 in a sandbox. It prepares the root disk, owns every
// user process, and serves the host's calls as package wire defines them.
//
// There is one in every sandbox, so it keeps little memory and, while no
// command runs, never wakes.
package guest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"unsafe"

	"github.com/amberbox/amberbox/internal/wire"
)

// lastSignal is the highest signal number of Linux.
const lastSignal = 64

// Run serves the host for as long as the sandbox lives. User processes and
// their threads are limited to maxProcesses.
func Run(maxProcesses int) error {
	if os.Getpid() != 1 {
		return errors.New("this program runs only as PID 1 of a sandbox")
	}
	// The host's first call then waits in the queue, and not for its next try.
	config := net.ListenConfig{KeepAlive: -1}
	listener, err := config.Listen(context.Background(), "tcp4", netip.AddrPortFrom(wire.GuestAddr, wire.Port).String())
	if err != nil {
		return err
	}
	surviveSignals()
	env := prepareDisk()
	procs, err := newProcesses(maxProcesses)
	if err != nil {
		return fmt.Errorf("limit processes: %w", err)
	}
	s := &server{tokenFile: filepath.Join(wire.Dir, wire.TokenFile), env: env, procs: procs}
	return s.serve(listener)
}

// surviveSignals gives up the handlers that the Go runtime installs, because the
// kernel drops any signal for which PID 1 has none. Ignored signals would stay
// ignored in every command. Caught ones would cost two threads, and a system call
// each in every fork, and the runtime takes a queued SIGSEGV for a fault of its own.
func surviveSignals() {
	const maskSize = 8
	var defaultAction [4]uint64
	for sig := syscall.Signal(1); sig <= lastSignal; sig++ {
		if sig != syscall.SIGURG { // The runtime preempts goroutines with it.
			signal.Ignore(sig) // Only so does the runtime forget that it had a handler.
			_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&defaultAction)), 0, maskSize, 0, 0)
		}
	}
}
