package control

import (
	"cmp"
	"errors"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// replaySeconds is how long an idempotency key is remembered, at least.
const replaySeconds = day

// once makes a request with an idempotency key take effect one time. Requests
// with the same key take turns, so a retry waits for the first try's result.
type once struct {
	m       *Manager
	account string
	replay  store.Replay // has no ID if the request has no key
	results []string     // the ids that the first try made, if this is a retry
	done    func()
}

// errKeyTaken says that a request on another node has got in first.
var errKeyTaken = fault.New(apiv1.ErrIdempotencyConflict, "this Idempotency-Key is in use by another request; use a new key")

// once looks key up. The parts of request tell one request from another.
func (m *Manager) once(c Caller, key string, request ...any) (*once, error) {
	o := &once{m: m, account: c.account.ID, done: func() {}}
	if key == "" {
		return o, nil
	}
	fingerprint, err := m.vault.fingerprint(request)
	if err != nil {
		return nil, err
	}
	o.replay = store.Replay{Row: store.Row{ID: c.account.ID + "/" + c.key.GroupID + "/" + key, CreatedAt: m.now()}, Fingerprint: fingerprint}
	o.done = m.locks.hold(o.replay.ID)
	first, err := m.awaitReplay(o.replay.ID)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return o, nil
	case err == nil && first.Fingerprint == fingerprint:
		o.results, o.replay.Results = first.Results.V, first.Results
		return o, nil
	case err == nil:
		err = fault.New(apiv1.ErrIdempotencyConflict, "this Idempotency-Key was used for a different request; use a new key")
	}
	o.done()
	return nil, err
}

// awaitReplay waits for a first try that is starting its sandbox on another node.
func (m *Manager) awaitReplay(id string) (first store.Replay, _ error) {
	err := m.awaitOthers(func() (done bool, err error) {
		if first, err = store.Replays.Get(m.db, id); err != nil || m.cluster == nil {
			return true, err
		}
		sb, err := store.Sandboxes.Get(m.db, first.Results.V[0])
		if err == nil && sb.Status == apiv1.Failed { // which may have freed the key meanwhile
			first, err = store.Replays.Get(m.db, id)
			return true, err
		} else if errors.Is(err, store.ErrNotFound) { // it made a snapshot
			return true, nil
		}
		return sb.Status != apiv1.Provisioning, err
	})
	return first, err
}

func (o *once) replayed() bool { return len(o.results) > 0 }

// remember ties the key to what tx makes.
func (o *once) remember(tx *store.Tx, results ...string) error {
	if o.replay.ID == "" {
		return nil
	}
	if _, err := store.Replays.Get(tx, o.replay.ID); !errors.Is(err, store.ErrNotFound) {
		return cmp.Or(err, errKeyTaken)
	}
	o.replay.Results.V = results
	return store.Replays.Insert(tx, &o.replay)
}

// forget frees the key after a failure, so that a retry tries again.
func (o *once) forget() {
	if results := o.replay.Results; results.V != nil {
		o.m.logFailure("freeing an idempotency key", "", o.m.db.Write(store.Within(o.account), func(tx *store.Tx) error {
			return store.Replays.Delete(tx, store.Is("id", o.replay.ID).Is("results", results))
		}))
	}
}
