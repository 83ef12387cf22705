package machine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// pilot is the line to the process that starts a shell's guest. Package pilot
// describes what is said on it.
type pilot struct {
	line    *os.File
	answers *json.Decoder
}

// startPilot returns once the pilot has created the sentry.
func (m *Machine) startPilot(ctx context.Context) error {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	line, theirs := os.NewFile(uintptr(fds[0]), "pilot"), os.NewFile(uintptr(fds[1]), "pilot")
	m.pilot = pilot{line: line, answers: json.NewDecoder(line)}
	context.AfterFunc(m.ctx, func() { _ = line.Close() })
	if err := errors.Join(m.spawnPilot(theirs), theirs.Close()); err != nil {
		return err
	}
	return m.awaitPilot(ctx)
}

func (m *Machine) spawnPilot(line *os.File) error {
	cmd := m.command(context.Background(), slices.Concat(
		[]string{"pilot"}, m.flags(), []string{sentryName, m.path(sentryDir), containerName, m.dir}))
	// Until it has a cgroup, nothing could find a sentry that an orphaned pilot starts.
	cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
	// The sentry inherits a descriptor table that reaches this far. Growing it
	// once the sentry has threads would stall it for 10 ms or more.
	const firstFD, highFD = 3, 255
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	cmd.ExtraFiles = make([]*os.File, highFD-firstFD+1)
	cmd.ExtraFiles[0], cmd.ExtraFiles[highFD-firstFD] = line, null
	if err := m.start(cmd); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // its answers say how it went
	return nil
}

// order has the pilot take its next step.
func (m *Machine) order(ctx context.Context, argument string) error {
	if err := json.NewEncoder(m.pilot.line).Encode(argument); err != nil {
		return m.explain(ctx, err)
	}
	return m.awaitPilot(ctx)
}

func (m *Machine) awaitPilot(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = m.pilot.line.Close() })()
	var failure string
	if err := m.pilot.answers.Decode(&failure); err != nil {
		return m.explain(ctx, fmt.Errorf("runsc ended early: %w", err))
	}
	if failure != "" {
		return m.explain(ctx, summarize(failure))
	}
	return nil
}
