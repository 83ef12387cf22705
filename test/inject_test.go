package test

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"math"
	random "math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/testbed"
)

var randomKills = flag.Int("random-kills", 2, "how often each operation is killed at a random moment")

// drill is a server with one worker, on which operations are made to fail.
type drill struct {
	*testbed.Server
	t *testing.T
	// once sends each request one time.
	once   *client.Client
	worker *worker
}

func newDrill(t *testing.T, s *testbed.Server) *drill {
	once, err := client.New(client.Config{URL: s.URL(), APIKey: s.Key}, client.WithRetryFor(0))
	require.NoError(t, err)
	none := apiv1.Restrictions{TimeoutSeconds: secondsOf(0), IdleTimeoutSeconds: secondsOf(0), RetentionSeconds: secondsOf(0)}
	return &drill{Server: s, t: t, once: once, worker: newWorker(t, s.Client, none)}
}

// attempt is one request, which may be repeated until it succeeds.
type attempt struct {
	send func(context.Context) error
	// check verifies and removes what it has made.
	check func()
	// costly are the points where an error costs the worker its processes.
	costly []string
}

var failedThaw = []string{"before Thaw", "after Thaw"}

// drills prepare an attempt at each operation.
var drills = []struct {
	name    string
	prepare func(*drill) attempt
}{
	{"create", func(d *drill) attempt {
		return d.creation(workerRequest(apiv1.Restrictions{}), func(b box) {
			(&worker{box: b}).work()
			b.remove()
		})
	}},
	{"restore", func(d *drill) attempt {
		c := d.worker.capture(apiv1.KindRuntime)
		return d.creation(apiv1.CreateSandbox{SnapshotID: c.ID}, func(b box) {
			c.check(b)
			d.removeSnapshot(c.ID)
		})
	}},
	{"filesystem capture", func(d *drill) attempt { return d.capture(apiv1.KindFilesystem) }},
	{"runtime capture", func(d *drill) attempt { return d.capture(apiv1.KindRuntime) }},
	{"suspended capture", func(d *drill) attempt {
		d.worker.suspendNow()
		return d.capture(apiv1.KindRuntime)
	}},
	{"suspend", func(d *drill) attempt { return d.transition(d.worker.box, d.once.Suspend, apiv1.Suspended) }},
	{"resume", func(d *drill) attempt {
		d.worker.suspendNow()
		a := d.transition(d.worker.box, d.once.Resume, apiv1.Running)
		a.costly = []string{"after Start"} // its processes have run, and the disk has moved on
		return a
	}},
	{"fork", (*drill).fork},
	{"rollback", (*drill).rollback},
	{"delete", func(d *drill) attempt {
		return d.transition(create(d.t, d.Client, apiv1.CreateSandbox{}), d.once.DeleteSandbox, apiv1.Gone)
	}},
}

func (d *drill) creation(req apiv1.CreateSandbox, check func(box)) attempt {
	var sb *apiv1.Sandbox
	return attempt{
		send: func(ctx context.Context) (err error) {
			sb, err = d.once.CreateSandbox(ctx, req)
			return err
		},
		check: func() { check(box{sb, d.t, d.Client}) },
	}
}

func (d *drill) capture(kind string) attempt {
	c := captured{worker: *d.worker}
	return attempt{
		send: func(ctx context.Context) (err error) {
			c.Snapshot, err = d.once.CreateSnapshot(ctx, d.worker.ID, apiv1.CreateSnapshot{Kind: kind})
			return err
		},
		check: func() {
			c.checkRestore()
			d.removeSnapshot(c.ID)
		},
		costly: failedThaw,
	}
}

func (d *drill) fork() attempt {
	var copies []apiv1.Sandbox
	twin := *d.worker
	return attempt{
		send: func(ctx context.Context) (err error) {
			copies, err = d.once.Fork(ctx, d.worker.ID, apiv1.Fork{})
			return err
		},
		check: func() {
			twin.Sandbox = &copies[0]
			twin.work()
			twin.remove()
		},
		costly: failedThaw,
	}
}

func (d *drill) rollback() attempt {
	c := d.worker.capture(apiv1.KindRuntime)
	d.worker.work()
	return attempt{
		send: func(ctx context.Context) error {
			return errorOf(d.once.Rollback(ctx, d.worker.ID, apiv1.Rollback{SnapshotID: c.ID}))
		},
		check: func() {
			*d.worker = c.worker
			d.removeSnapshot(c.ID)
		},
	}
}

func (d *drill) removeSnapshot(id string) {
	_, err := d.DeleteSnapshot(d.t.Context(), id)
	require.NoError(d.t, err)
}

func (d *drill) transition(b box, call func(context.Context, string) (*apiv1.Sandbox, error), to apiv1.Status) attempt {
	return attempt{
		send:  func(ctx context.Context) error { return errorOf(call(ctx, b.ID)) },
		check: func() { require.Equal(d.t, to, b.get().Status) },
	}
}

// run sends an attempt through mishap, which returns once the server has dealt
// with it. Then what was acknowledged must hold, what was not must succeed when
// it is sent again, and nothing else may be left.
func (d *drill) run(a attempt, mishap func(send func() error) (costly bool, _ error)) {
	ctx := client.WithIdempotencyKey(d.t.Context(), rand.Text())
	costly, err := mishap(func() error { return a.send(ctx) })
	requireNoLeaks(d.t, d.Server)
	if costly {
		if d.worker.workAfterLoss(); err != nil {
			return
		}
	} else if err != nil {
		require.NoError(d.t, a.send(ctx))
	}
	a.check()
	d.worker.work()
	requireNoLeaks(d.t, d.Server)
	alive, err := client.Collect(d.Sandboxes(ctx, apiv1.SandboxFilter{Status: []string{"running", "suspended"}}))
	require.NoError(d.t, err)
	require.Len(d.t, alive, 1, "only the worker")
}

// atEachPoint springs the trap at each point of each operation in turn. With
// -short it takes one early point of each.
func (d *drill) atEachPoint(mishap func(a attempt, send func() error) (costly bool, _ error)) {
	for i, op := range drills {
		first, last := 0, math.MaxInt
		if testing.Short() {
			first, last = i%4, i%4
		}
		for skip, sprang := first, true; sprang && skip <= last; skip++ {
			a := op.prepare(d)
			requireNoLeaks(d.t, d.Server) // so that no earlier work is trapped
			trapOf(d.Server).set(d.t, skip)
			d.run(a, func(send func() error) (bool, error) {
				costly, err := mishap(a, send)
				point := trapOf(d.Server).clear(d.t)
				sprang = point != ""
				d.t.Logf("%s, %s: %v", op.name, point, err)
				require.True(d.t, sprang || skip > 0 && err == nil)
				return costly, err
			})
		}
	}
}

// awaitCalm returns once the server has nothing left to do, or nudge says to stop waiting.
func (d *drill) awaitCalm(nudge func() (done bool)) {
	db := openRecords(d.t, d.Server)
	defer db.Close()
	eventually(d.t, "the server has finished", func() bool { return nudge() || len(leaks(d.t, db, d.Server)) == 0 })
}

func (s timed) testErrorAtEachStep(t *testing.T) {
	s.spring.Store(new(func() error { return errors.New("injected") }))
	d := newDrill(t, s.Server)
	d.atEachPoint(func(a attempt, send func() error) (bool, error) {
		err := send()
		d.awaitCalm(func() bool {
			s.clock.Advance(time.Minute) // to the next retry
			return false
		})
		return slices.Contains(a.costly, trapOf(s.Server).clear(t)), err
	})
}

func (s timed) testRestoreFailsOnce(t *testing.T) {
	s.spring.Store(new(func() error { return node.ErrUnrestorable }))
	w := newWorker(t, s.Client, apiv1.Restrictions{})
	w.suspendNow()
	trapOf(s.Server).set(t, 2)
	w.work()
	require.Equal(t, "before Start", trapOf(s.Server).clear(t))
}

func (s timed) testDeleteMidway(t *testing.T) {
	group, err := s.CreateGroup(t.Context(), apiv1.GroupFields{Name: new("one"), ConcurrencyLimit: new(int64(1))})
	require.NoError(t, err)
	req := workerRequest(apiv1.Restrictions{})
	req.GroupID = group.ID
	reached, proceed := make(chan struct{}), make(chan struct{})
	s.spring.Store(new(func() error {
		reached <- struct{}{}
		select {
		case <-proceed:
		case <-t.Context().Done():
		}
		return nil
	}))
	deleteDuring := func(status apiv1.Status, skip int, operation func() error) {
		trapOf(s.Server).set(t, skip)
		finished := make(chan error, 1)
		go func() { finished <- operation() }()
		<-reached
		busy, err := client.Collect(s.Sandboxes(t.Context(), apiv1.SandboxFilter{GroupID: group.ID, Status: []string{string(status)}}))
		require.NoError(t, err)
		require.Len(t, busy, 1)
		victim := box{&busy[0], t, s.Client}
		go func() { _, _ = s.DeleteSandbox(t.Context(), victim.ID) }()
		victim.awaitStatus(apiv1.Deleting)
		create(t, s.Client, req).remove() // its slot is free already
		proceed <- struct{}{}
		if err := <-finished; err != nil {
			require.True(t, client.IsType(err, apiv1.ErrInvalidState), err)
		}
		victim.awaitStatus(apiv1.Gone)
		requireNoLeaks(t, s.Server)
	}
	for side := range 2 { // before and after the operation's main call
		deleteDuring(apiv1.Provisioning, side, func() error { return errorOf(s.CreateSandbox(t.Context(), req)) })

		b := create(t, s.Client, req)
		deleteDuring(apiv1.Suspending, side, func() error { return errorOf(s.Suspend(t.Context(), b.ID)) })

		b = create(t, s.Client, req)
		b.suspendNow()
		deleteDuring(apiv1.Resuming, 2+side, func() error { return errorOf(s.Resume(t.Context(), b.ID)) })

		w := &worker{box: create(t, s.Client, req)}
		w.work()
		c := captured{worker: *w}
		deleteDuring(apiv1.Running, side, func() (err error) {
			c.Snapshot, err = s.CreateSnapshot(t.Context(), w.ID, apiv1.CreateSnapshot{Kind: apiv1.KindRuntime})
			return err
		})
		c.checkRestore()
	}
}

func errorOf[T any](_ T, err error) error { return err }

func (s fragile) testKillAtEachStep(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	program, flags := s.Program, s.Flags
	defer func() { s.Program, s.Flags = program, flags }()
	s.Program, s.Flags, s.Env = self, append(flags, "--pool-size", "0"), []string{doomedVar + "=" + trapOf(s.Server).dir}
	s.Stop()
	require.NoError(t, s.Start())
	dead := func() bool {
		select {
		case <-s.Exited():
			return true
		default:
			return false
		}
	}
	d := newDrill(t, s.Server)
	d.atEachPoint(func(_ attempt, send func() error) (bool, error) {
		err := send()
		if d.awaitCalm(dead); trapOf(s.Server).clear(t) != "" {
			<-s.Exited()
			require.NoError(t, s.Start())
		}
		return false, err
	})
}

func (s fragile) testKillAtRandomMoments(t *testing.T) {
	d, moments := newDrill(t, s.Server), random.New(random.NewPCG(1, 2))
	for _, op := range drills[:scaled(len(drills))] {
		var took time.Duration
		d.run(op.prepare(d), func(send func() error) (bool, error) {
			defer func(began time.Time) { took = time.Since(began) }(time.Now())
			return false, send()
		})
		for range *randomKills {
			d.run(op.prepare(d), func(send func() error) (bool, error) {
				delay := time.Duration(moments.Float64() * float64(took))
				sent := make(chan error)
				go func() { sent <- send() }()
				time.Sleep(delay)
				s.Kill()
				err := <-sent
				t.Logf("%s, after %v of %v: %v", op.name, delay, took, err)
				require.NoError(t, s.Start())
				return false, err
			})
		}
	}
}
