// Command gvisor_sentry is gVisor's kernel, at the version that go.mod pins.
package main

import (
	"os"
	"os/signal"
	"syscall"

	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"
)

func main() {
	go claimSignals()
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}

// claimSignals asks for the signals that the sentry will when its kernel starts.
// The first request for each is a round trip between two threads, and together
// they would delay a restore by 10 ms or more. A machine is ended with SIGKILL.
func claimSignals() {
	const lastClaimed = 33
	unread := make(chan os.Signal, 1)
	for sig := syscall.Signal(1); sig <= lastClaimed; sig++ {
		if sig != syscall.SIGURG && sig != syscall.SIGPIPE && sig != syscall.SIGCHLD {
			signal.Notify(unread, sig)
		}
	}
}
