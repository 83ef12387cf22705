package test

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

func TestSuspendedSandboxHoldsNoProcess(t *testing.T) {
	s := shared(t)
	w := newWorker(t, s.Client, apiv1.Restrictions{})
	machine := w.record(s).Machine
	require.Contains(t, machineProcesses(t, s), machine)

	suspended := w.suspendNow()
	require.Nil(t, suspended.ExpiresAt)
	require.Equal(t, suspended.SuspendedAt.Add(30*24*time.Hour), *suspended.ResumableUntil)
	require.Equal(t, suspended, w.suspendNow(), "suspending twice changes nothing")
	for held := range presentHoldings(t, s) {
		require.NotContains(t, held, machine)
	}

	running := w.resumeNow()
	require.Nil(t, running.SuspendedAt)
	require.Nil(t, running.ResumableUntil)
	require.Equal(t, running, w.resumeNow(), "resuming twice changes nothing")
	w.work()
}

func TestWhatComesBackOnResume(t *testing.T) {
	api := shared(t).Client
	group, err := api.CreateGroup(t.Context(), apiv1.GroupFields{Name: new("resume-" + strconv.FormatInt(time.Now().UnixNano(), 36))})
	require.NoError(t, err)
	_, err = api.PutSecret(t.Context(), group.ID, apiv1.PutSecret{Name: "token", Host: "a.test", Header: "Authorization", Value: "v"})
	require.NoError(t, err)
	req := workerRequest(apiv1.Restrictions{
		NetworkPolicy: &apiv1.NetworkPolicy{Type: apiv1.DenyAll}, TimeoutSeconds: new(int64(5000)), OnTimeout: new(apiv1.OnTimeoutSuspend),
		IdleTimeoutSeconds: new(int64(4000)), RetentionSeconds: new(int64(3000)),
	})
	req.GroupID, req.Size, req.Secrets, req.Env = group.ID, "tiny", []string{"token"}, map[string]string{"KEPT": "kept", "MOVED": "old"}
	w := &worker{box: create(t, api, req)}
	w.work()
	pid := strings.TrimSpace(w.sh("sleep 300 >/dev/null 2>&1 & echo $!"))

	w.suspendNow()
	twin := w.restore(w.snapshot(apiv1.KindRuntime), apiv1.Overrides{})
	updated, err := api.UpdateSandbox(t.Context(), w.ID, apiv1.UpdateSandbox{Env: map[string]*string{"MOVED": new("new")}})
	require.NoError(t, err)
	require.Equal(t, apiv1.Suspended, updated.Status)
	before := time.Now()
	clock, err := strconv.ParseInt(strings.TrimSpace(w.sh("date +%s%N")), 10, 64)
	require.NoError(t, err)
	require.WithinRange(t, time.Unix(0, clock), before.Add(-10*time.Millisecond), time.Now().Add(10*time.Millisecond))

	w.work()
	after := w.get()
	require.Equal(t, w.Settings, after.Settings)
	require.Equal(t, []string{"token"}, after.Secrets)
	require.EqualValues(t, 1, after.BootCount)
	require.Equal(t, "kept new\n", w.sh("echo $KEPT $MOVED"))
	require.Contains(t, w.sh("cat /proc/"+pid+"/environ"), "MOVED=old")
	const randomness = "od -An -N16 -tx1 /dev/urandom"
	require.NotEqual(t, twin.sh(randomness), w.sh(randomness))
	require.Equal(t, w.ID+"\n", w.sh("cat /run/amberbox/id"))
}

func TestWithoutAutoResumeActivityIsRefused(t *testing.T) {
	w := newWorker(t, shared(t).Client, apiv1.Restrictions{AutoResume: new(false)})
	w.suspendNow()
	_, err := w.api.Exec(t.Context(), w.ID, apiv1.Exec{Command: "true"})
	require.Contains(t, requireRefusal(t, err, http.StatusConflict, apiv1.ErrInvalidState), "resume it first")
	_, err = w.api.ReadFile(t.Context(), w.ID, "round1")
	requireRefusal(t, err, http.StatusConflict, apiv1.ErrInvalidState)
	require.Equal(t, apiv1.Suspended, w.get().Status)
	w.resumeNow()
	w.work()
}

func TestFailedSuspendLeavesSandboxRunning(t *testing.T) {
	w := newWorker(t, shared(t).Client, apiv1.Restrictions{})
	// gVisor cannot checkpoint an open FIFO that has been unlinked.
	pid := w.sh("mkfifo gone; exec 5<>gone; rm gone; sleep 300 >/dev/null 2>&1 & echo $!")
	_, err := w.api.Suspend(t.Context(), w.ID)
	requireRefusal(t, err, http.StatusBadGateway, apiv1.ErrRuntime)
	require.Equal(t, w.Sandbox, w.get())
	w.work()

	w.sh("pid=" + pid + "kill $pid; while [ -e /proc/$pid ]; do sleep 0.01; done")
	w.suspendNow()
	w.work()
}

func TestSuspendedSourceIsCapturedWithoutWaking(t *testing.T) {
	w := newWorker(t, shared(t).Client, apiv1.Restrictions{})
	suspended := w.suspendNow()
	files, processes := w.capture(apiv1.KindFilesystem), w.capture(apiv1.KindRuntime)
	require.Equal(t, suspended, w.get())
	w.work()
	w.remove()
	files.checkRestore()
	processes.checkRestore()
}

func TestStartCommandRunsOncePerBoot(t *testing.T) {
	var req apiv1.CreateSandbox
	req.StartCommand, req.Env = new("echo $WHO >>boots"), map[string]string{"WHO": "first"}
	b := create(t, shared(t).Client, req)
	boots := func(b box) string {
		for e, err := range b.api.Executions(t.Context(), b.ID) {
			require.NoError(t, err)
			_, err := b.api.Execution(t.Context(), b.ID, e.ID, apiv1.Attach{Wait: true})
			require.NoError(t, err)
		}
		return b.sh("cat boots")
	}
	require.Equal(t, "first\n", boots(b))
	b.suspendNow()
	require.Equal(t, "first\n", boots(b))
	second := apiv1.Overrides{Env: map[string]string{"WHO": "second"}}
	require.Equal(t, "first\n", boots(b.restore(b.snapshot(apiv1.KindRuntime), second)))
	require.Equal(t, "first\nsecond\n", boots(b.restore(b.snapshot(apiv1.KindFilesystem), second)))
}

func TestCommandTimeoutSkipsSuspendedTime(t *testing.T) {
	t.Parallel()
	const timeout = 5 * time.Second
	b := newBox(t)
	e := b.exec(apiv1.Exec{Command: "cat", OpenStdin: true, Background: true, TimeoutMS: new(timeout.Milliseconds())})
	b.suspendNow()
	time.Sleep(timeout) // the guest's clock cannot be faked
	b.sh("sleep 0.7")   // for the guest's timer to see that the clock has jumped
	require.NoError(t, b.api.WriteStdin(t.Context(), b.ID, e.ID, []byte("still here"), true))
	e, err := b.api.Execution(t.Context(), b.ID, e.ID, apiv1.Attach{Wait: true})
	require.NoError(t, err)
	require.Equal(t, apiv1.ExecCompleted+": still here", e.Status+": "+e.Stdout)
}

func TestCommandGoesOnAfterSuspensionUnderIt(t *testing.T) {
	b := newBox(t)
	p, err := b.api.Start(t.Context(), b.ID, apiv1.Exec{Command: "echo one; until [ -e go ]; do sleep 0.02; done; echo two"}, client.Streams{})
	require.NoError(t, err)
	b.suspendNow()
	_, err = p.Wait()
	require.True(t, client.IsType(err, apiv1.ErrInvalidState), err)
	require.ErrorContains(t, err, "reattached")
	require.Equal(t, apiv1.Suspended, b.get().Status)

	b.sh("touch go")
	e, err := b.api.Execution(t.Context(), b.ID, p.ID, apiv1.Attach{Wait: true})
	require.NoError(t, err)
	require.Equal(t, "one\ntwo\n", e.Stdout)
}

func TestFiftySandboxesWakeAtOnce(t *testing.T) {
	api := shared(t).Client
	source := newBox(t)
	source.sh("echo kept >/dev/shm/memory")
	copies, err := api.Fork(t.Context(), source.ID, apiv1.Fork{Count: scaled(50)})
	require.NoError(t, err)
	all := func(do func(id string)) {
		var wg sync.WaitGroup
		for _, sb := range copies {
			wg.Go(func() { do(sb.ID) })
		}
		wg.Wait()
	}
	defer all(func(id string) { _, _ = api.DeleteSandbox(t.Context(), id) })
	all(func(id string) {
		_, err := api.Suspend(t.Context(), id)
		assert.NoError(t, err)
	})
	all(func(id string) {
		e, err := api.Exec(t.Context(), id, apiv1.Exec{Argv: []string{"cat", "/dev/shm/memory", "/run/amberbox/id"}})
		if assert.NoError(t, err) {
			assert.Equal(t, "kept\n"+id+"\n", e.Stdout)
		}
	})
}
