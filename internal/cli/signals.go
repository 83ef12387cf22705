package cli

import (
	"os"
	"os/signal"
	"syscall"
)

// forwarded are the signals that go to a sandbox's command, by the names that the API takes.
var forwarded = map[os.Signal]string{syscall.SIGINT: "INT", syscall.SIGTERM: "TERM", syscall.SIGHUP: "HUP"}

// insistence is the count of signals at which a command that survived the others is killed.
const insistence = 3

// catchSignals keeps signals, and a closed stdout, from ending amberbox before it has cleaned up.
func catchSignals() (signals <-chan os.Signal, release func()) {
	caught := make(chan os.Signal, insistence)
	for sig := range forwarded {
		if !signal.Ignored(sig) { // As under nohup.
			signal.Notify(caught, sig)
		}
	}
	signal.Ignore(syscall.SIGPIPE)
	return caught, func() { signal.Stop(caught) }
}

// signalExit returns the exit code of a process that sig ended.
func signalExit(sig os.Signal) error {
	number, _ := sig.(syscall.Signal)
	return exitCode(exitSignalBase + int(number))
}

// await returns what work returns, and meanwhile passes each signal to handle.
func await[T any](work func() (T, error), signals <-chan os.Signal, handle func(os.Signal)) (result T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = work()
	}()
	for {
		select {
		case <-done:
			return result, err
		case sig := <-signals:
			handle(sig)
		}
	}
}
