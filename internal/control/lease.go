package control

import (
	"cmp"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// Lease asks that a sandbox run for a while.
type Lease struct {
	// Seconds count from now. Nil stands for the sandbox's own timeout.
	Seconds *int64
	// Exact lets the run end sooner than it would have. It takes only a running sandbox.
	Exact bool
	// Reboot starts a suspended sandbox from its disk, and drops its processes.
	Reboot bool
}

// LeaseSandbox resumes a sandbox if it has to, and moves the end of the present
// run. Later runs have the sandbox's own timeout.
func (m *Manager) LeaseSandbox(c Caller, id string, l Lease) (resumed bool, _ error) {
	plan := m.Plan(c)
	if _, err := restrict(&apiv1.Settings{}, apiv1.Restrictions{TimeoutSeconds: l.Seconds}, plan); err != nil {
		return false, err
	}
	_, err := m.alter(c, id, func(sb store.Sandbox) (_ store.Sandbox, err error) {
		if resumed = sb.Status != apiv1.Running; resumed && l.Exact {
			return sb, wrongState(sb)
		} else if resumed {
			if sb, err = m.wake(sb, l.Reboot); err != nil {
				return sb, err
			}
		}
		seconds := *cmp.Or(l.Seconds, &sb.Settings.V.TimeoutSeconds)
		end := store.Earliest(m.now().Plus(seconds), sb.StartedAt.Deadline(plan.MaxTimeoutSeconds))
		if seconds == 0 || resumed && l.Seconds == nil || !l.Exact && (sb.ExpiresAt == 0 || sb.ExpiresAt >= end) {
			return sb, nil
		}
		err = m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) (err error) {
			sb, err = store.Sandboxes.Update(tx, id, func(sb *store.Sandbox) error {
				if sb.Status != apiv1.Running { // overtaken by a delete
					return wrongState(*sb)
				}
				sb.ExpiresAt = end
				return nil
			})
			return err
		})
		if err == nil {
			m.arm(sb)
		}
		return sb, err
	})
	return resumed, err
}

// wake is resume, but for a reboot it first drops the checkpoint, if the resume will be admitted.
func (m *Manager) wake(sb store.Sandbox, reboot bool) (store.Sandbox, error) {
	checkpoint := sb.Checkpoint
	if !reboot || checkpoint == "" || sb.Status != apiv1.Suspended {
		return m.resume(sb)
	}
	if err := m.fetchSandbox(sb); err != nil {
		return sb, err
	}
	before := sb
	err := m.db.Write(store.Within(sb.AccountID), func(tx *store.Tx) error {
		sb = before // if this is a second try
		t, err := m.terms(tx, sb.Owner)
		if err != nil {
			return err
		}
		if err := cmp.Or(node.Shortage{Memory: m.node.Shortage().Memory}.Err(), m.admitRun(tx, t, sb.Settings.V.Size)); err != nil {
			return err
		}
		sb, err = store.Sandboxes.Update(tx, sb.ID, func(sb *store.Sandbox) error {
			sb.StatusReason = lossReason("it was rebooted")
			return dropCheckpoint(tx, sb)
		})
		if err != nil {
			return err
		}
		return m.logEvent(tx, sb.ID, apiv1.EventDied, sb.StatusReason)
	})
	if err != nil {
		return sb, err
	}
	m.letGo(node.Holdings{Checkpoint: checkpoint})
	return m.resume(sb)
}

// PauseSandbox suspends a running sandbox, with its processes or only its disk.
// Unlike SuspendSandbox, it refuses one that is suspended already.
func (m *Manager) PauseSandbox(c Caller, id string, processes bool) error {
	_, err := m.alter(c, id, func(sb store.Sandbox) (store.Sandbox, error) {
		if sb.Status != apiv1.Running {
			return sb, wrongState(sb)
		} else if processes {
			return m.suspend(sb, suspension{urgency: requested})
		}
		usage, err := m.measure(sb)
		if err := cmp.Or(err, admitBytes(m.db, sb.AccountID, m.Plan(c), sb.BaseBytes+usage.DiskBytes)); err != nil {
			return sb, err
		}
		if sb, err = m.lose(sb, "it was shut down"); err != nil {
			return sb, err
		}
		return m.storeSuspended(sb)
	})
	return err
}
