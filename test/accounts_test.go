package test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/server"
	"github.com/amberbox/amberbox/internal/testbed"
)

// customer is an account, with a client that tries nothing twice.
type customer struct {
	*client.Client
	id, key string
	server  *testbed.Server
}

func newCustomer(t *testing.T, s *testbed.Server, plan string) customer {
	t.Helper()
	account, err := s.Admin().CreateAccount(t.Context(), apiv1.CreateAccount{Name: "customer", Plan: plan})
	require.NoError(t, err)
	return customer{id: account.ID, server: s}.withKey(t, apiv1.CreateKey{})
}

// withKey returns the same account through a new key.
func (c customer) withKey(t *testing.T, req apiv1.CreateKey) customer {
	t.Helper()
	key, err := c.server.Admin().Keys(c.id).Create(t.Context(), req)
	require.NoError(t, err)
	c.key = key.Key
	c.Client = must(client.New(client.Config{URL: c.server.URL(), APIKey: c.key}, client.WithRetryFor(0)))
	return c
}

func (c customer) pay(t *testing.T, micros int64) {
	t.Helper()
	_, err := c.server.Admin().AddCredit(t.Context(), c.id, micros)
	require.NoError(t, err)
}

func (c customer) group(t *testing.T, name string, limit int64) string {
	t.Helper()
	g, err := c.CreateGroup(t.Context(), apiv1.GroupFields{Name: &name, ConcurrencyLimit: &limit})
	require.NoError(t, err)
	return g.ID
}

// refusalOf drops the result of a call that must fail.
func refusalOf[T any](_ T, err error) error { return err }

// atOnce makes n calls together, and returns what succeeded and the errors of the rest.
func atOnce[T any](n int, call func(i int) (T, error)) (results []T, errs []error) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			result, err := call(i)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errs = append(errs, err)
			} else {
				results = append(results, result)
			}
		})
	}
	wg.Wait()
	return results, errs
}

func TestKeys(t *testing.T) {
	s, ctx := shared(t), t.Context()
	c := newCustomer(t, s, "")
	group := c.group(t, "ci", 0)

	key, err := c.Keys().Create(ctx, apiv1.CreateKey{Name: "runner", GroupID: "ci"})
	require.NoError(t, err)
	require.Regexp(t, `^abx_\w{40}$`, key.Key)
	listed := must(client.Collect(c.Keys().List(ctx)))[0]
	require.Equal(t, []any{key.ID, "", key.Key[40:], &group}, []any{listed.ID, listed.Key, listed.Hint, listed.GroupID})

	runner := must(client.New(client.Config{URL: s.URL(), APIKey: key.Key}))
	b := create(t, runner, apiv1.CreateSandbox{})
	require.Equal(t, group, b.GroupID, "a bound key's group is its default")
	requireRefusal(t, c.DeleteGroup(ctx, group), http.StatusConflict, apiv1.ErrConflict)
	requireRefusal(t, refusalOf(runner.UpdateGroup(ctx, group, apiv1.GroupFields{ConcurrencyLimit: new(int64(9))})), http.StatusForbidden, apiv1.ErrForbidden)
	requireRefusal(t, refusalOf(c.UpdateGroup(ctx, group, apiv1.GroupFields{OpenCIDRs: []string{"198.51.100.0/24"}})), http.StatusForbidden, apiv1.ErrForbidden)

	b.sh("echo kept >note")
	reader := c.withKey(t, apiv1.CreateKey{ReadOnly: true})
	require.Equal(t, "kept\n", string(must(reader.ReadFile(ctx, b.ID, "note"))))
	must(c.Suspend(ctx, b.ID))
	requireRefusal(t, refusalOf(reader.ReadFile(ctx, b.ID, "note")), http.StatusForbidden, apiv1.ErrForbidden)
	require.Equal(t, apiv1.Suspended, b.get().Status, "a read-only key wakes nothing")

	must(c.DeleteSandbox(ctx, b.ID))
	eventually(t, "the emptied group is deleted", func() bool { return c.DeleteGroup(ctx, group) == nil })
	requireRefusal(t, refusalOf(runner.Account(ctx)), http.StatusUnauthorized, apiv1.ErrUnauthorized)
	require.NoError(t, c.Keys().Delete(ctx, must(client.Collect(c.Keys().List(ctx)))[0].ID))
	requireRefusal(t, refusalOf(reader.Account(ctx)), http.StatusUnauthorized, apiv1.ErrUnauthorized)

	for k, err := range s.Keys().List(ctx) {
		if require.NoError(t, err); k.Admin {
			requireRefusal(t, s.Keys().Delete(ctx, k.ID), http.StatusForbidden, apiv1.ErrForbidden)
		}
	}
	for _, file := range append(must(filepath.Glob(filepath.Join(s.DataDir, server.DatabaseFile+"*"))), s.LogFile) {
		require.False(t, strings.Contains(textOf(t, file), c.key), "%s holds a key", file)
	}
}

func TestMetering(t *testing.T) {
	t.Parallel()
	const price = 7
	clock := clockwork.NewFakeClockAt(time.Date(2030, 1, 1, 23, 59, 30, 500e6, time.UTC))
	s := newLightServer(t, "--plans", fmt.Sprintf("prepaid = {prepaid = true, price-micros = {tiny = %d, small = 100}}", price))
	startInProcess(t, s, server.Options{Clock: clock})
	ctx, tiny := t.Context(), apiv1.CreateSandbox{Size: "tiny"}

	usage := func(c customer, filter apiv1.UsageFilter) (rows []string, cost int64) {
		for _, u := range must(client.Collect(c.Usage(ctx, filter))) {
			rows, cost = append(rows, fmt.Sprint(u.Day, " ", u.Size, " ", u.Seconds, "s ", u.CostMicros)), cost+u.CostMicros
		}
		return rows, cost
	}
	requireBalanced := func(t *testing.T, c customer, paid int64) int64 {
		t.Helper()
		_, cost := usage(c, apiv1.UsageFilter{})
		require.Equal(t, paid-cost, must(c.Account(ctx)).BalanceMicros)
		return paid - cost
	}

	t.Run("by the second across midnight", func(t *testing.T) {
		c := newCustomer(t, s, "prepaid")
		c.pay(t, 1_000_000)
		b := create(t, c.Client, tiny)
		for range 10 { // reading the meter between whole seconds rounds nothing
			clock.Advance(4010 * time.Millisecond)
			requireBalanced(t, c, 1_000_000)
		}
		must(c.Suspend(ctx, b.ID))
		clock.Advance(time.Hour)
		rows, _ := usage(c, apiv1.UsageFilter{})
		require.Equal(t, []string{"2030-01-02 tiny 11s 77", "2030-01-01 tiny 30s 210"}, rows, "the last second counts whole, and suspended time not at all")

		must(c.Resume(ctx, b.ID))
		other := create(t, c.Client, apiv1.CreateSandbox{})
		clock.Advance(5 * time.Second)
		must(c.DeleteSandbox(ctx, b.ID))
		must(c.DeleteSandbox(ctx, other.ID))
		clock.Advance(time.Minute)
		rows, _ = usage(c, apiv1.UsageFilter{From: "2030-01-02"})
		require.Equal(t, []string{"2030-01-02 small 5s 500", "2030-01-02 tiny 16s 112"}, rows)
		rows, _ = usage(c, apiv1.UsageFilter{SandboxID: b.ID, To: "2030-01-01"})
		require.Equal(t, []string{"2030-01-01 tiny 30s 210"}, rows)
		require.EqualValues(t, 1_000_000-822, requireBalanced(t, c, 1_000_000))
	})

	t.Run("a change of plan is not backdated", func(t *testing.T) {
		c := newCustomer(t, s, "")
		create(t, c.Client, tiny)
		clock.Advance(20 * time.Second)
		c.pay(t, 1000)
		must(s.Admin().UpdateAccount(ctx, c.id, apiv1.UpdateAccount{Plan: new("prepaid")}))
		clock.Advance(3 * time.Second)
		require.EqualValues(t, 1000-3*price, requireBalanced(t, c, 1000))
	})

	t.Run("at zero", func(t *testing.T) {
		c := newCustomer(t, s, "prepaid")
		broke := func(err error) { t.Helper(); requireRefusal(t, err, http.StatusPaymentRequired, apiv1.ErrNoCredit) }
		broke(refusalOf(c.CreateSandbox(ctx, tiny)))
		c.pay(t, 10*price)
		requireRefusal(t, refusalOf(c.CreateSandbox(ctx, apiv1.CreateSandbox{Size: "large"})), http.StatusForbidden, apiv1.ErrForbidden)
		b := create(t, c.Client, tiny)
		pid := b.sh("sleep 1000 & echo $!")

		clock.Advance(9 * time.Second)
		require.EqualValues(t, price, requireBalanced(t, c, 10*price))
		require.Equal(t, apiv1.Running, b.get().Status)
		clock.Advance(time.Second)
		eventually(t, "it is suspended", func() bool { return b.get().Status == apiv1.Suspended })
		require.Equal(t, new("its account ran out of credit"), b.get().StatusReason)
		require.Zero(t, requireBalanced(t, c, 10*price))

		broke(refusalOf(c.CreateSandbox(ctx, tiny)))
		broke(refusalOf(c.Resume(ctx, b.ID)))
		broke(refusalOf(c.Exec(ctx, b.ID, apiv1.Exec{Command: "true"})))
		broke(refusalOf(c.CreateSnapshot(ctx, b.ID, apiv1.CreateSnapshot{})))
		c.pay(t, 1000)
		b.sh("kill -0 " + pid)
	})
}

func TestIdempotencyKeys(t *testing.T) {
	t.Parallel()
	s := newLightServer(t)
	require.NoError(t, s.Start())
	c := newCustomer(t, s, "")
	ctx := client.WithIdempotencyKey(t.Context(), "first")
	req := apiv1.CreateSandbox{Overrides: apiv1.Overrides{Env: map[string]string{"A": "1"}}}

	made, errs := atOnce(8, func(int) (*apiv1.Sandbox, error) { return c.CreateSandbox(ctx, req) })
	require.Empty(t, errs)
	id := made[0].ID
	capturing := client.WithIdempotencyKey(t.Context(), "second")
	taken, errs := atOnce(8, func(int) (*apiv1.Snapshot, error) { return c.CreateSnapshot(capturing, id, apiv1.CreateSnapshot{}) })
	require.Empty(t, errs)
	for i := range 8 {
		require.Equal(t, []any{id, apiv1.Running, taken[0].ID, apiv1.SnapshotAvailable}, []any{made[i].ID, made[i].Status, taken[i].ID, taken[i].Status})
	}

	s.Kill()
	require.NoError(t, s.Start())
	status, _, text := callAs(t, s, c.key, "POST /v1/sandboxes", `{ "env": {"A": "1"} }`, "Idempotency-Key", "first")
	require.Equal(t, http.StatusOK, status)
	require.Contains(t, text, id)
	require.Equal(t, taken[0].ID, must(c.CreateSnapshot(capturing, id, apiv1.CreateSnapshot{})).ID)
	require.Len(t, must(client.Collect(c.Sandboxes(ctx, apiv1.SandboxFilter{}))), 1)
	require.Len(t, must(client.Collect(c.Snapshots(ctx, apiv1.SnapshotFilter{}))), 1)

	require.NotEqual(t, id, must(newCustomer(t, s, "").CreateSandbox(ctx, req)).ID, "each account has keys of its own")
	req.Env["A"] = "2"
	requireRefusal(t, refusalOf(c.CreateSandbox(ctx, req)), http.StatusConflict, apiv1.ErrIdempotencyConflict)
	requireRefusal(t, refusalOf(c.CreateSnapshot(ctx, id, apiv1.CreateSnapshot{})), http.StatusConflict, apiv1.ErrIdempotencyConflict)

	retried := client.WithIdempotencyKey(t.Context(), "refused at first")
	must(c.UpdateGroup(ctx, "default", apiv1.GroupFields{ConcurrencyLimit: new(int64(1))}))
	requireRefusal(t, refusalOf(c.CreateSandbox(retried, req)), http.StatusTooManyRequests, apiv1.ErrLimitExceeded)
	must(c.DeleteSandbox(ctx, id))
	require.Equal(t, apiv1.Running, must(c.CreateSandbox(retried, req)).Status)
}
