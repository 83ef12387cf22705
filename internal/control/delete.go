package control

import (
	"cmp"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// teardownWait is how long a delete waits before it answers that teardown goes on.
const teardownWait = 2 * time.Second

// DeleteSandbox ends a sandbox in any state. Its slot is free at once, and it
// is returned as deleted or, if teardown takes long, as deleting.
func (m *Manager) DeleteSandbox(c Caller, id string) (apiv1.Sandbox, error) {
	_, err := findSandbox(m.db, c, id)
	if err := cmp.Or(c.mayWrite(), err); err != nil {
		return apiv1.Sandbox{}, err
	}
	if err := m.markDeleting(id, ""); err != nil {
		return apiv1.Sandbox{}, err
	}
	done := make(chan struct{})
	m.spawn(func() {
		defer close(done)
		defer m.locks.hold(id)()
		m.logFailure("teardown", id, m.teardown(id))
	})
	select {
	case <-done:
	case <-time.After(teardownWait):
	}
	return m.GetSandbox(c, id)
}

func (m *Manager) markDeleting(id, reason string) error {
	_, err := m.move(id, step{to: apiv1.Deleting, reason: reason, change: m.disownLost})
	if fault.Is(err, apiv1.ErrInvalidState) { // it is being deleted already
		return nil
	}
	return err
}

// discard deletes a sandbox whose lock is held.
func (m *Manager) discard(id, reason string) error {
	if err := m.markDeleting(id, reason); err != nil {
		return err
	}
	return m.teardown(id)
}

// teardown releases what a deleting or failed sandbox holds, and then forgets
// it. If that fails, tidy tries again. The sandbox's lock must be held.
func (m *Manager) teardown(id string) error {
	sb, err := store.Sandboxes.Get(m.db, id)
	if err != nil || sb.Status == apiv1.Gone || sb.Node != m.self && sb.Node != "" {
		return err
	}
	m.endRun(id, false)
	if sb.Stranded && sb.Status == apiv1.Failed {
		if err := m.salvage(sb); err != nil {
			return err
		}
	}
	if err := m.release(holdings(sb)); err != nil {
		return err
	}
	err = m.db.Write(store.Within(sb.AccountID), func(tx *store.Tx) error {
		sb, err := store.Sandboxes.Update(tx, id, func(sb *store.Sandbox) error {
			sb.Machine, sb.Disk, sb.Checkpoint, sb.Env = "", "", "", ""
			sb.Node, sb.Parcel, sb.Stranded = "", "", false
			return nil
		})
		if err == nil && sb.Status == apiv1.Deleting {
			_, err = m.moveIn(tx, id, step{to: apiv1.Gone, reason: sb.StatusReason, event: apiv1.EventDeleted})
		}
		return err
	})
	if err == nil {
		m.unpin(sb.ImageDigest)
	}
	return err
}
