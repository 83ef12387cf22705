package server

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// lastWords is how long a fence waits for its line to be logged.
const lastWords = 20 * time.Millisecond

// fence ends all that a node does once its lease is over, by replacing the
// process. The kernel then closes every gate, request, upload and transaction,
// just as after a crash, and the new process begins by asking for a lease.
func fence(running context.Context, log *slog.Logger) {
	logged := make(chan struct{})
	go func() {
		defer close(logged)
		log.Error("the lease is over; sandboxes run on with no network until the node has a new one")
	}()
	select {
	case <-logged:
	case <-time.After(lastWords):
	}
	if self, err := os.Executable(); err == nil && running.Err() == nil {
		_ = syscall.Exec(self, os.Args, os.Environ()) // returns only if it fails
	}
	os.Exit(1)
}

// reapInherited waits for the children that this process had before a fence.
func reapInherited() {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			if pid, err := strconv.Atoi(child); err == nil {
				go func() { _, _ = syscall.Wait4(pid, nil, 0, nil) }()
			}
		}
	}
}
