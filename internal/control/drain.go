package control

import (
	"errors"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// uploadPoll is how often a drain looks whether the last snapshots are stored.
const uploadPoll = 50 * time.Millisecond

// Draining reports whether this node is moving its sandboxes away.
func (m *Manager) Draining() bool { return m.cordoned.Load() || m.leaving.Load() }

// Leave drains a node that is about to stop. Unlike an operator's drain, it
// gives up the processes that cannot be captured, so as to save the files.
func (m *Manager) Leave() error {
	m.leaving.Store(true)
	return m.evacuate()
}

// evacuate moves every sandbox away, and waits for the snapshots' uploads.
func (m *Manager) evacuate() error {
	for m.Draining() { // requests that were under way may have made more
		left, err := store.Sandboxes.All(m.db, store.Where{}.On(m.self).Unended())
		pending, listErr := store.Snapshots.All(m.db, store.Is("status", apiv1.SnapshotPending).On(m.self))
		if m.leaving.Load() { // an import takes as long as its client likes
			pending = slices.DeleteFunc(pending, imported)
		}
		if err := errors.Join(err, listErr, m.stopping()); err != nil || len(left)+len(pending) == 0 {
			return err
		}
		if err := eachSandbox(left, m.moveAway); err != nil {
			return err
		} else if len(left) == 0 {
			time.Sleep(uploadPoll)
		}
	}
	return nil
}

// eachSandbox does work on a few at a time, and returns the first failure once all are done.
func eachSandbox(all []store.Sandbox, work func(id string) error) error {
	var group errgroup.Group
	group.SetLimit(2 * runtime.NumCPU())
	for _, sb := range all {
		group.Go(func() error {
			err := work(sb.ID)
			if public := fault.Public(err); public != nil {
				return fault.New(public.Type, "sandbox %s: %s", sb.ID, public.Message)
			}
			return err
		})
	}
	return group.Wait()
}

func (m *Manager) moveAway(id string) error {
	release := m.locks.hold(id)
	defer release()
	sb, err := m.current(id)
	switch {
	case err != nil || !m.Draining():
		return unlessMoved(err)
	case ended(sb):
		return m.teardown(id)
	case sb.Status != apiv1.Running:
	case m.leaving.Load():
		sb, err = m.suspend(sb, moving(forced))
	default:
		sb, err = m.suspend(sb, moving(automatic))
	}
	if err == nil {
		sb, err = m.storeSuspended(sb)
	}
	if err == nil {
		err = m.giveUp(sb)
	}
	if release(); err == nil && sb.Moving {
		m.findNodeFor(sb)
	} else if fault.Is(err, apiv1.ErrInvalidState) && m.isEnded(id) { // overtaken by a delete
		return nil
	}
	return err
}

func (m *Manager) isEnded(id string) bool {
	sb, err := store.Sandboxes.Get(m.db, id)
	return err == nil && ended(sb)
}

// findNodeFor has a node receive a moving sandbox. If none does, the replicas go on trying.
func (m *Manager) findNodeFor(sb store.Sandbox) {
	to, err := m.cluster.Peers.Place(m.wishOf(sb))
	if err == nil {
		ctx, cancel := operation()
		defer cancel()
		_, err = m.cluster.Peers.Send(ctx, to, Errand{Kind: errandReceive, SandboxID: sb.ID})
	}
	if !errors.Is(err, ErrNoNode) {
		m.logFailure("moving a sandbox", sb.ID, err)
	}
}

// tidyNode is a node's part of tidy.
func (m *Manager) tidyNode() error {
	err := errors.Join(m.dropCopies(), m.StoreAll())
	if m.Draining() {
		return errors.Join(err, m.evacuate())
	}
	moving, listErr := store.Sandboxes.All(m.db, store.Where{}.Moving().On(m.self))
	return errors.Join(err, listErr, eachSandbox(moving, func(id string) error {
		_, err := m.Receive(id)
		return err
	}))
}
