package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/server"
	"github.com/amberbox/amberbox/internal/testbed/testhost"
)

// audit makes the last checks, once the faults are over. idle is what an unused server held.
func (s *soak) audit(idle map[string]int) {
	testhost.RequireNoLeaks(s.t, s.server)
	var sandboxes, snapshots atomic.Int64
	var working sync.WaitGroup
	for _, u := range s.users {
		sandboxes.Add(int64(len(u.sandboxes)))
		snapshots.Add(int64(len(u.snapshots)))
		working.Go(u.clearOut)
	}
	if working.Wait(); s.t.Failed() {
		return
	}
	s.t.Logf("%d sandboxes were whole, and %d snapshots restored", sandboxes.Load(), snapshots.Load())

	assert.Zero(s.t, s.forbidden.Contacts(), "connections to the forbidden host")
	assert.Empty(s.t, s.world.Queries(s.forbidden.Name))
	s.t.Logf("the allowed host had %d connections, and the forbidden one %d", s.allowed.Contacts(), s.forbidden.Contacts())
	for _, a := range s.accounts {
		a.audit(s)
	}

	testhost.RequireNoLeaks(s.t, s.server)
	require.Empty(s.t, testhost.Present(s.t, s.server))
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		web.CloseIdleConnections()
		for kind, count := range s.descriptors() {
			assert.LessOrEqual(t, count, idle[kind], "the server's descriptors and namespaces: %s", kind)
		}
	}, time.Minute, 20*time.Millisecond)
}

// clearOut inspects each sandbox and a restore of each snapshot, and deletes them all.
func (u *user) clearOut() {
	empty := func() {
		for _, b := range slices.Clone(u.sandboxes) {
			u.try("inspect", func() error { u.on = b; return u.inspect(b) })
			u.try("delete", func() error { u.on = b; return u.remove(b) })
		}
	}
	u.try("list", u.reconcile)
	empty()
	for _, s := range slices.Clone(u.snapshots) {
		u.try("restore", func() error { return u.restore(s) })
		u.try("list", u.reconcile)
		empty()
		u.try("delete snapshot", func() error { return u.forget(s) })
	}
	if u.try("list", u.reconcile); u.hangUp != nil {
		assert.NoError(u.t, u.hangUp())
	}
}

// descriptors counts the server's by what they point to, and the other network
// namespaces that its threads are in. The database's grow with its bounded pool.
func (s *soak) descriptors() map[string]int {
	proc := fmt.Sprint("/proc/", s.server.PID())
	open, _ := filepath.Glob(proc + "/fd/*")
	threads, _ := filepath.Glob(proc + "/task/*/ns/net")
	own, _ := os.Readlink("/proc/self/ns/net")
	counts, inode := map[string]int{}, regexp.MustCompile(`:\[\d+\]$`)
	for _, link := range append(open, threads...) {
		if target, err := os.Readlink(link); err == nil && target != own && !strings.Contains(target, server.DatabaseFile) {
			counts[inode.ReplaceAllString(target, "")]++
		}
	}
	return counts
}

const priceMicros = 25

// account is a customer, and the credit that it has been given.
type account struct {
	id, plan string
	api      *client.Client
	credit   int64
}

func newAccount(s *soak, plan string) *account {
	made, err := s.server.Admin().CreateAccount(s.ctx, apiv1.CreateAccount{Name: plan, Plan: plan})
	require.NoError(s.t, err)
	key, err := s.server.Admin().Keys(made.ID).Create(s.ctx, apiv1.CreateKey{})
	require.NoError(s.t, err)
	a := &account{id: made.ID, plan: plan, api: s.connect(key.Key)}
	a.topUp(s, 1e12)
	return a
}

func (a *account) topUp(s *soak, micros int64) {
	_, err := s.server.Admin().AddCredit(s.ctx, a.id, micros)
	require.NoError(s.t, err)
	a.credit += micros
}

// audit checks that the balance is the credit less the usage, and that no
// sandbox is charged for longer than it lived. Each run's last second counts whole.
func (a *account) audit(s *soak) {
	seconds, cost := map[string]int64{}, int64(0)
	for row, err := range a.api.Usage(s.ctx, apiv1.UsageFilter{}) {
		require.NoError(s.t, err)
		assert.Equal(s.t, row.Seconds*priceMicros, row.CostMicros, row.SandboxID)
		seconds[row.SandboxID] += row.Seconds
		cost += row.CostMicros
	}
	now, err := a.api.Account(s.ctx)
	require.NoError(s.t, err)
	assert.Positive(s.t, cost)
	assert.Equal(s.t, a.credit-cost, now.BalanceMicros, "the balance of %s", a.plan)
	for _, u := range s.users {
		for _, b := range u.made {
			assert.LessOrEqual(s.t, seconds[b.id], int64(b.until.Sub(b.from).Seconds())+b.runs, "the seconds charged for %s", b.id)
		}
	}
	s.t.Logf("the %s account paid for %d seconds of %d sandboxes", a.plan, cost/priceMicros, len(seconds))
}
