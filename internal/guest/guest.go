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
	surviveSignals()
	env := prepareDisk()
	procs, err := newProcesses(maxProcesses)
	if err != nil {
		return fmt.Errorf("limit processes: %w", err)
	}
	config := net.ListenConfig{KeepAlive: -1}
	listener, err := config.Listen(context.Background(), "tcp4", netip.AddrPortFrom(wire.GuestAddr, wire.Port).String())
	if err != nil {
		return err
	}
	s := &server{tokenFile: filepath.Join(wire.Dir, wire.TokenFile), env: env, procs: procs}
	return s.serve(listener)
}

// surviveSignals catches every signal that could end or stop the guest. To
// ignore them instead would make every command ignore them too.
func surviveSignals() {
	var caught []os.Signal
	for sig := syscall.Signal(1); sig <= lastSignal; sig++ {
		// These two are harmless and frequent, and catching one wakes a thread.
		if sig != syscall.SIGCHLD && sig != syscall.SIGURG {
			caught = append(caught, sig)
		}
	}
	signal.Notify(make(chan os.Signal, 1), caught...)
}
