package machine

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	errorFile = "error.log" // why runsc failed
	panicFile = "panic.log" // why the sentry crashed
	pidFile   = "runsc.pid" // the runsc call in flight
)

func (m *Machine) stateFile(name string) string {
	return m.path(stateDir, name+"_sandbox:"+sentryName+".state")
}

// runsc runs one verb of the machine's own runtime.
func (m *Machine) runsc(ctx context.Context, verb ...string) error {
	cmd := m.command(ctx, append(m.flags(), verb...))
	err := m.start(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", verb[0], m.explain(ctx, err))
	}
	return nil
}

func (m *Machine) flags() []string {
	return slices.Concat(m.recipe.Flags, []string{
		// A short path, so that the control socket fits whatever the data folder is called.
		"--root=/proc/self/cwd/" + stateDir,
		"--log=" + m.path(errorFile), "--log-format=json",
		"--panic-log=" + m.path(panicFile),
		"--gofer-network-namespace=" + m.Link.Path(),
	})
}

func (m *Machine) command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, m.host.path(runtimesDir, m.recipe.Runtime, "runsc"), args...)
	// Standard streams stay /dev/null, because the guest inherits them.
	cmd.Dir, cmd.Env = m.dir, []string{}
	// In a session of its own, a Ctrl-C meant for the server does not cut it short.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// start starts a call of runsc such that a later server can wait for it.
func (m *Machine) start(cmd *exec.Cmd) error {
	_ = os.Remove(m.path(errorFile)) // there is none before the first call
	if err := cmd.Start(); err != nil {
		return err
	}
	// On a full disk the call matters more than the note of it.
	_ = os.WriteFile(m.path(pidFile), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600)
	return nil
}

// explain replaces err with what gVisor logged, if it logged anything.
func (m *Machine) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	log, _ := os.ReadFile(m.path(errorFile))
	for line := range bytes.Lines(log) {
		var entry struct{ Msg, Level string }
		if json.Unmarshal(line, &entry) == nil && entry.Level == "error" {
			return summarize(entry.Msg)
		}
	}
	return err
}

// summarize turns one of gVisor's messages, which may go on with a stack or a
// dump of its state, into an error.
func summarize(message string) error {
	if strings.Contains(message, unix.ENOSPC.Error()) {
		return unix.ENOSPC
	}
	first, _, _ := strings.Cut(message, "\n")
	return fmt.Errorf("%.500s", strings.TrimSuffix(first, ":"))
}

// awaitRunsc waits for a runsc call that an earlier server left in flight.
func (m *Machine) awaitRunsc(ctx context.Context) error {
	pid, _ := os.ReadFile(m.path(pidFile))
	for {
		// Each call runs in the machine's folder, which tells it from a reused pid.
		if cwd, _ := os.Readlink("/proc/" + string(pid) + "/cwd"); cwd != m.dir {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
}
