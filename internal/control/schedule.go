package control

import (
	"cmp"
	"errors"

	"github.com/amberbox/amberbox/internal/store"
)

const (
	// keepEndedSeconds is how long failed and deleted records stay listed.
	keepEndedSeconds = 30 * day

	retentionOver = "its retention ran out"
)

// alarm wakes a repeating task before it is due.
type alarm chan struct{}

func newAlarm() alarm { return make(alarm, 1) }

func (a alarm) ring() {
	select {
	case a <- struct{}{}:
	default:
	}
}

// repeat runs task until the manager closes: at once, at the time that it last
// returned, and when the alarm rings.
func (m *Manager) repeat(a alarm, task func() (next store.Time, err error)) {
	for m.ctx.Err() == nil {
		next, err := task()
		if err != nil {
			m.logFailure("background work", "", err)
			next = m.now().Plus(retrySeconds)
		}
		timer := m.clock.NewTimer(cmp.Or(next, m.now().Plus(day)).Time().Sub(m.clock.Now()))
		select {
		case <-m.ctx.Done():
		case <-a:
		case <-timer.Chan():
		}
		timer.Stop()
	}
}

// endLapsed deletes the suspended sandboxes and the snapshots whose time has run out.
func (m *Manager) endLapsed() (store.Time, error) {
	now := m.now()
	sandboxes, err := store.Sandboxes.All(m.db, store.LapsedSandboxes(now).On(m.self))
	for _, sb := range sandboxes {
		err = errors.Join(err, unlessMoved(m.endRetention(sb.ID)))
	}
	if m.self == "" {
		err = errors.Join(err, m.endExpired(now))
	}
	next, nextErr := store.NextLapse(m.db, m.self)
	return next, errors.Join(err, nextErr)
}

func (m *Manager) endExpired(now store.Time) error {
	snapshots, err := store.Snapshots.All(m.db, store.LapsedSnapshots(now))
	for _, s := range snapshots {
		err = errors.Join(err, m.expire(s.ID))
	}
	return err
}

func (m *Manager) endRetention(id string) error {
	defer m.locks.hold(id)()
	sb, err := store.Sandboxes.Get(m.db, id)
	if err != nil || !sb.ResumableUntil.Passed(m.now()) {
		return err
	}
	return m.discard(id, retentionOver)
}

func (m *Manager) expire(id string) error {
	defer m.locks.hold(id)()
	err := m.db.Write(store.Snapshots.Owning(id), func(tx *store.Tx) error {
		_, err := store.Snapshots.Update(tx, id, func(s *store.Snapshot) error {
			if !s.ExpiresAt.Passed(m.now()) { // moved meanwhile
				return nil
			}
			return m.endSnapshot(s)
		})
		return err
	})
	return cmp.Or(err, m.releaseSnapshot(id))
}

// tidy retries the teardowns and chores that have failed, forgets old records,
// and removes the images that nothing needs.
func (m *Manager) tidy() (store.Time, error) {
	m.doChores()
	now, err := m.now(), m.releaseEnded()
	if m.self != "" {
		err = errors.Join(err, m.tidyNode())
	} else {
		err = errors.Join(err, m.db.Write(store.Within("old records"), func(tx *store.Tx) error {
			return store.Forget(tx, now.Plus(-keepEndedSeconds), now.Plus(-replaySeconds))
		}))
	}
	// Until base has its name, it may be stored already and about to get it.
	if base, _ := m.BaseImage(); base != "" && !m.isReplica() && m.storing.TryLock() {
		defer m.storing.Unlock()
		pinned, pinErr := store.PinnedImages(m.db)
		if pinErr == nil {
			pinErr = m.node.Prune(pinned)
		}
		err = errors.Join(err, pinErr)
	}
	return now.Plus(retrySeconds), err
}

// releaseEnded releases what ended sandboxes and snapshots still hold.
func (m *Manager) releaseEnded() error {
	retry := func(id string, release func(string) error) {
		defer m.locks.hold(id)()
		m.logFailure("teardown", id, release(id))
	}
	sandboxes, sandboxesErr := store.Sandboxes.All(m.db, store.UnreleasedSandboxes().On(m.self))
	for _, sb := range sandboxes {
		retry(sb.ID, m.teardown)
	}
	if m.self != "" {
		return sandboxesErr
	}
	snapshots, err := store.Snapshots.All(m.db, store.UnreleasedSnapshots())
	for _, s := range snapshots {
		retry(s.ID, m.releaseSnapshot)
	}
	return errors.Join(sandboxesErr, err)
}
