package test

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/server"
	"github.com/amberbox/amberbox/internal/store"
)

// requireRoomFor makes more calls at once than there is room for, and returns the results of those that got it.
func requireRoomFor[T any](t *testing.T, room int, call func(i int) (T, error)) []T {
	t.Helper()
	results, errs := atOnce(room+5, call)
	for _, err := range errs {
		requireOverLimit(t, err)
	}
	require.Len(t, results, room)
	return results
}

func requireOverLimit(t *testing.T, err error) {
	t.Helper()
	requireRefusal(t, err, http.StatusTooManyRequests, apiv1.ErrLimitExceeded)
}

// pretend records n resources in a customer's default group, for the limits
// that are too high to reach with real ones.
func pretend[T any](t *testing.T, c customer, table store.Table[T], n int, record func(store.Row, store.Owner) T) {
	t.Helper()
	owner := store.Owner{AccountID: c.id, GroupID: must(c.Account(t.Context())).DefaultGroupID}
	db := openRecords(t, c.server)
	defer db.Close()
	require.NoError(t, db.Write(store.Scope{}, func(tx *store.Tx) (err error) {
		for range n {
			err = errors.Join(err, table.Insert(tx, new(record(store.Row{ID: ids.New("xyz")}, owner))))
		}
		return err
	}))
}

func TestGroupConcurrency(t *testing.T) {
	c, ctx := newCustomer(t, shared(t), ""), t.Context()
	req := apiv1.CreateSandbox{GroupID: c.group(t, "few", 3)}
	fill := func() (boxes []box) {
		for _, sb := range requireRoomFor(t, 3, func(int) (*apiv1.Sandbox, error) { return c.CreateSandbox(ctx, req) }) {
			boxes = append(boxes, adopt(t, c.Client, sb))
		}
		return boxes
	}
	var asleep []box
	for range 2 {
		for _, b := range fill() {
			must(c.Suspend(ctx, b.ID))
			asleep = append(asleep, b)
		}
	}
	woken := requireRoomFor(t, 1, func(i int) (*apiv1.Sandbox, error) {
		must(c.UpdateGroup(ctx, "few", apiv1.GroupFields{ConcurrencyLimit: new(int64(1))}))
		return c.Resume(ctx, asleep[i].ID)
	})[0]
	left := asleep[0]
	if left.ID == woken.ID {
		left = asleep[1]
	}
	requireOverLimit(t, refusalOf(c.Exec(ctx, left.ID, apiv1.Exec{Command: "true"})))
	requireOverLimit(t, refusalOf(c.CreateSandbox(ctx, apiv1.CreateSandbox{SnapshotID: left.snapshot(apiv1.KindFilesystem).ID})))
	_, header, _ := callAs(t, c.server, c.key, "POST /v1/sandboxes", `{"group_id":"few"}`)
	require.Equal(t, "1", header.Get("Retry-After"))
	create(t, c.Client, apiv1.CreateSandbox{}) // another group has room of its own

	must(c.DeleteSandbox(ctx, woken.ID))
	left.sh("true")
	require.EqualValues(t, 1, left.get().BootCount, "a refused resume keeps the processes")
}

// slowStore is a node whose captures stay pending while it is locked.
type slowStore struct {
	control.Node
	sync.RWMutex
}

func (n *slowStore) Persist(h node.Holdings) (int64, error) {
	n.RLock()
	defer n.RUnlock()
	return n.Node.Persist(h)
}

func TestPlans(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	clock, slow := clockwork.NewFakeClock(), &slowStore{}
	s := newLightServer(t, "--plans", "trial = {account-sandboxes = 2, snapshots = 1, max-timeout-seconds = 60, stored-bytes = 1}")
	startInProcess(t, s, server.Options{Clock: clock, WrapNode: func(n control.Node) control.Node { slow.Node = n; return slow }})
	ctx := t.Context()
	lasting := func(seconds int64) (req apiv1.CreateSandbox) {
		req.TimeoutSeconds = &seconds
		return req
	}
	invalid := func(t *testing.T, err error) {
		t.Helper()
		requireRefusal(t, err, http.StatusBadRequest, apiv1.ErrInvalidRequest)
	}
	overStored := func(t *testing.T, err error) {
		t.Helper()
		requireRefusal(t, err, http.StatusInsufficientStorage, apiv1.ErrDiskFull)
	}
	snapshotsOf := func(bytes int64) func(store.Row, store.Owner) store.Snapshot {
		return func(row store.Row, owner store.Owner) store.Snapshot {
			return store.Snapshot{Row: row, Owner: owner, Status: apiv1.SnapshotAvailable, DiskBytes: bytes}
		}
	}
	running := func(row store.Row, owner store.Owner) store.Sandbox {
		return store.Sandbox{Row: row, Owner: owner, Status: apiv1.Running}
	}
	// capturesAtOnce returns the statuses of two captures, the second begun while the first is pending.
	capturesAtOnce := func(t *testing.T, c customer, b box) (statuses [2]int) {
		slow.Lock()
		for i := range statuses {
			statuses[i], _, _ = callAs(t, s, c.key, "POST /v1/sandboxes/"+b.ID+"/snapshots", "")
		}
		slow.Unlock()
		eventually(t, "no capture is pending", func() bool {
			clock.Advance(20 * time.Millisecond) // for the rate limit
			return len(must(client.Collect(c.Snapshots(ctx, apiv1.SnapshotFilter{Status: []string{apiv1.SnapshotPending}})))) == 0
		})
		return statuses
	}

	t.Run("standard", func(t *testing.T) {
		c := newCustomer(t, s, "")
		b := create(t, c.Client, lasting(0))
		require.Nil(t, b.ExpiresAt)
		require.Equal(t, [2]int{http.StatusAccepted, http.StatusAccepted}, capturesAtOnce(t, c, b))
		require.WithinDuration(t, clock.Now().Add(30*day), *b.snapshot(apiv1.KindFilesystem).ExpiresAt, time.Microsecond)
		require.Nil(t, must(c.CreateSnapshot(ctx, b.ID, apiv1.CreateSnapshot{ExpiresAt: apiv1.Never()})).ExpiresAt)

		pretend(t, c, store.Snapshots, 10_000-4-2, snapshotsOf(1<<40))
		requireRoomFor(t, 2, func(int) (*apiv1.Snapshot, error) { return c.CreateSnapshot(ctx, b.ID, apiv1.CreateSnapshot{}) })
		pretend(t, c, store.Sandboxes, 1000-1-2, running)
		requireRoomFor(t, 2, func(int) (*apiv1.Sandbox, error) { return c.CreateSandbox(ctx, apiv1.CreateSandbox{}) })
		create(t, c.Client, apiv1.CreateSandbox{GroupID: c.group(t, "second", 0)})
		for range 1000 { // the clock stands still
			require.NoError(t, refusalOf(c.Group(ctx, "default")))
		}
	})

	t.Run("metered", func(t *testing.T) {
		c := newCustomer(t, s, "metered")
		requireRefusal(t, refusalOf(c.CreateSandbox(ctx, apiv1.CreateSandbox{})), http.StatusPaymentRequired, apiv1.ErrNoCredit)
		c.pay(t, 1_000_000)
		invalid(t, refusalOf(c.CreateSandbox(ctx, lasting(0))))
		invalid(t, refusalOf(c.CreateSandbox(ctx, lasting(86401))))
		b := create(t, c.Client, lasting(86400))
		invalid(t, refusalOf(c.Extend(ctx, b.ID, apiv1.ExtendSandbox{AdditionalSeconds: 1})))
		clock.Advance(2 * time.Second)
		require.EqualValues(t, 1_000_000-2*25, must(c.Account(ctx)).BalanceMicros)

		for _, expiry := range []apiv1.Expiry{apiv1.Never(), apiv1.ExpiresAt(clock.Now().Add(7*day + time.Second))} {
			invalid(t, refusalOf(c.CreateSnapshot(ctx, b.ID, apiv1.CreateSnapshot{ExpiresAt: expiry})))
		}
		first := b.snapshot(apiv1.KindFilesystem)
		require.WithinDuration(t, clock.Now().Add(7*day), *first.ExpiresAt, time.Microsecond)
		invalid(t, refusalOf(c.UpdateSnapshot(ctx, first.ID, apiv1.UpdateSnapshot{ExpiresAt: apiv1.Never()})))
		require.Equal(t, [2]int{http.StatusAccepted, http.StatusTooManyRequests}, capturesAtOnce(t, c, b))
		b.snapshot(apiv1.KindRuntime)
		requireOverLimit(t, refusalOf(c.CreateSnapshot(ctx, b.ID, apiv1.CreateSnapshot{})))
		require.Equal(t, apiv1.SnapshotAvailable, must(c.Snapshot(ctx, first.ID)).Status, "nothing is evicted")
		must(c.DeleteSnapshot(ctx, first.ID))
		must(c.DeleteSnapshot(ctx, b.snapshot(apiv1.KindFilesystem).ID))

		pretend(t, c, store.Sandboxes, 20-1-2, running)
		groups := []string{"default", c.group(t, "second", 0)}
		requireRoomFor(t, 2, func(i int) (*apiv1.Sandbox, error) {
			return c.CreateSandbox(ctx, apiv1.CreateSandbox{GroupID: groups[i%2]})
		})

		pretend(t, c, store.Sandboxes, 1, func(row store.Row, owner store.Owner) store.Sandbox {
			return store.Sandbox{Row: row, Owner: owner, Status: apiv1.Suspended, StoredBytes: 100 << 30}
		})
		overStored(t, refusalOf(c.CreateSnapshot(ctx, b.ID, apiv1.CreateSnapshot{})))
		overStored(t, refusalOf(c.Suspend(ctx, b.ID)))
		require.Equal(t, apiv1.Running, b.get().Status)
	})

	t.Run("rollback", func(t *testing.T) {
		c := newCustomer(t, s, "metered")
		c.pay(t, 1_000_000)
		b := create(t, c.Client, apiv1.CreateSandbox{})
		snapshot := b.snapshot(apiv1.KindRuntime)
		b.suspendNow()
		b.rollBack(apiv1.Rollback{SnapshotID: snapshot.ID, Processes: new(false)})
		require.Equal(t, b.record(s).BaseBytes, b.record(s).StoredBytes, "it holds no memory")
		pretend(t, c, store.Snapshots, 1, snapshotsOf(100<<30))
		overStored(t, refusalOf(c.Rollback(ctx, b.ID, apiv1.Rollback{SnapshotID: snapshot.ID})))
	})

	t.Run("metered rate", func(t *testing.T) {
		c := newCustomer(t, s, "metered")
		allowed := func(calls int) int {
			results, errs := atOnce(calls, func(int) (*apiv1.Group, error) { return c.Group(ctx, "default") })
			for _, err := range errs {
				requireRefusal(t, err, http.StatusTooManyRequests, apiv1.ErrRateLimited)
			}
			return len(results)
		}
		require.Equal(t, 200, allowed(220))
		_, header, _ := callAs(t, s, c.key, "GET /v1/account", "")
		require.Equal(t, "1", header.Get("Retry-After"))
		must(c.withKey(t, apiv1.CreateKey{}).Account(ctx)) // each key has a rate of its own
		clock.Advance(time.Second)
		require.Equal(t, 50, allowed(60))
	})

	t.Run("configured", func(t *testing.T) {
		c := newCustomer(t, s, "trial")
		require.EqualValues(t, 2, must(c.Account(ctx)).Limits.AccountSandboxes)
		made := requireRoomFor(t, 2, func(int) (*apiv1.Sandbox, error) {
			return c.CreateSandbox(ctx, apiv1.CreateSandbox{Overrides: apiv1.Overrides{Restrictions: apiv1.Restrictions{OnTimeout: new(apiv1.OnTimeoutSuspend)}}})
		})
		b := adopt(t, c.Client, made[0])
		require.EqualValues(t, 60, b.TimeoutSeconds, "the default comes down to the plan's ceiling")

		// A timer suspends past the cap on stored bytes, which must not become a way round it.
		clock.Advance(time.Minute)
		eventually(t, "it is suspended", func() bool { return b.get().Status == apiv1.Suspended })
		overStored(t, refusalOf(c.CreateSandbox(ctx, apiv1.CreateSandbox{})))
		b.sh("true")
		invalid(t, refusalOf(s.Admin().UpdateAccount(ctx, c.id, apiv1.UpdateAccount{Plan: new("gold")})))
	})
}
