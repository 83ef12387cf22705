package control

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// settleLosses deals with what lost nodes had. Each step holds its node as lost,
// so one that returns meanwhile simply finds the rest still its own.
func (m *Manager) settleLosses() error {
	lost := store.Where{}.OnLostNodes()
	snapshots, err := store.Snapshots.All(m.db, lost.Is("status", apiv1.SnapshotPending))
	for _, s := range snapshots {
		err = errors.Join(err, m.whileLost(s.Node, store.Within(s.AccountID), func(tx *store.Tx) error { return m.loseSnapshot(tx, s.ID) }))
	}
	sandboxes, listErr := store.Sandboxes.All(m.db, lost.Is("stranded", false))
	for _, sb := range sandboxes {
		err = errors.Join(err, m.whileLost(sb.Node, store.Within(sb.AccountID), func(tx *store.Tx) error {
			_, err := store.Sandboxes.Update(tx, sb.ID, func(now *store.Sandbox) error {
				if now.Node != sb.Node || now.Stranded { // another replica was first
					return nil
				}
				return m.loseSandbox(tx, now)
			})
			return err
		}))
	}
	uploaders, uploadsErr := store.Parcels.NodesOf(m.db, lost, maxNodes)
	for _, node := range uploaders {
		err = errors.Join(err, m.whileLost(node, parcelScope, func(tx *store.Tx) error { return forgetUploads(tx, node) }))
	}
	if len(snapshots)+len(sandboxes) > 0 {
		m.litter.ring()
	}
	return errors.Join(err, listErr, uploadsErr)
}

func (m *Manager) whileLost(node string, scope store.Scope, change func(*store.Tx) error) error {
	return m.db.Write(scope, func(tx *store.Tx) error {
		if lost, err := store.HoldLost(tx, node); err != nil || !lost {
			return err
		}
		return change(tx)
	})
}

func (m *Manager) loseSnapshot(tx *store.Tx, id string) error {
	s, err := store.Snapshots.Get(tx, id)
	if err != nil || s.Status != apiv1.SnapshotPending {
		return err
	}
	return errors.Join(m.failIn(tx, id, "its node was lost before it was stored"), store.ForgetReplaysOf(tx, id))
}

// loseSandbox frees a lost node's sandbox for any other if all of it is stored,
// and otherwise fails it. It is never started again by itself, since nobody
// knows what it has done since its last capture.
func (m *Manager) loseSandbox(tx *store.Tx, sb *store.Sandbox) (err error) {
	if ended(*sb) || sb.Status == apiv1.Suspended && sb.Stored {
		sb.Node, sb.Machine = "", ""
		return nil
	}
	reason := "its node, " + NodeName(sb.Node) + ", was lost"
	if sb.Status == apiv1.Provisioning {
		sb.Node, sb.Env = "", ""
		reason, err = reason+" while it was being created", store.ForgetReplaysOf(tx, sb.ID)
	} else {
		sb.LastSnapshotID, err = m.lastDurable(tx, *sb)
		sb.Stranded = true
		reason += fmt.Sprintf("; its last durable snapshot is %s, and if the node returns, its files are recovered", cmp.Or(sb.LastSnapshotID, "none"))
	}
	// Nobody knows when it stopped, so it is charged no further.
	sb.Status, sb.StatusReason, sb.EndedAt, sb.Headers, sb.TokenKeys = apiv1.Failed, reason, m.now(), "", ""
	sb.StartedAt, sb.MeteredAt, sb.ExpiresAt, sb.ResumableUntil, sb.Moving = 0, 0, 0, 0, false
	return errors.Join(err, m.logEvent(tx, sb.ID, apiv1.EventDied, reason))
}

// lastDurable returns the newest snapshot that a sandbox's disk comes from, if
// there is one. If its last suspension is newer, that becomes a snapshot.
func (m *Manager) lastDurable(tx *store.Tx, sb store.Sandbox) (snapshotID string, _ error) {
	if p, err := store.Parcels.Get(tx, sb.Parcel); err == nil && p.Holder == sb.ID {
		s, err := m.rescue(tx, sb, p.Facts.V.DiskBytes)
		s.Status, s.AvailableAt, s.CreatedAt = apiv1.SnapshotAvailable, m.now(), p.CreatedAt
		return s.ID, cmp.Or(err, store.Snapshots.Insert(tx, &s))
	}
	for id := sb.HeadID; id != ""; {
		s, err := store.Snapshots.Get(tx, id)
		if errors.Is(err, store.ErrNotFound) {
			break
		} else if err != nil || s.Status == apiv1.SnapshotAvailable && m.usable(s) == nil {
			return id, err
		}
		id = s.ParentID
	}
	return "", nil
}

// rescue returns the record of a pending snapshot of a lost sandbox's files. It
// has the sandbox's restrictions, and is kept even beyond the plan's limits.
func (m *Manager) rescue(q store.Querier, sb store.Sandbox, diskBytes int64) (store.Snapshot, error) {
	s := store.Snapshot{
		Row: m.newRow("snp"), Owner: sb.Owner, Heritage: sb.Heritage, SandboxID: sb.ID, ParentID: sb.HeadID,
		Kind: apiv1.KindFilesystem, Status: apiv1.SnapshotPending, Held: true, Node: m.self, Parcel: sb.Parcel, DiskBytes: diskBytes,
	}
	t, err := m.terms(q, sb.Owner)
	if err == nil {
		s.ExpiresAt, err = m.expiry(t.plan, s.CreatedAt, apiv1.Expiry{})
	}
	return s, err
}

// salvage makes a snapshot of the files of a sandbox that failed while this node
// was lost. The sandbox's lock must be held.
func (m *Manager) salvage(sb store.Sandbox) error {
	if err := m.release(node.Holdings{Machine: sb.Machine}); err != nil {
		return err
	}
	if _, err := store.Groups.Get(m.db, sb.GroupID); errors.Is(err, store.ErrNotFound) || m.lacks(sb.Disk) {
		return nil // nobody is left to have them, or they had not arrived
	}
	usage, _ := m.node.Usage(node.Claim{Disk: sb.Disk})
	s, err := m.rescue(m.db, sb, sb.BaseBytes+usage.DiskBytes)
	if err != nil {
		return err
	}
	// No record names it until it is stored, so after a crash it is swept and made again.
	defer m.locks.hold(s.ID)()
	if err = m.node.Snapshot(sb.Disk, s.ID); err == nil {
		s.Parcel, err = m.shipSnapshot(s)
	}
	if err == nil {
		s.Status, s.AvailableAt = apiv1.SnapshotAvailable, m.now()
		err = m.db.Write(store.Within(sb.AccountID), func(tx *store.Tx) error {
			_, err := store.Sandboxes.Update(tx, sb.ID, func(sb *store.Sandbox) error {
				sb.Stranded, sb.LastSnapshotID = false, s.ID
				sb.StatusReason = "its node, " + NodeName(m.self) + ", was lost and has returned; its files are in the snapshot " + s.ID
				return nil
			})
			return errors.Join(err, store.Snapshots.Insert(tx, &s), m.logEvent(tx, sb.ID, apiv1.EventSnapshot, "its files were recovered as "+s.ID))
		})
	}
	if err != nil {
		m.letGo(snapshotHoldings(s))
	}
	return err
}

// disownLost lets a replica delete a sandbox whose node is lost.
func (m *Manager) disownLost(tx *store.Tx, sb *store.Sandbox) error {
	if sb.Node == m.self || sb.Node == "" {
		return nil
	}
	lost, err := store.HoldLost(tx, sb.Node)
	if lost {
		sb.Node = ""
	}
	return err
}
