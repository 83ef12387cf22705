package control_test

import (
	"cmp"
	"context"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/store"
)

// TestManagerFollowsTheModel sends random requests, mishaps and stretches of
// time to a Manager and to the rules, and compares them after each.
func TestManagerFollowsTheModel(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) { t.Repeat(rapid.StateMachineActions(newWorld(t))) })
	})
}

// modelEpoch is a minute before midnight, so that runs are charged to two days.
var modelEpoch = time.Date(2030, 1, 1, 23, 59, 0, 0, time.UTC)

// world is a Manager beside its model. Its exported methods are the actions.
type world struct {
	rules
	m      *control.Manager
	config control.Config
	node   *memoryNode
	clock  *clockwork.FakeClock
	caller control.Caller
	// uses ends the attached uses of each sandbox's present run.
	uses map[*ruledSandbox][]func()
}

func newWorld(t *rapid.T) *world {
	dir, err := os.MkdirTemp("/dev/shm", "amberbox-model-") // where a commit waits for no disk
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	db, err := store.Open(context.Background(), filepath.Join(dir, "db"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })

	w := &world{node: newMemoryNode(), clock: clockwork.NewFakeClockAt(modelEpoch), uses: map[*ruledSandbox][]func(){}}
	w.config = control.Config{
		Store: db, Node: w.node, Clock: w.clock, Log: slog.New(slog.DiscardHandler), SecretKey: make([]byte, 32), Sizes: control.BuiltinSizes(),
		Plans: map[string]apiv1.Plan{control.DefaultPlan: {
			Prepaid: true, PriceMicros: map[string]int64{control.DefaultSize: modelPrice}, GroupSandboxes: modelSlots,
			Snapshots: modelSnapshots, SnapshotExpirySeconds: modelExpiry, MaxTimeoutSeconds: modelMaxTimeout,
		}},
	}
	w.open(t)
	t.Cleanup(func() { w.m.Close() })
	key := control.NewKey()
	require.NoError(t, w.m.SetAdminKey(key))
	w.caller, err = w.m.Authenticate(key)
	require.NoError(t, err)
	err = w.m.SetBaseImage(func() (image.Image, error) { return image.Image{Digest: "sha256:base"}, nil }, true)
	require.NoError(t, err)
	w.credit(t, rapid.Int64Range(100, 2000).Draw(t, "credit"))
	return w
}

func (w *world) open(t *rapid.T) {
	var err error
	w.m, err = control.Open(context.Background(), w.config)
	require.NoError(t, err)
}

func (w *world) credit(t *rapid.T, micros int64) {
	account, err := w.m.OwnAccount(w.caller)
	require.NoError(t, err)
	_, err = w.m.AddCredit(w.caller, account.ID, apiv1.AddCredit{AmountMicros: micros})
	require.NoError(t, err)
	w.balance += micros
}

// pick draws a sandbox that has one of the statuses, or any that has not long ended.
func (w *world) pick(t *rapid.T, statuses ...apiv1.Status) *ruledSandbox {
	var among []*ruledSandbox
	if len(statuses) == 0 {
		statuses, among = []apiv1.Status{apiv1.Running, apiv1.Suspended}, slices.Clone(w.sandboxes[max(len(w.sandboxes)-1, 0):])
	}
	for _, status := range statuses {
		among = append(w.having(status), among...)
	}
	if len(among) == 0 {
		t.Skip("no such sandbox")
	}
	return among[rapid.IntRange(0, len(among)-1).Draw(t, "sandbox")]
}

func (w *world) pickSnapshot(t *rapid.T) *ruledSnapshot {
	if len(w.snapshots) == 0 {
		t.Skip("no snapshot")
	}
	return w.snapshots[len(w.snapshots)-rapid.IntRange(1, len(w.snapshots)).Draw(t, "snapshot")]
}

func drawTimers(t *rapid.T) (timers, apiv1.Restrictions) {
	v := timers{
		timeout:    rapid.SampledFrom([]int64{modelMaxTimeout, 70, 20, 5}).Draw(t, "timeout"),
		idle:       rapid.SampledFrom([]int64{10, 0, 3, 1}).Draw(t, "idle"),
		retention:  rapid.SampledFrom([]int64{0, 90, 8}).Draw(t, "retention"),
		onTimeout:  rapid.SampledFrom([]string{apiv1.OnTimeoutSuspend, apiv1.OnTimeoutTerminate}).Draw(t, "on_timeout"),
		autoResume: !rapid.Bool().Draw(t, "manual"),
	}
	return v, apiv1.Restrictions{
		TimeoutSeconds: &v.timeout, IdleTimeoutSeconds: &v.idle, RetentionSeconds: &v.retention, OnTimeout: &v.onTimeout, AutoResume: &v.autoResume,
	}
}

// agrees checks that err is the refusal that the model gives, and reports whether there is none.
func agrees(t *rapid.T, refusal string, err error) bool {
	t.Helper()
	if refusal == "" {
		require.NoError(t, err)
	} else {
		require.True(t, fault.Is(err, refusal), "want %s, got %v", refusal, err)
	}
	return refusal == ""
}

func (w *world) born(id string, with timers, c contents, processes bool) {
	sb := &ruledSandbox{id: id, timers: with, contents: c, hasProcesses: processes}
	w.run(sb)
	sb.boots, w.sandboxes = 1, append(w.sandboxes, sb)
}

func (w *world) create(req apiv1.CreateSandbox) (apiv1.Sandbox, error) {
	sb, _, err := w.m.CreateSandbox(context.Background(), w.caller, req, "")
	return sb, err
}

// Create asks for several sandboxes at once, of which exactly as many as fit must be made.
func (w *world) Create(t *rapid.T) {
	var req apiv1.CreateSandbox
	with, restrictions := drawTimers(t)
	req.Restrictions = restrictions
	n := rapid.IntRange(1, modelSlots+1).Draw(t, "count")
	made, refused := make(chan string, n), make(chan error, n)
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			if sb, err := w.create(req); err == nil {
				made <- sb.ID
			} else {
				refused <- err
			}
		})
	}
	wg.Wait()
	for range len(made) {
		require.Empty(t, w.admit())
		w.born(<-made, with, contents{}, false)
	}
	for range len(refused) {
		agrees(t, w.admit(), <-refused)
	}
}

func (w *world) Restore(t *rapid.T) {
	s := w.pickSnapshot(t)
	if sb, err := w.create(apiv1.CreateSandbox{SnapshotID: s.id}); agrees(t, w.restore(s), err) {
		w.born(sb.ID, s.timers, s.contents, s.kind == apiv1.KindRuntime)
	}
}

func (w *world) Capture(t *rapid.T) {
	sb, kind := w.pick(t), rapid.SampledFrom([]string{apiv1.KindRuntime, apiv1.KindFilesystem}).Draw(t, "kind")
	s, _, err := w.m.CreateSnapshot(w.caller, sb.id, apiv1.CreateSnapshot{Kind: kind}, rapid.Bool().Draw(t, "wait"), "")
	if agrees(t, w.capture(sb, kind), err) {
		w.snapshots = append(w.snapshots, &ruledSnapshot{id: s.ID, kind: kind, timers: sb.timers, contents: sb.contents, expiresAt: w.after(modelExpiry)})
	}
}

func (w *world) DeleteSnapshot(t *rapid.T) {
	s := w.pickSnapshot(t)
	_, err := w.m.DeleteSnapshot(w.caller, s.id)
	require.NoError(t, err)
	s.deleted = s.deleted || !w.passed(s.expiresAt)
}

// Work does a round, and may stay attached.
func (w *world) Work(t *rapid.T) {
	sb := w.pick(t)
	use, err := w.m.Use(w.caller, sb.id, control.Write)
	if !agrees(t, w.use(sb), err) {
		return
	}
	sb.memory++
	sb.files++
	require.Equal(t, sb.contents, w.node.work(sb.id))
	w.uses[sb] = append(w.uses[sb], use.Done)
	if sb.attached++; !rapid.Bool().Draw(t, "stay") {
		w.detach(sb)
	}
}

func (w *world) Detach(t *rapid.T) { w.detach(w.pick(t, apiv1.Running)) }

// detach ends all uses, also those of earlier runs, which must not count as activity.
func (w *world) detach(sb *ruledSandbox) {
	for _, done := range w.uses[sb] {
		done()
	}
	if delete(w.uses, sb); sb.attached > 0 {
		sb.attached, sb.activeAt = 0, w.now
	}
}

func (w *world) Suspend(t *rapid.T) {
	sb := w.pick(t)
	_, err := w.m.SuspendSandbox(w.caller, sb.id)
	agrees(t, w.suspend(sb), err)
}

func (w *world) Resume(t *rapid.T) {
	sb := w.pick(t)
	_, err := w.m.ResumeSandbox(w.caller, sb.id)
	agrees(t, w.resume(sb), err)
}

func (w *world) Extend(t *rapid.T) {
	sb, seconds := w.pick(t), rapid.Int64Range(1, 100).Draw(t, "seconds")
	_, err := w.m.ExtendSandbox(w.caller, sb.id, apiv1.ExtendSandbox{AdditionalSeconds: seconds})
	agrees(t, w.extend(sb, seconds), err)
}

func (w *world) Update(t *rapid.T) {
	sb := w.pick(t)
	to, restrictions := drawTimers(t)
	_, err := w.m.UpdateSandbox(w.caller, sb.id, apiv1.UpdateSandbox{Restrictions: restrictions})
	agrees(t, w.update(sb, to), err)
}

func (w *world) AddCredit(t *rapid.T) { w.credit(t, rapid.Int64Range(-300, 600).Draw(t, "micros")) }

// Delete deletes a sandbox twice at once, beside a request that may or may not come first.
func (w *world) Delete(t *rapid.T) {
	sb := w.pick(t)
	rival := w.drawRequest(t, sb)
	var first, second error
	var wg sync.WaitGroup
	wg.Go(func() { _, first = w.m.DeleteSandbox(w.caller, sb.id) })
	wg.Go(rival)
	wg.Go(func() { _, second = w.m.DeleteSandbox(w.caller, sb.id) })
	wg.Wait()
	require.NoError(t, cmp.Or(first, second))
	w.stop(sb, apiv1.Gone)
}

// DeleteMidway deletes a sandbox while a request has the node at work on it.
func (w *world) DeleteMidway(t *rapid.T) {
	sb := w.pick(t, apiv1.Running, apiv1.Suspended)
	request := w.drawRequest(t, sb)
	var deleting sync.WaitGroup
	w.node.during = func() {
		deleting.Go(func() { _, _ = w.m.DeleteSandbox(w.caller, sb.id) })
		for now := (apiv1.Sandbox{}); now.Status != apiv1.Deleting; runtime.Gosched() {
			now, _ = w.m.GetSandbox(w.caller, sb.id)
		}
		w.stop(sb, apiv1.Gone)
	}
	request()
	deleting.Wait()
	w.node.during = nil
}

// drawRequest returns a request that leaves nothing behind but a change of sb's status.
func (w *world) drawRequest(t *rapid.T, sb *ruledSandbox) func() {
	switch {
	case rapid.Bool().Draw(t, "capture"):
		return func() {
			if s, _, err := w.m.CreateSnapshot(w.caller, sb.id, apiv1.CreateSnapshot{Kind: apiv1.KindRuntime}, false, ""); err == nil {
				_, _ = w.m.DeleteSnapshot(w.caller, s.ID)
			}
		}
	case sb.status == apiv1.Running:
		return func() { _, _ = w.m.SuspendSandbox(w.caller, sb.id) }
	}
	return func() { _, _ = w.m.ResumeSandbox(w.caller, sb.id) }
}

func (w *world) RefuseCheckpoints(t *rapid.T) {
	sb := w.pick(t, apiv1.Running)
	sb.stubborn, w.node.machineOf(sb.id).stubborn = true, true
}

func (w *world) Die(t *rapid.T) {
	sb := w.pick(t, apiv1.Running)
	m := w.node.machineOf(sb.id)
	m.live = false
	m.tenant.Died(errBroken)
	w.lose(sb)
}

// FailResume has the node refuse a start, and perhaps also the undoing of it
// until the next retry. The sandbox must end up suspended and whole.
func (w *world) FailResume(t *rapid.T) {
	sb := w.pick(t, apiv1.Suspended)
	w.node.broken = []string{"Start"}
	if also := rapid.SampledFrom([]string{"", "Stop", "Release"}).Draw(t, "also"); also != "" && sb.retention == 0 {
		w.node.during = func() { w.node.broken = append(w.node.broken, also) }
	}
	_, err := w.m.ResumeSandbox(w.caller, sb.id)
	agrees(t, cmp.Or(w.admit(), apiv1.ErrRuntime), err)
	stuck := len(w.node.broken) > 1
	if w.node.broken, w.node.during = nil, nil; stuck {
		w.wait(modelRetrySeconds)
	}
}

// Restart replaces the Manager after a while, in which the host may reboot.
func (w *world) Restart(t *rapid.T) {
	w.m.Close()
	clear(w.uses)
	reboot, down := rapid.Bool().Draw(t, "reboot"), rapid.Int64Range(0, 20).Draw(t, "down")
	w.clock.Advance(time.Duration(down) * time.Second)
	if reboot {
		w.now += down
		for _, sb := range w.having(apiv1.Running) {
			w.node.machineOf(sb.id).live = false
			w.lose(sb)
		}
	} else {
		for range down {
			w.tick()
		}
	}
	for _, sb := range w.sandboxes {
		sb.attached, sb.activeAt, sb.retryAt = 0, w.now, 0
	}
	w.open(t)
}

func (w *world) Wait(t *rapid.T) { w.wait(rapid.Int64Range(1, 12).Draw(t, "seconds")) }

func (w *world) WaitLong(t *rapid.T) { w.wait(rapid.Int64Range(1, 80).Draw(t, "seconds")) }

func (w *world) wait(seconds int64) {
	for range seconds {
		synctest.Wait()
		w.clock.Advance(time.Second)
		w.tick()
		w.enforce()
	}
}

func modelTime(t *time.Time) int64 {
	if t == nil {
		return 0
	}
	return int64(t.Sub(modelEpoch) / time.Second)
}

// Check compares the Manager's replies, and what the node holds, with the model.
func (w *world) Check(t *rapid.T) {
	synctest.Wait()
	w.enforce()
	account, err := w.m.OwnAccount(w.caller)
	require.NoError(t, err)
	usage, err := w.m.ListUsage(w.caller, apiv1.UsageFilter{}, apiv1.Page{Limit: 1000})
	require.NoError(t, err)
	charged := map[string]int64{}
	for _, u := range usage.Data {
		charged[u.SandboxID] += u.Seconds
		require.Equal(t, u.Seconds*modelPrice, u.CostMicros)
	}

	type view struct {
		Status                                    apiv1.Status
		ExpiresAt, ResumableUntil, Boots, Charged int64
	}
	running, suspended, kept := w.having(apiv1.Running), w.having(apiv1.Suspended), w.kept()
	checkpoints := 0
	for i, sb := range w.sandboxes {
		got, err := w.m.GetSandbox(w.caller, sb.id)
		require.NoError(t, err)
		if sb.status == apiv1.Gone {
			sb.boots = got.BootCount // a resume may have come before its delete
		}
		require.Equal(t, view{sb.status, sb.expiresAt, sb.resumableUntil, sb.boots, sb.charged},
			view{got.Status, modelTime(got.ExpiresAt), modelTime(got.ResumableUntil), got.BootCount, charged[sb.id]}, "sandbox %d at %d", i, w.now)
		if sb.status == apiv1.Suspended && sb.hasProcesses {
			checkpoints++
		}
	}
	require.Equal(t, w.balance, account.BalanceMicros)
	for _, s := range w.snapshots {
		got, err := w.m.GetSnapshot(w.caller, s.id)
		require.NoError(t, err)
		available := slices.Contains(kept, s)
		require.Equal(t, available, got.Status == apiv1.SnapshotAvailable)
		if available && s.kind == apiv1.KindRuntime {
			checkpoints++
		}
	}

	defer w.node.locked()()
	require.Empty(t, w.node.misuses)
	require.Len(t, w.node.machines, len(running))
	require.Len(t, w.node.volumes, len(running)+len(suspended)+len(kept))
	require.Len(t, w.node.checkpoints, checkpoints)
}
