package test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testbed/testhost"
)

// fragile is a server that its tests stop, kill and damage.
type fragile struct{ *testbed.Server }

func TestRecovery(t *testing.T) {
	t.Parallel()
	s := fragile{newServer(t, "--pool-size", "1")}
	s.Program = testbed.Binary() // It starts a hundred times, which the race detector would make slow.
	require.NoError(t, s.Start())
	run := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			test(t)
			requireNoLeaks(t, s.Server)
		})
	}
	run("restart", func(t *testing.T) { s.testRestart(t, s.Stop) })
	run("kill", func(t *testing.T) { s.testRestart(t, s.Kill) })
	run("timers outlive the server", s.testTimersOutliveServer)
	run("dead sentry", func(t *testing.T) { s.testDeadProcess(t, "boot") })
	run("dead gofer", func(t *testing.T) { s.testDeadProcess(t, "gofer") })
	run("damaged checkpoint", s.testDamagedCheckpoint)
	run("host reboot", s.testHostReboot)
	run("upgrade", s.testUpgrade)
	run("kill inside a restore", s.testKillInsideRestore)
	run("kill at random moments", s.testKillAtRandomMoments)
	run("kill at each step", s.testKillAtEachStep)
}

func (s fragile) testRestart(t *testing.T, stop func()) {
	running, suspended := newWorker(t, s.Client, apiv1.Restrictions{}), newWorker(t, s.Client, apiv1.Restrictions{})
	asleep := suspended.suspendNow()
	output, sink := io.Pipe()
	defer output.Close()
	command, err := s.Client.Start(t.Context(), running.ID, apiv1.Exec{
		Command: "until [ -e enough ]; do echo $((++n)); sleep 0.02; done; exit 3",
	}, client.Streams{Stdout: sink})
	require.NoError(t, err)
	var result *apiv1.Execution
	go func() {
		var err error
		result, err = command.Wait()
		sink.CloseWithError(err)
	}()
	lines := bufio.NewScanner(output)
	require.True(t, lines.Scan())

	stop()
	require.NoError(t, s.Start())
	require.Equal(t, running.Sandbox, running.get())
	require.Equal(t, asleep, suspended.get())
	running.work()
	suspended.work()

	running.sh("touch enough")
	n := 1
	for lines.Scan() {
		n++
		require.Equal(t, fmt.Sprint(n), lines.Text())
	}
	require.NoError(t, lines.Err())
	require.Equal(t, new(3), result.ExitCode)
	whole, err := s.Execution(t.Context(), running.ID, command.ID, apiv1.Attach{})
	require.NoError(t, err)
	require.Equal(t, n, bytes.Count([]byte(whole.Stdout), []byte("\n")))
}

func (s fragile) testTimersOutliveServer(t *testing.T) {
	idle, limited, retained := newWorker(t, s.Client, apiv1.Restrictions{}), newWorker(t, s.Client, apiv1.Restrictions{}), newWorker(t, s.Client, apiv1.Restrictions{})
	retained.suspendNow()
	snapshot := idle.snapshot(apiv1.KindFilesystem)
	const soon = 2 * time.Second
	for w, with := range map[*worker]apiv1.Restrictions{
		idle: {IdleTimeoutSeconds: secondsOf(soon)}, limited: {TimeoutSeconds: secondsOf(soon)}, retained: {RetentionSeconds: secondsOf(soon)},
	} {
		_, err := s.UpdateSandbox(t.Context(), w.ID, apiv1.UpdateSandbox{Restrictions: with})
		require.NoError(t, err)
	}
	_, err := s.UpdateSnapshot(t.Context(), snapshot.ID, apiv1.UpdateSnapshot{ExpiresAt: apiv1.ExpiresAt(time.Now().Add(soon))})
	require.NoError(t, err)

	s.Kill()
	require.NoError(t, s.Start())
	idle.awaitStatus(apiv1.Suspended)
	limited.awaitStatus(apiv1.Gone)
	retained.awaitStatus(apiv1.Gone)
	eventually(t, "the snapshot is removed", func() bool { return !presentHoldings(t, s.Server)["subvolume "+snapshot.ID] })
	idle.work()
}

// testDeadProcess kills the host process of a sandbox that runs one of runsc's verbs.
func (s fragile) testDeadProcess(t *testing.T, verb string) {
	w := newWorker(t, s.Client, apiv1.Restrictions{})
	background := w.exec(apiv1.Exec{Command: "sleep 300", Background: true})
	attached, err := s.Client.Start(t.Context(), w.ID, apiv1.Exec{Command: "sleep 300"}, client.Streams{})
	require.NoError(t, err)
	require.True(t, testhost.KillVerb(machineProcesses(t, s.Server)[w.record(s.Server).Machine], verb))

	e, err := attached.Wait()
	require.NoError(t, err)
	require.Equal(t, apiv1.ExecLost, e.Status)
	require.Nil(t, e.ExitCode)
	require.Contains(t, *w.awaitStatus(apiv1.Suspended).StatusReason, "its runtime stopped unexpectedly")
	requireNoLeaks(t, s.Server)

	w.workAfterLoss()
	require.EqualValues(t, 2, w.get().BootCount)
	e, err = s.Execution(t.Context(), w.ID, background.ID, apiv1.Attach{})
	require.NoError(t, err)
	require.Equal(t, apiv1.ExecLost, e.Status)
}

func (s fragile) testDamagedCheckpoint(t *testing.T) {
	w := newWorker(t, s.Client, apiv1.Restrictions{})
	zero := func(path string) error {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		return errors.Join(os.Truncate(path, 0), os.Truncate(path, info.Size()))
	}
	for _, c := range []struct {
		file   string
		damage func(path string) error
	}{
		{"checkpoint.img", func(path string) error { return os.Truncate(path, 4096) }},
		{"pages.img", func(path string) error { return os.Truncate(path, 4096) }},
		{"pages.img", zero},
		{"recipe.json", zero},
		{".", os.RemoveAll},
	} {
		t.Log(c.file)
		w.suspendNow()
		require.NoError(t, c.damage(filepath.Join(s.DataDir, "checkpoints", w.record(s.Server).Checkpoint, c.file)))
		w.workAfterLoss()
	}
}

// testKillInsideRestore kills the server just when a resume can no longer be
// undone, so the restore has to finish without it.
func (s fragile) testKillInsideRestore(t *testing.T) {
	d := newDrill(t, s.Server)
	for range 3 {
		d.worker.suspendNow()
		sent := make(chan error, 1)
		go func() { sent <- errorOf(d.once.Resume(t.Context(), d.worker.ID)) }()
		eventually(t, "it is resuming", func() bool { return d.worker.get().Status != apiv1.Suspended })
		machine := d.worker.record(s.Server).Machine
		for len(sent) == 0 && len(namesIn(s.DataDir, "machines", machine, "state", "*.state")) < 2 { // the sentry's and the guest's
			runtime.Gosched()
		}
		s.Kill()
		t.Log("the resume:", <-sent)
		require.NoError(t, s.Start())
		d.worker.work()
	}
}

func (s fragile) testHostReboot(t *testing.T) {
	running, suspended := newWorker(t, s.Client, apiv1.Restrictions{}), newWorker(t, s.Client, apiv1.Restrictions{})
	snapshot := running.capture(apiv1.KindRuntime)
	running.work()
	suspended.suspendNow()
	requireNoLeaks(t, s.Server)

	s.Kill()
	testhost.Halt(t, s.Server)
	testhost.Reboot(t, s.Server)
	require.NoError(t, s.Start())
	require.Contains(t, *running.awaitStatus(apiv1.Suspended).StatusReason, "the host restarted")
	running.workAfterLoss()
	suspended.work()
	snapshot.checkRestore()
	_, err := s.DeleteSnapshot(t.Context(), snapshot.ID)
	require.NoError(t, err)
}

func (s fragile) testUpgrade(t *testing.T) {
	running, suspended := newWorker(t, s.Client, apiv1.Restrictions{}), newWorker(t, s.Client, apiv1.Restrictions{})
	snapshot := running.capture(apiv1.KindRuntime)
	suspended.suspendNow()
	runtimes := func() []string { return namesIn(s.DataDir, "runtimes", "*") }
	old := runtimes()
	restart := func() {
		s.Stop()
		require.NoError(t, s.Start())
	}

	upgraded := filepath.Join(filepath.Dir(s.DataDir), "upgraded") // The later tests run on it too.
	require.NoError(t, os.CopyFS(upgraded, os.DirFS(filepath.Join(s.DataDir, "runtimes", old[0]))))
	guest, err := os.ReadFile(filepath.Join(upgraded, "guest"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(upgraded, "guest"), append(guest, 0), 0o755))
	s.Flags = append(s.Flags, "--runtime-dir", upgraded)
	restart()

	const guestSize = "stat -c %s /run/amberbox/guest"
	fresh := newWorker(t, s.Client, apiv1.Restrictions{})
	require.Equal(t, fmt.Sprintln(len(guest)+1), fresh.sh(guestSize))
	for _, w := range []*worker{running, suspended} {
		w.work()
		w.suspendNow()
		w.work()
		require.Equal(t, fmt.Sprintln(len(guest)), w.sh(guestSize))
		w.remove()
	}
	restart()
	require.Len(t, runtimes(), 2, "the snapshot pins the old runtime")
	snapshot.checkRestore()

	_, err = s.DeleteSnapshot(t.Context(), snapshot.ID)
	require.NoError(t, err)
	restart()
	require.Len(t, runtimes(), 1)
	require.NotEqual(t, old, runtimes())
	fresh.work()
}
