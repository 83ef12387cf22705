// Command gvisor-sentry-prewarmer is the program through which runsc starts a
// sentry: it executes the binary at descriptor 3 with its own arguments.
//
// gVisor's version also grows the descriptor table while the process has one
// thread, which a Go program never has. Package machine gets the same effect
// by passing runsc a high descriptor.
package main

import (
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const sentryFD = 3

func main() {
	runtime.LockOSThread() // capabilities are a thread's
	syscall.CloseOnExec(sentryFD)
	err := emptyBoundingSet()
	if err == nil {
		err = syscall.Exec("/proc/self/fd/3", os.Args, os.Environ())
	}
	println("gvisor-sentry-prewarmer:", err.Error())
	os.Exit(127)
}

// emptyBoundingSet does for one thread what would stop all of the sentry's some
// forty times. The sentry inherits the capabilities that it needs to set itself
// up, and drops them as usual. Without CAP_SETPCAP, it leaves the bounding set alone.
func emptyBoundingSet() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = sets[0].Permitted&^(1<<unix.CAP_SETPCAP), sets[1].Permitted
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return err
	}
	for capability := uintptr(0); ; capability++ {
		switch err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); {
		case err == unix.EINVAL && capability > unix.CAP_AUDIT_READ: // one past the last
			return nil
		case err != nil:
			return err
		}
	}
}
