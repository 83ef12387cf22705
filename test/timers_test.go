package test

import (
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/server"
	"github.com/amberbox/amberbox/internal/testbed"
)

// timed is a server whose time stands still until a test moves it.
type timed struct {
	*testbed.Server
	clock *clockwork.FakeClock
	// spring is what a node call does where the server's trap springs.
	spring *atomic.Pointer[func() error]
}

func TestTimersAndFailures(t *testing.T) {
	t.Parallel()
	s := timed{newServer(t, "--pool-size", "0"), clockwork.NewFakeClockAt(time.Now().UTC().Truncate(time.Second)), new(atomic.Pointer[func() error])}
	startInProcess(t, s.Server, server.Options{Clock: s.clock, WrapNode: trapOf(s.Server).wrap(func() error { return (*s.spring.Load())() })})
	t.Run("ten rounds by call and by timer", s.testTenRounds)
	t.Run("status checks are not activity", s.testStatusChecks)
	t.Run("attached work is activity", s.testAttachedWork)
	t.Run("runtime limit terminates", s.testLimitTerminates)
	t.Run("runtime limit suspends", s.testLimitSuspends)
	t.Run("retention", s.testRetention)
	t.Run("snapshot expiry", s.testSnapshotExpiry)
	t.Run("error at each step", s.testErrorAtEachStep)
	t.Run("a restore that fails once", s.testRestoreFailsOnce)
	t.Run("delete midway", s.testDeleteMidway)
	requireNoLeaks(t, s.Server)
}

func secondsOf(d time.Duration) *int64 { return new(int64(d / time.Second)) }

// awaitIdle moves the clock until b is suspended. A use ends a moment after
// its reply, so one step may come too early to count.
func (s timed) awaitIdle(b box) {
	eventually(b.t, "the idle timer fires", func() bool {
		status := b.get().Status
		if status == apiv1.Running {
			s.clock.Advance(time.Minute)
		}
		return status == apiv1.Suspended
	})
	require.Equal(b.t, new("it was idle"), b.get().StatusReason)
}

// outlast lets an idle sandbox's timer run out, as proof that time has passed.
func (s timed) outlast(t *testing.T) {
	s.awaitIdle(create(t, s.Client, workerRequest(apiv1.Restrictions{IdleTimeoutSeconds: secondsOf(5 * time.Minute)})))
}

func (s timed) testTenRounds(t *testing.T) {
	w := newWorker(t, s.Client, apiv1.Restrictions{IdleTimeoutSeconds: secondsOf(time.Minute)})
	for range 10 {
		s.awaitIdle(w.box)
		w.work()
	}
	for range 10 {
		w.suspendNow()
		w.resumeNow()
		w.work()
	}
	require.EqualValues(t, 1, w.get().BootCount)
}

func (s timed) testStatusChecks(t *testing.T) {
	b := create(t, s.Client, workerRequest(apiv1.Restrictions{IdleTimeoutSeconds: secondsOf(time.Minute)}))
	look := func() {
		b.get()
		_, err := s.Metrics(t.Context(), b.ID)
		require.NoError(t, err)
		_, err = client.Collect(s.Events(t.Context(), b.ID, apiv1.EventFilter{}))
		require.NoError(t, err)
		_, err = client.Collect(s.Sandboxes(t.Context(), apiv1.SandboxFilter{}))
		require.NoError(t, err)
	}
	for range 6 {
		look()
		s.clock.Advance(10 * time.Second)
	}
	suspended := b.awaitStatus(apiv1.Suspended)
	require.Equal(t, b.CreatedAt.Add(time.Minute), *suspended.SuspendedAt)
	look()
	require.Equal(t, suspended, b.get())
}

func (s timed) testAttachedWork(t *testing.T) {
	b := create(t, s.Client, workerRequest(apiv1.Restrictions{IdleTimeoutSeconds: secondsOf(time.Minute)}))
	stdin, typed := io.Pipe()
	command, err := s.Client.Start(t.Context(), b.ID, apiv1.Exec{Command: "cat"}, client.Streams{Stdin: stdin})
	require.NoError(t, err)
	s.outlast(t)
	require.Equal(t, b.Sandbox, b.get())
	require.NoError(t, typed.Close())
	e, err := command.Wait()
	require.NoError(t, err)
	require.Equal(t, new(0), e.ExitCode)

	content, sent := io.Pipe()
	uploaded := make(chan error)
	go func() {
		_, err := s.Upload(t.Context(), b.ID, "incoming/file", content, 0)
		uploaded <- err
	}()
	_, err = sent.Write(make([]byte, 1<<20))
	require.NoError(t, err)
	b.sh("until [ -d incoming ]; do sleep 0.01; done")
	s.outlast(t)
	require.Equal(t, b.Sandbox, b.get())
	require.NoError(t, sent.Close())
	require.NoError(t, <-uploaded)

	s.awaitIdle(b) // whatever runs in the background
}

func (s timed) testLimitTerminates(t *testing.T) {
	w := newWorker(t, s.Client, apiv1.Restrictions{TimeoutMinutes: new(int64(60)), IdleTimeoutSeconds: secondsOf(0)})
	require.Equal(t, s.clock.Now().Add(time.Hour), *w.ExpiresAt)
	extended, err := s.Extend(t.Context(), w.ID, apiv1.ExtendSandbox{AdditionalMinutes: 30})
	require.NoError(t, err)
	require.Equal(t, s.clock.Now().Add(90*time.Minute), *extended.ExpiresAt)
	command, err := s.Client.Start(t.Context(), w.ID, apiv1.Exec{Command: "sleep 300"}, client.Streams{})
	require.NoError(t, err)

	s.clock.Advance(90*time.Minute - time.Second)
	w.work()
	s.clock.Advance(time.Second)
	require.Equal(t, new("it reached its runtime limit"), w.awaitStatus(apiv1.Gone).StatusReason)
	e, err := command.Wait()
	require.NoError(t, err)
	require.Equal(t, apiv1.ExecLost, e.Status)
	requireNoLeaks(t, s.Server)
}

func (s timed) testLimitSuspends(t *testing.T) {
	w := newWorker(t, s.Client, apiv1.Restrictions{
		TimeoutSeconds: secondsOf(time.Hour), OnTimeout: new(apiv1.OnTimeoutSuspend), IdleTimeoutSeconds: secondsOf(0),
	})
	_, err := s.Extend(t.Context(), w.ID, apiv1.ExtendSandbox{AdditionalSeconds: 600})
	require.NoError(t, err)
	s.clock.Advance(70 * time.Minute)
	require.Equal(t, new("it reached its runtime limit"), w.awaitStatus(apiv1.Suspended).StatusReason)
	s.clock.Advance(5 * time.Hour)
	w.work()
	require.Equal(t, s.clock.Now().Add(time.Hour), *w.get().ExpiresAt, "a resume restarts the countdown")

	w.sh("mkfifo gone; exec 5<>gone; rm gone; sleep 300 >/dev/null 2>&1 &") // so that no checkpoint can be written
	s.clock.Advance(time.Hour)
	w.awaitStatus(apiv1.Suspended)
	w.workAfterLoss()
}

func (s timed) testRetention(t *testing.T) {
	w := newWorker(t, s.Client, apiv1.Restrictions{RetentionSeconds: secondsOf(time.Hour)})
	forever := newWorker(t, s.Client, apiv1.Restrictions{RetentionSeconds: secondsOf(0)})
	require.Nil(t, forever.suspendNow().ResumableUntil)
	for range 2 { // each suspension has the whole window
		w.suspendNow()
		s.clock.Advance(time.Hour - time.Second)
		w.work()
	}
	w.suspendNow()
	s.clock.Advance(time.Hour)
	_, err := s.Resume(t.Context(), w.ID)
	require.Contains(t, requireRefusal(t, err, http.StatusConflict, apiv1.ErrInvalidState), "retention")
	w.awaitStatus(apiv1.Gone)
	requireNoLeaks(t, s.Server)

	s.clock.Advance(400 * 24 * time.Hour)
	forever.work()
}

func (s timed) testSnapshotExpiry(t *testing.T) {
	const size = 128 << 20
	w := newWorker(t, s.Client, apiv1.Restrictions{IdleTimeoutSeconds: secondsOf(0)})
	w.sh("head -c 128M /dev/urandom >ballast")
	snapshot, err := s.CreateSnapshot(t.Context(), w.ID, apiv1.CreateSnapshot{Kind: apiv1.KindRuntime, ExpiresAt: apiv1.ExpiresAt(s.clock.Now().Add(time.Hour))})
	require.NoError(t, err)
	w.remove()
	s.clock.Advance(time.Hour - time.Second)
	w.box = w.restore(snapshot, apiv1.Overrides{})
	w.sh("rm ballast")
	held := s.poolBytes(t)
	require.Greater(t, held, int64(size))

	s.clock.Advance(time.Second)
	_, err = s.CreateSandbox(t.Context(), apiv1.CreateSandbox{SnapshotID: snapshot.ID})
	requireRefusal(t, err, http.StatusConflict, apiv1.ErrSnapshotExpired)
	expired, err := s.Snapshot(t.Context(), snapshot.ID)
	require.NoError(t, err)
	require.Equal(t, apiv1.SnapshotDeleted, expired.Status)
	require.Equal(t, snapshot.ExpiresAt, expired.DeletedAt)
	requireNoLeaks(t, s.Server)
	w.work()
	eventually(t, "the host has the space back", func() bool { return s.poolBytes(t) < held-size*3/4 })
}

// poolBytes returns what the pool's file takes of the host's disk, once btrfs
// has been told to do now what it would do within a few minutes.
func (s timed) poolBytes(t *testing.T) int64 {
	pool := filepath.Join(s.DataDir, "pool")
	for _, command := range [][]string{{"btrfs", "filesystem", "sync", pool}, {"fstrim", pool}} {
		out, err := exec.Command(command[0], command[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	var st unix.Stat_t
	require.NoError(t, unix.Stat(pool+".img", &st))
	return st.Blocks * 512
}
