package control

import (
	"cmp"
	"errors"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// CreateSnapshot captures a sandbox. The moment is fixed when it returns. The
// snapshot is then pending, or available if wait is set.
func (m *Manager) CreateSnapshot(c Caller, sandboxID string, req apiv1.CreateSnapshot, wait bool, idempotencyKey string) (_ apiv1.Snapshot, replayed bool, _ error) {
	_, err := findSandbox(m.db, c, sandboxID)
	if err := cmp.Or(c.mayWrite(), err, checkName("snp", req.Name)); err != nil {
		return apiv1.Snapshot{}, false, err
	}
	once, err := m.once(c, idempotencyKey, "snapshot", sandboxID, req)
	if err != nil {
		return apiv1.Snapshot{}, false, err
	}
	defer once.done()

	var s store.Snapshot
	if once.replayed() {
		s, err = findSnapshot(m.db, c, "", once.results[0])
	} else {
		s, err = m.takeSnapshot(sandboxID, req, once)
	}
	if err == nil && wait {
		defer m.locks.share(s.ID)()
		if s, err = m.awaitSnapshot(s.ID); err == nil && s.Status == apiv1.SnapshotFailed {
			once.forget()
			err = fault.New(apiv1.ErrRuntime, "%s", s.Error)
		}
	}
	return m.viewSnapshot(s), once.replayed(), err
}

// takeSnapshot records and captures a snapshot, and completes it in the background.
func (m *Manager) takeSnapshot(sandboxID string, req apiv1.CreateSnapshot, once *once) (store.Snapshot, error) {
	s := store.Snapshot{Row: m.newRow("snp"), Name: req.Name, Kind: cmp.Or(req.Kind, apiv1.KindFilesystem)}
	// Commands go on beside a filesystem snapshot, and wait for a runtime one.
	lock := m.locks.share
	if s.Kind == apiv1.KindRuntime {
		lock = m.locks.hold
	}
	defer lock(sandboxID)()
	release := m.locks.hold(s.ID) // restores wait on it while the snapshot is pending

	err := m.capture(sandboxID, &s, func(tx *store.Tx, t terms) (err error) {
		if s.ExpiresAt, err = m.expiry(t.plan, s.CreatedAt, req.ExpiresAt); err != nil {
			return err
		}
		return cmp.Or(once.remember(tx, s.ID), m.admitSnapshot(tx, t, s.DiskBytes+s.MemoryBytes))
	})
	if err != nil {
		once.forget()
		release()
		return s, err
	}
	if !m.spawn(func() { defer release(); m.complete(s) }) {
		release() // the next server completes it
	}
	return s, nil
}

// capture fills in and records s if admit allows it, and fixes its moment. The
// caller has the locks of the sandbox and of s.
func (m *Manager) capture(sandboxID string, s *store.Snapshot, admit func(*store.Tx, terms) error) error {
	sb, err := m.own(sandboxID)
	if err := cmp.Or(err, capturable(sb, s.Kind), node.Shortage{Disk: m.node.Shortage().Disk}.Err()); err != nil {
		return err
	}
	if err := m.fetchSandbox(sb); err != nil {
		return err
	}
	usage, err := m.measure(sb)
	if err != nil {
		return err
	}
	s.Owner, s.Heritage, s.SandboxID, s.ParentID = sb.Owner, sb.Heritage, sb.ID, sb.HeadID
	s.Node, s.Parcel = m.self, sb.Parcel // until its own is there, the one to build on
	s.Status, s.Held, s.CreatedAt, s.DiskBytes = apiv1.SnapshotPending, true, m.now(), sb.BaseBytes+usage.DiskBytes
	if s.Kind == apiv1.KindRuntime { // an estimate until it is complete
		s.MemoryBytes = usage.MemoryBytes
		if sb.Status == apiv1.Suspended {
			s.MemoryBytes = max(sb.StoredBytes-s.DiskBytes, 0)
		}
	}
	err = m.db.Write(store.Within(sb.AccountID), func(tx *store.Tx) error {
		t, err := m.terms(tx, sb.Owner)
		if err != nil {
			return err
		}
		if err := cmp.Or(m.requireCredit(tx, t), admit(tx, t)); err != nil {
			return err
		}
		return errors.Join(store.Snapshots.Insert(tx, s), setHead(tx, sb.ID, sb.HeadID, s.ID))
	})
	if err != nil {
		return err
	}
	if err := m.fixMoment(sb, *s); err != nil {
		err = m.nodeFault("capturing the sandbox", sb.ID, err)
		m.failSnapshot(s.ID, err)
		return err
	}
	return nil
}

func (m *Manager) measure(sb store.Sandbox) (node.Usage, error) {
	usage, err := m.node.Usage(node.Claim{Machine: sb.Machine, Disk: sb.Disk})
	if err != nil {
		err = m.nodeFault("measuring the sandbox", sb.ID, err)
	}
	return usage, err
}

func capturable(sb store.Sandbox, kind string) error {
	switch {
	case sb.Status != apiv1.Running && sb.Status != apiv1.Suspended:
		return wrongState(sb)
	case sb.Status == apiv1.Suspended && kind == apiv1.KindRuntime && sb.Checkpoint == "":
		return fault.New(apiv1.ErrInvalidState, "sandbox %s has no processes to capture; take a filesystem snapshot, or resume it first", sb.ID)
	}
	return nil
}

// fixMoment captures the processes, if s is to have them, and then the disk
// as they left it.
func (m *Manager) fixMoment(sb store.Sandbox, s store.Snapshot) (err error) {
	switch {
	case s.Kind == apiv1.KindFilesystem:
	case sb.Status == apiv1.Suspended:
		err = m.node.CopyCheckpoint(sb.Checkpoint, s.ID)
	default:
		ctx, cancel := operation()
		defer cancel()
		defer func() { err = errors.Join(err, m.thaw(sb)) }()
		err = m.node.Freeze(ctx, sb.Machine, s.ID)
	}
	if err != nil {
		return err
	}
	return m.node.Snapshot(sb.Disk, s.ID)
}

// setHead moves the parent of a sandbox's next snapshot, if it is still from.
func setHead(tx *store.Tx, sandboxID, from, to string) error {
	_, err := store.Sandboxes.Update(tx, sandboxID, func(sb *store.Sandbox) error {
		if sb.HeadID == from {
			sb.HeadID = to
		}
		return nil
	})
	return err
}

func snapshotHoldings(s store.Snapshot) node.Holdings {
	h := node.Holdings{Volume: s.ID}
	if s.Kind == apiv1.KindRuntime {
		h.Checkpoint = s.ID
	}
	return h
}

// complete makes a captured snapshot durable, and then available. Its lock must be held.
func (m *Manager) complete(s store.Snapshot) {
	// The disk's snapshot is durable already.
	memoryBytes, err := m.node.Persist(node.Holdings{Checkpoint: snapshotHoldings(s).Checkpoint})
	var parcel string
	if err == nil {
		if parcel, err = m.shipSnapshot(s); err != nil && m.stopping() != nil {
			return // the next start completes it
		}
	}
	if err == nil {
		err = m.db.Write(store.Within(s.AccountID), func(tx *store.Tx) error {
			_, err := store.Snapshots.Update(tx, s.ID, func(s *store.Snapshot) error {
				if s.Status == apiv1.SnapshotPending { // not deleted meanwhile
					s.Status, s.AvailableAt, s.MemoryBytes, s.Parcel = apiv1.SnapshotAvailable, m.now(), memoryBytes, parcel
				}
				return nil
			})
			return errors.Join(err, setParcel(tx, s.SandboxID, s.Parcel, parcel), m.logEvent(tx, s.SandboxID, apiv1.EventSnapshot, s.Kind+" snapshot "+s.ID))
		})
	}
	if err != nil {
		m.failSnapshot(s.ID, m.nodeFault("storing the snapshot", s.ID, err))
	} else {
		m.node.Expect(node.Spec{Image: s.ImageDigest, Size: NodeSize(s.Caps.V), Snapshot: s.ID, Checkpoint: snapshotHoldings(s).Checkpoint})
	}
	m.lapses.ring()
}

// failSnapshot ends a pending snapshot and leaves nothing of it. Its lock must be held.
func (m *Manager) failSnapshot(id string, cause error) {
	err := m.db.Write(store.Snapshots.Owning(id), func(tx *store.Tx) error { return m.failIn(tx, id, cause.Error()) })
	if err == nil {
		err = m.releaseSnapshot(id)
	}
	m.logFailure("removing a failed snapshot", id, err)
}

func (m *Manager) failIn(tx *store.Tx, id, cause string) error {
	s, err := store.Snapshots.Update(tx, id, func(s *store.Snapshot) error {
		if s.Status == apiv1.SnapshotPending {
			s.Status, s.Error, s.EndedAt = apiv1.SnapshotFailed, cause, m.now()
		}
		return nil
	})
	if err != nil || imported(s) {
		return err
	}
	return setHead(tx, s.SandboxID, s.ID, s.ParentID)
}
