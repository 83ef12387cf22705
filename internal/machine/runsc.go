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
	_ = os.Remove(m.path(errorFile))
	cmd := exec.CommandContext(ctx, m.host.path(runtimesDir, m.recipe.Runtime, "runsc"), slices.Concat(
		m.recipe.Flags,
		[]string{
			// A short path, so that the control socket fits whatever the data folder is called.
			"--root=/proc/self/cwd/" + stateDir,
			"--log=" + m.path(errorFile), "--log-format=json",
			"--panic-log=" + m.path(panicFile),
			"--gofer-network-namespace=" + m.Link.Path(),
		},
		verb)...)
	// Standard streams stay /dev/null, because the guest inherits them.
	cmd.Dir, cmd.Env = m.dir, []string{}
	// In a session of its own, a Ctrl-C meant for the server does not cut it short.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if verb[0] == "create" {
		// Until it has a cgroup, nothing could find a sentry that an orphaned runsc starts.
		cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
		// The sentry inherits a descriptor table this large. Growing it once it
		// has threads would stall it for 10 ms or more.
		const highFD = 255
		null, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		defer null.Close()
		cmd.ExtraFiles = append(make([]*os.File, highFD-3), null)
	}
	err := cmd.Start()
	if err == nil {
		_ = os.WriteFile(m.path(pidFile), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600)
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("runsc %s: %w", verb[0], m.explain(ctx, err))
	}
	return nil
}

// explain replaces a bare exit status with what runsc logged.
func (m *Machine) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	log, _ := os.ReadFile(m.path(errorFile))
	for line := range bytes.Lines(log) {
		var entry struct{ Msg, Level string }
		if json.Unmarshal(line, &entry) != nil || entry.Level != "error" {
			continue
		}
		if strings.Contains(entry.Msg, unix.ENOSPC.Error()) {
			return unix.ENOSPC
		}
		return fmt.Errorf("%.1000s", entry.Msg)
	}
	return err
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
