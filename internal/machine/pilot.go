package machine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"
)

// pilot is the line to a process that starts or captures a guest. Package pilot
// describes what is said on it.
type pilot struct {
	line    *os.File
	answers *json.Decoder
	release func() bool
}

func (m *Machine) createSentry(ctx context.Context) error {
	// The sentry inherits a descriptor table that reaches this far. Growing it
	// once the sentry has threads would stall it for 10 ms or more.
	const firstFD, highFD = 3, 255
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	return m.startPilot(ctx, func(cmd *exec.Cmd) {
		// Until it has a cgroup, nothing could find a sentry that an orphaned pilot starts.
		cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
		cmd.ExtraFiles = append(append(cmd.ExtraFiles, make([]*os.File, highFD-firstFD-1)...), null)
	}, "start", sentryName, m.path(sentryDir), containerName, m.dir)
}

// startPilot returns once a pilot has taken the first step of its task. After
// an error it has ended.
func (m *Machine) startPilot(ctx context.Context, adjust func(*exec.Cmd), task ...string) error {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	line, theirs := os.NewFile(uintptr(fds[0]), "pilot"), os.NewFile(uintptr(fds[1]), "pilot")
	m.pilot = pilot{line: line, answers: json.NewDecoder(line), release: context.AfterFunc(m.ctx, func() { _ = line.Close() })}
	cmd := m.command(context.Background(), slices.Concat([]string{"pilot"}, m.flags(), task))
	if cmd.ExtraFiles = []*os.File{theirs}; adjust != nil {
		adjust(cmd)
	}
	if err := errors.Join(m.start(cmd), theirs.Close()); err != nil {
		m.hangUp()
		return err
	}
	if err := m.awaitPilot(ctx); err != nil {
		m.hangUp()
		_, _ = cmd.Process.Kill(), cmd.Wait()
		return err
	}
	go func() { _ = cmd.Wait() }() // its answers say how it went
	return nil
}

// Hold has a prepared checkpoint's restore begin, on the filesystem at the
// machine's Root, and stop short of running anything. Run finishes it.
func (m *Machine) Hold(ctx context.Context) error { return m.order(ctx, "hold") }

// finish has the pilot take its last step.
func (m *Machine) finish(ctx context.Context) error {
	defer m.hangUp()
	return m.order(ctx, "")
}

func (m *Machine) hangUp() {
	m.pilot.release()
	_ = m.pilot.line.Close()
	m.pilot = pilot{}
}

// order has the pilot take its next step.
func (m *Machine) order(ctx context.Context, argument string) error {
	if err := json.NewEncoder(m.pilot.line).Encode(argument); err != nil {
		return m.explain(ctx, err)
	}
	return m.awaitPilot(ctx)
}

func (m *Machine) awaitPilot(ctx context.Context) error {
	line := m.pilot.line
	defer context.AfterFunc(ctx, func() { _ = line.Close() })()
	var failure string
	if err := m.pilot.answers.Decode(&failure); err != nil {
		return m.explain(ctx, fmt.Errorf("runsc ended early: %w", err))
	}
	if failure != "" {
		return m.explain(ctx, summarize(failure))
	}
	return nil
}
