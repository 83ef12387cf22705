package test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// Calls that are made at once reach both replicas, through the balancer.
func (f fleet) testLimits(t *testing.T) {
	var timers, credit []box
	prepaid := newCustomer(t, f.Server, "prepaid")
	const paid = 4000
	t.Run("sandboxes and snapshots", func(t *testing.T) {
		c := newCustomer(t, f.Server, "few")
		var boxes []box
		for _, sb := range requireRoomFor(t, 3, func(int) (*apiv1.Sandbox, error) { return c.CreateSandbox(t.Context(), apiv1.CreateSandbox{}) }) {
			boxes = append(boxes, adopt(t, c.Client, sb))
		}
		requireRoomFor(t, 2, func(i int) (*apiv1.Snapshot, error) {
			return c.CreateSnapshot(t.Context(), boxes[i%3].ID, apiv1.CreateSnapshot{})
		})
		for _, b := range boxes {
			b.suspendNow()
		}
		must(c.UpdateGroup(t.Context(), "default", apiv1.GroupFields{ConcurrencyLimit: new(int64(1))}))
		resumed, errs := atOnce(3, func(i int) (*apiv1.Sandbox, error) { return c.Resume(t.Context(), boxes[i].ID) })
		require.Len(t, resumed, 1, errs)
		for _, err := range errs {
			requireOverLimit(t, err)
		}
	})

	// These run out while the next parts run.
	c := newCustomer(t, f.Server, "")
	for _, with := range []apiv1.Restrictions{{TimeoutSeconds: new(int64(1))}, {IdleTimeoutSeconds: new(int64(1)), RetentionSeconds: new(int64(1))}} {
		timers = append(timers, create(t, c.Client, apiv1.CreateSandbox{Overrides: apiv1.Overrides{Restrictions: with}}))
	}
	prepaid.pay(t, paid)
	made, errs := atOnce(2, func(int) (*apiv1.Sandbox, error) { return prepaid.CreateSandbox(t.Context(), apiv1.CreateSandbox{}) })
	require.Empty(t, errs)
	for _, sb := range made {
		credit = append(credit, adopt(t, prepaid.Client, sb))
	}

	t.Run("idempotency", func(t *testing.T) {
		c := newCustomer(t, f.Server, "")
		with := func(key string) context.Context { return client.WithIdempotencyKey(t.Context(), key) }
		made, errs := atOnce(8, func(int) (*apiv1.Sandbox, error) { return c.CreateSandbox(with("create"), apiv1.CreateSandbox{}) })
		require.Empty(t, errs)
		b := adopt(t, c.Client, made[0])
		taken, errs := atOnce(8, func(int) (*apiv1.Snapshot, error) {
			return c.CreateSnapshot(with("capture"), b.ID, apiv1.CreateSnapshot{})
		})
		require.Empty(t, errs)
		forks, errs := atOnce(8, func(int) ([]apiv1.Sandbox, error) { return c.Fork(with("fork"), b.ID, apiv1.Fork{}) })
		require.Empty(t, errs)
		fork := adopt(t, c.Client, &forks[0][0])
		for i := range 8 {
			assert.Equal(t, []any{b.ID, apiv1.Running, taken[0].ID, apiv1.SnapshotAvailable, fork.ID, apiv1.Running},
				[]any{made[i].ID, made[i].Status, taken[i].ID, taken[i].Status, forks[i][0].ID, forks[i][0].Status})
		}
		assert.Len(t, must(client.Collect(c.Sandboxes(t.Context(), apiv1.SandboxFilter{}))), 2)
		assert.Len(t, must(client.Collect(c.Snapshots(t.Context(), apiv1.SnapshotFilter{}))), 1)
		requireRefusal(t, refusalOf(c.CreateSandbox(with("create"), apiv1.CreateSandbox{Size: "medium"})), http.StatusConflict, apiv1.ErrIdempotencyConflict)
	})
	t.Run("rate", func(t *testing.T) {
		c := newCustomer(t, f.Server, "slow")
		b, fresh, start := create(t, c.Client, apiv1.CreateSandbox{}), c.withKey(t, apiv1.CreateKey{}), time.Now()
		served, errs := atOnce(40, func(i int) (any, error) {
			if i%4 < 2 {
				return fresh.Account(t.Context())
			}
			return fresh.Stat(t.Context(), b.ID, "/") // which a node serves
		})
		for _, err := range errs {
			requireRefusal(t, err, http.StatusTooManyRequests, apiv1.ErrRateLimited)
		}
		assert.GreaterOrEqual(t, len(served), 10, "a request counts once")
		assert.LessOrEqual(t, len(served), 10+int(time.Since(start).Seconds()), "the burst, and one for each second")
	})
	t.Run("timers", func(t *testing.T) {
		for _, b := range timers {
			b.t = t
			b.awaitStatus(apiv1.Gone)
			assert.Len(t, b.eventsOfType(apiv1.EventDeleted), 1)
		}
		assert.Len(t, timers[1].eventsOfType(apiv1.EventSuspended), 1)
	})
	t.Run("credit", func(t *testing.T) {
		for _, b := range credit {
			b.t = t
			assert.Equal(t, new("its account ran out of credit"), b.awaitStatus(apiv1.Suspended).StatusReason)
			requireRefusal(t, refusalOf(prepaid.Resume(t.Context(), b.ID)), http.StatusPaymentRequired, apiv1.ErrNoCredit)
		}
		_, errs := atOnce(10, func(int) (*apiv1.Account, error) { return f.Admin().AddCredit(t.Context(), prepaid.id, 1_000_000) })
		require.Empty(t, errs)
		var cost int64
		for _, u := range must(client.Collect(prepaid.Usage(t.Context(), apiv1.UsageFilter{}))) {
			cost += u.CostMicros
		}
		assert.GreaterOrEqual(t, cost, int64(paid))
		assert.Equal(t, 10_000_000+paid-cost, must(prepaid.Account(t.Context())).BalanceMicros)
		credit[0].resumeNow()
	})
}

func (f fleet) testRulesEverywhere(t *testing.T) {
	kept, dropped := f.host(t, "kept", nil), f.host(t, "dropped", nil)
	api := f.host(t, "api", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Authorization")) }))
	req := f.withSecrets(t, apiv1.CreateSandbox{Overrides: apiv1.Overrides{Secrets: []string{"api"}}}, apiv1.PutSecret{Name: "api", Host: api.Name, Value: "first"})
	boxes := f.onEachNode(t, func() box { return f.sandbox(t, req) })
	key := must(f.Keys().Create(t.Context(), apiv1.CreateKey{}))
	holder := must(client.New(client.Config{URL: f.URL(), APIKey: key.Key}))
	var screens []*screen
	for _, b := range boxes {
		b.reaches(dropped)
		assert.Equal(t, "first", b.sh(curlCommand+"https://"+api.Name))
		b.api = holder
		screens = append(screens, b.terminal(apiv1.Exec{}))
	}

	must(f.UpdateGroup(t.Context(), req.GroupID, apiv1.GroupFields{NetworkCeiling: apiv1.PolicyField{Set: true, Policy: onlyHosts(kept, api)}}))
	for _, b := range boxes {
		b.cannotReach(dropped)
		b.reaches(kept)
	}
	must(f.PutSecret(t.Context(), req.GroupID, apiv1.PutSecret{Name: "api", Host: api.Name, Value: "second"}))
	for _, b := range boxes {
		assert.Equal(t, "second", b.sh(curlCommand+"https://"+api.Name))
	}
	require.NoError(t, f.Keys().Delete(t.Context(), key.ID))
	for _, b := range boxes {
		requireRefusal(t, refusalOf(holder.Exec(t.Context(), b.ID, apiv1.Exec{Command: "true"})), http.StatusUnauthorized, apiv1.ErrUnauthorized)
	}
	for _, s := range screens {
		eventually(t, "the key's terminal is cut", func() bool { return len(s.ended) > 0 })
	}
}
