// Command gvisor-sentry-prewarmer is the program through which runsc starts a
// sentry: it executes the binary at descriptor 3 with its own arguments.
//
// gVisor's version also grows the descriptor table while the process has one
// thread, which a Go program never has. Package machine gets the same effect
// by passing runsc a high descriptor.
package main

import (
	"os"
	"syscall"
)

const sentryFD = 3

func main() {
	syscall.CloseOnExec(sentryFD)
	err := syscall.Exec("/proc/self/fd/3", os.Args, os.Environ())
	println("gvisor-sentry-prewarmer:", err.Error())
	os.Exit(127)
}
