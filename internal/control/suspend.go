package control

import (
	"cmp"
	"errors"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// urgency says what a suspension may cost.
type urgency int

const (
	requested urgency = iota // refused if the plan has no room for the checkpoint
	automatic                // leaves the sandbox running if it fails
	forced                   // loses the processes if they cannot be kept
)

// A suspension says why a sandbox is suspended.
type suspension struct {
	reason  string
	urgency urgency
	// moving is set if the same run is to go on elsewhere.
	moving bool
}

func moving(u urgency) suspension {
	return suspension{reason: "it is moving to another node", urgency: u, moving: true}
}

// SuspendSandbox writes a sandbox's processes to disk and frees its machine.
func (m *Manager) SuspendSandbox(c Caller, id string) (apiv1.Sandbox, error) {
	return m.alter(c, id, func(sb store.Sandbox) (store.Sandbox, error) {
		if sb.Moving {
			return sb, errMoved
		} else if sb.Status == apiv1.Suspended {
			return m.storeSuspended(sb)
		}
		return m.suspend(sb, suspension{urgency: requested})
	})
}

// ResumeSandbox makes a suspended sandbox run again.
func (m *Manager) ResumeSandbox(c Caller, id string) (apiv1.Sandbox, error) {
	return m.alter(c, id, func(sb store.Sandbox) (store.Sandbox, error) {
		if sb.Status == apiv1.Running {
			return sb, nil
		}
		return m.resume(sb)
	})
}

// suspend pauses, checkpoints, syncs, records, and only then stops. The
// sandbox's lock must be held.
func (m *Manager) suspend(sb store.Sandbox, s suspension) (store.Sandbox, error) {
	usage, _ := m.node.Usage(node.Claim{Machine: sb.Machine, Disk: sb.Disk})
	sb, err := m.move(sb.ID, step{to: apiv1.Suspending, reason: s.reason, change: func(tx *store.Tx, sb *store.Sandbox) error {
		sb.Checkpoint, sb.StoredBytes = ids.New("ckp"), sb.BaseBytes+usage.DiskBytes+usage.MemoryBytes
		if s.urgency != requested {
			return nil
		}
		t, err := m.terms(tx, sb.Owner)
		return cmp.Or(err, admitBytes(tx, sb.AccountID, t.plan, sb.StoredBytes))
	}})
	if err != nil {
		return sb, err
	}

	ctx, cancel := operation()
	defer cancel()
	var checkpointBytes int64
	if err = m.node.Freeze(ctx, sb.Machine, sb.Checkpoint); err == nil {
		checkpointBytes, err = m.node.Persist(holdings(sb))
	}
	var parcel string
	if err == nil {
		if parcel, err = m.shipSandbox(sb, sb.Checkpoint, usage); s.urgency == forced { // tidy tries again
			m.logFailure("uploading a suspended sandbox", sb.ID, err)
			err = nil
		}
	}
	if err != nil {
		err = m.nodeFault("suspending the sandbox", sb.ID, err)
		if s.urgency == forced {
			return m.lose(sb, s.reason+", and "+err.Error())
		}
		return sb, errors.Join(err, m.abandonSuspend(sb))
	}
	stored := sb.BaseBytes + usage.DiskBytes
	suspended, err := m.move(sb.ID, step{to: apiv1.Suspended, reason: s.reason, event: apiv1.EventSuspended, change: func(_ *store.Tx, sb *store.Sandbox) error {
		sb.StoredBytes = stored + checkpointBytes
		sb.Parcel, sb.Stored, sb.Moving = cmp.Or(parcel, sb.Parcel), parcel != "", s.moving
		return nil
	}})
	if fault.Is(err, apiv1.ErrInvalidState) {
		return sb, err // overtaken by a delete
	} else if err != nil {
		return sb, errors.Join(err, m.abandonSuspend(sb))
	}
	m.endRun(sb.ID, true)
	m.lapses.ring()
	m.letGo(node.Holdings{Machine: sb.Machine})
	return suspended, nil
}

// abandonSuspend lets a suspending sandbox go on running.
func (m *Manager) abandonSuspend(sb store.Sandbox) error {
	if err := m.thaw(sb); err != nil {
		return err
	}
	_, err := m.insist(sb, func() (store.Sandbox, error) {
		return m.move(sb.ID, step{to: apiv1.Running, change: dropCheckpoint})
	})
	m.letGo(node.Holdings{Checkpoint: sb.Checkpoint})
	return err
}

// thaw lets a frozen sandbox go on. If it cannot, its processes are lost.
func (m *Manager) thaw(sb store.Sandbox) error {
	ctx, cancel := operation()
	defer cancel()
	err := m.node.Thaw(ctx, sb.Machine)
	if err != nil {
		_, lossErr := m.lose(sb, "it did not go on after a capture")
		return errors.Join(m.nodeFault("letting the sandbox go on", sb.ID, err), lossErr)
	}
	return nil
}

func dropCheckpoint(_ *store.Tx, sb *store.Sandbox) error {
	sb.Checkpoint = ""
	return nil
}

func lossReason(cause string) string {
	return "its processes were lost because " + cause + "; its files are kept"
}

// lose suspends a sandbox without its processes, so that it boots from its
// disk on the next use. Its lock must be held.
func (m *Manager) lose(sb store.Sandbox, cause string) (store.Sandbox, error) {
	return m.insist(sb, func() (store.Sandbox, error) { return m.tryLose(sb, cause) })
}

func (m *Manager) tryLose(sb store.Sandbox, cause string) (store.Sandbox, error) {
	ctx, cancel := operation()
	defer cancel()
	if _, err := m.node.Stop(ctx, sb.Machine); err != nil {
		return sb, err
	}
	if _, err := m.node.Persist(node.Holdings{Volume: sb.Disk}); err != nil {
		return sb, err
	}
	usage, _ := m.node.Usage(node.Claim{Disk: sb.Disk})
	parcel, err := m.shipSandbox(sb, "", usage)
	m.logFailure("uploading a suspended sandbox", sb.ID, err) // tidy tries again
	lost, err := m.move(sb.ID, step{to: apiv1.Suspended, reason: lossReason(cause), event: apiv1.EventDied, change: func(_ *store.Tx, sb *store.Sandbox) error {
		sb.Checkpoint, sb.StoredBytes = "", sb.BaseBytes+usage.DiskBytes
		sb.Parcel, sb.Stored = cmp.Or(parcel, sb.Parcel), parcel != ""
		return nil
	}})
	if err != nil {
		return sb, err
	}
	m.log.Warn("sandbox lost its processes", "id", sb.ID, "cause", cause)
	m.endRun(sb.ID, false)
	m.lapses.ring()
	m.letGo(node.Holdings{Machine: sb.Machine, Checkpoint: sb.Checkpoint})
	return lost, nil
}
