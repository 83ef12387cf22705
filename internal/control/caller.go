package control

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// Caller is an authenticated key.
type Caller struct {
	key     store.Key
	account store.Account
}

// KeyID identifies the caller in logs.
func (c Caller) KeyID() string { return c.key.ID }

// Authenticate returns the caller that holds key, and counts one request
// against its rate limit.
func (m *Manager) Authenticate(key string) (Caller, error) {
	c, err := m.Identify(key)
	if err != nil {
		return c, err
	}
	return c, m.throttle(c.key.ID, m.plans[c.account.Plan])
}

// Identify is Authenticate for a request that will be counted elsewhere.
func (m *Manager) Identify(key string) (c Caller, err error) {
	c.key, err = store.Keys.Newest(m.db, store.Is("hash", hashKey(key)))
	if errors.Is(err, store.ErrNotFound) {
		return c, fault.New(apiv1.ErrUnauthorized, "the API key is missing or unknown; send it as Authorization: Bearer KEY")
	} else if err != nil {
		return c, err
	}
	c.account, err = store.Accounts.Get(m.db, c.key.AccountID)
	return c, err
}

func hashKey(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:])
}

func (m *Manager) throttle(keyID string, plan apiv1.Plan) error {
	if plan.RequestsPerSecond == 0 {
		return nil
	}
	allowed, err := m.countRequest(keyID, plan.RequestsPerSecond, max(plan.RequestBurst, plan.RequestsPerSecond))
	if err == nil && !allowed {
		return fault.New(apiv1.ErrRateLimited, "this key may make %d requests a second; slow down", plan.RequestsPerSecond)
	}
	return err
}

func (m *Manager) countRequest(keyID string, perSecond, burst int) (allowed bool, _ error) {
	if m.cluster != nil {
		return store.CountRequest(m.db, keyID, time.Second/time.Duration(perSecond), burst)
	}
	limit := rate.Limit(perSecond)
	stored, _ := m.rates.LoadOrStore(keyID, rate.NewLimiter(limit, burst))
	limiter := stored.(*rate.Limiter)
	if limiter.Limit() != limit || limiter.Burst() != burst { // the plan has changed
		limiter = rate.NewLimiter(limit, burst)
		m.rates.Store(keyID, limiter)
	}
	return limiter.AllowN(m.clock.Now(), 1), nil
}

// mayWrite refuses a read-only key.
func (c Caller) mayWrite() error {
	if c.key.ReadOnly {
		return fault.New(apiv1.ErrForbidden, "this key is read-only; use another key")
	}
	return nil
}

// mayOversee refuses a key that is bound to a group.
func (c Caller) mayOversee() error {
	if c.key.GroupID != "" {
		return fault.New(apiv1.ErrForbidden, "this key is bound to a group; use a key of the whole account")
	}
	return nil
}

// mayManage refuses a key that could loosen its own bounds with the call.
func (c Caller) mayManage() error {
	if err := c.mayWrite(); err != nil {
		return err
	}
	return c.mayOversee()
}

func (c Caller) mayAdminister() error {
	if !c.key.Admin {
		return fault.New(apiv1.ErrForbidden, "only the admin key may do this")
	}
	return nil
}

// scope selects the sandboxes, snapshots, secrets or usage that c may see.
func (c Caller) scope() store.Where {
	return store.Is("account_id", c.account.ID).Match("group_id", c.key.GroupID).Scoped()
}

func (c Caller) owns(o store.Owner) bool {
	return o.AccountID == c.account.ID && (c.key.GroupID == "" || c.key.GroupID == o.GroupID)
}

// found turns a missing row into the caller's error for it.
func found(err error, kind, id string) error {
	if errors.Is(err, store.ErrNotFound) {
		return fault.NotFound("there is no %s %.200q", kind, id)
	}
	return err
}

// page returns one page of a table, as its callers see it.
func page[T, V any](q store.Querier, t store.Table[T], w store.Where, p apiv1.Page, view func(T) V) (apiv1.List[V], error) {
	records, next, err := t.Page(q, w, p)
	list := apiv1.List[V]{Object: "list", Data: make([]V, len(records)), HasMore: next != "", NextCursor: optional(next)}
	for i, r := range records {
		list.Data[i] = view(r)
	}
	return list, err
}

// optional is nil for an empty string.
func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// set assigns what a request gave, if it gave it.
func set[T any](field, given *T) {
	if given != nil {
		*field = *given
	}
}
