package control

import (
	"cmp"
	"errors"
	"slices"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// RollbackSandbox returns a sandbox to a snapshot's state. The new state is
// made beside the old and one transaction swaps them, so a failure leaves the
// sandbox as it was, and the sweep after a crash removes whichever lost. A
// suspended sandbox stays suspended.
func (m *Manager) RollbackSandbox(c Caller, id string, req apiv1.Rollback) (apiv1.Sandbox, error) {
	return m.alter(c, id, func(old store.Sandbox) (store.Sandbox, error) {
		if err := cmp.Or(capturable(old, apiv1.KindFilesystem), m.node.Shortage().Err()); err != nil {
			return old, err
		}
		s, release, err := m.holdSnapshot(c, old.GroupID, req.SnapshotID)
		if err != nil {
			return old, err
		}
		defer release()
		if err := m.checkLineage(old, s); err != nil {
			return old, err
		}
		next := old
		processes, widened, err := resolveRollback(&next.Settings.V, s.Settings.V, s.Kind == apiv1.KindRuntime, req)
		if err != nil {
			return old, err
		}
		if processes && s.Caps != old.Caps {
			return old, fault.New(apiv1.ErrConflict, `the snapshot's processes need its own size, %s; pass "processes": false to take just the disk`, s.Settings.V.Size)
		}
		if err := m.stage(&next, s, processes); err != nil {
			m.letGo(holdings(next))
			return old, m.nodeFault("rolling back", id, err)
		}

		booted := old.Status == apiv1.Running && !processes
		sb, err := m.swap(next, s, booted, func(tx *store.Tx) error {
			if req.NetworkPolicy == nil {
				return nil
			}
			return m.logPolicy(tx, id, widened, old.Settings.V.NetworkPolicy, next.Settings.V.NetworkPolicy)
		})
		if err != nil {
			m.letGo(holdings(next))
			return old, err
		}
		m.letGo(holdings(old))
		if sb.Status == apiv1.Running {
			m.endRun(id, false)
			m.beginRun(sb, booted)
		}
		return sb, nil
	})
}

// checkLineage refuses a snapshot that is neither the sandbox's own nor an ancestor's.
func (m *Manager) checkLineage(sb store.Sandbox, s store.Snapshot) error {
	for at := sb; ; {
		if s.ID == at.SourceID || s.SandboxID != "" && slices.Contains([]string{at.ID, at.ParentID}, s.SandboxID) {
			return nil
		}
		var err error
		if at, err = store.Sandboxes.Get(m.db, at.ParentID); errors.Is(err, store.ErrNotFound) {
			return fault.New(apiv1.ErrConflict, "snapshot %s is not of this sandbox or one that it came from; restore it as a new sandbox instead", s.ID)
		} else if err != nil {
			return err
		}
	}
}

// stage gives sb new holdings with the snapshot's state, running if sb is.
// They must be released even after an error.
func (m *Manager) stage(sb *store.Sandbox, s store.Snapshot, processes bool) error {
	sb.Machine, sb.Disk, sb.Checkpoint = "", "", ""
	if sb.Status == apiv1.Suspended {
		sb.Disk = ids.New("dsk")
		if err := m.node.Clone(s.ID, sb.Disk); err != nil || !processes {
			return err
		}
		sb.Checkpoint = ids.New("ckp")
		if err := m.node.CopyCheckpoint(s.ID, sb.Checkpoint); err != nil {
			return err
		}
		_, err := m.node.Persist(node.Holdings{Checkpoint: sb.Checkpoint})
		return err
	}
	tenant, err := m.tenant(m.db, *sb)
	if err != nil {
		return err
	}
	spec := node.Spec{Image: s.ImageDigest, Size: NodeSize(sb.Caps.V), Snapshot: s.ID}
	if processes {
		spec.Checkpoint = s.ID
	}
	claim := m.node.Claim(spec)
	sb.Machine, sb.Disk = claim.Machine, claim.Disk
	return m.start(*sb, spec, tenant)
}

// swap makes the staged state the sandbox's own, unless it was deleted meanwhile.
func (m *Manager) swap(next store.Sandbox, s store.Snapshot, booted bool, also func(*store.Tx) error) (sb store.Sandbox, err error) {
	err = m.db.Write(store.Within(next.AccountID), func(tx *store.Tx) error {
		sb, err = store.Sandboxes.Update(tx, next.ID, func(sb *store.Sandbox) error {
			if sb.Status != next.Status {
				return wrongState(*sb)
			}
			stored := s.DiskBytes
			if next.Checkpoint != "" {
				stored += s.MemoryBytes
			}
			if growth := stored - sb.StoredBytes; sb.Status == apiv1.Suspended && growth > 0 {
				t, err := m.terms(tx, sb.Owner)
				if err := cmp.Or(err, admitBytes(tx, sb.AccountID, t.plan, growth)); err != nil {
					return err
				}
			}
			sb.Machine, sb.Disk, sb.Checkpoint, sb.Settings = next.Machine, next.Disk, next.Checkpoint, next.Settings
			sb.HeadID, sb.StatusReason, sb.BaseBytes, sb.StoredBytes = s.ID, "", s.DiskBytes, stored
			sb.Parcel, sb.Stored = s.Parcel, s.Parcel != "" && sb.Status == apiv1.Suspended
			if booted {
				sb.BootCount++
			}
			return nil
		})
		if err != nil {
			return err
		}
		return errors.Join(m.logEvent(tx, sb.ID, apiv1.EventRolledBack, "to the snapshot "+s.ID), also(tx))
	})
	return sb, err
}
