package control

import (
	"cmp"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/store"
)

// findSnapshot finds a snapshot by id, or the newest of a name within a group:
// the one given, or else the caller's own.
func findSnapshot(q store.Querier, c Caller, groupID, ref string) (s store.Snapshot, err error) {
	if !ids.Has("snp", ref) {
		s, err = store.Snapshots.Newest(q, store.Is("name", ref).Is("group_id", cmp.Or(groupID, c.key.GroupID, c.account.DefaultGroup)))
	} else {
		s, err = store.Snapshots.Get(q, ref)
	}
	if err == nil && (ref == "" || !c.owns(s.Owner)) {
		err = store.ErrNotFound
	}
	return s, found(err, "snapshot", ref)
}

// holdSnapshot waits for a pending snapshot, and keeps an available one on this
// host until release.
func (m *Manager) holdSnapshot(c Caller, groupID, ref string) (_ store.Snapshot, release func(), _ error) {
	s, err := findSnapshot(m.db, c, groupID, ref)
	if err != nil {
		return s, nil, err
	}
	release = m.locks.share(s.ID)
	if s, err = m.awaitSnapshot(s.ID); err == nil {
		err = m.usable(s)
	}
	if err == nil {
		err = m.fetchSnapshot(s)
	}
	if err != nil {
		release()
	}
	return s, release, err
}

// awaitSnapshot reads a snapshot whose lock is shared, once no other node is capturing it.
func (m *Manager) awaitSnapshot(id string) (s store.Snapshot, _ error) {
	err := m.awaitOthers(func() (done bool, err error) {
		s, err = store.Snapshots.Get(m.db, id)
		return s.Status != apiv1.SnapshotPending || s.Node == m.self, err
	})
	return s, err
}

// usable says why a snapshot can be neither restored nor changed.
func (m *Manager) usable(s store.Snapshot) error {
	switch {
	case s.Status == apiv1.SnapshotFailed:
		return fault.New(apiv1.ErrSnapshotFailed, "snapshot %s failed (%s); take a new one", s.ID, s.Error)
	case s.ExpiresAt.Passed(cmp.Or(s.EndedAt, m.now())):
		return fault.New(apiv1.ErrSnapshotExpired, "snapshot %s expired at %s; take a new one", s.ID, s.ExpiresAt.Time().Format(time.RFC3339))
	case s.Status == apiv1.SnapshotDeleted:
		return fault.New(apiv1.ErrInvalidState, "snapshot %s was deleted; take a new one", s.ID)
	}
	return nil
}

// expiry returns when a snapshot that was captured at a time expires.
func (m *Manager) expiry(plan apiv1.Plan, captured store.Time, asked apiv1.Expiry) (store.Time, error) {
	latest := captured.Deadline(plan.MaxExpirySeconds)
	if !asked.Set {
		return store.Earliest(captured.Deadline(plan.SnapshotExpirySeconds), latest), nil
	}
	var at store.Time
	if asked.At != nil {
		if at = store.At(*asked.At); at <= m.now() {
			return 0, fault.Invalid("expires_at is in the past; give a later time, or null for never")
		}
	}
	if latest != 0 && (at == 0 || at > latest) {
		return 0, fault.Invalid("the plan %s keeps this snapshot until %s at most; give an earlier expires_at", plan.Name, latest.Time().Format(time.RFC3339))
	}
	return at, nil
}

// GetSnapshot returns a snapshot by id or name.
func (m *Manager) GetSnapshot(c Caller, ref string) (apiv1.Snapshot, error) {
	s, err := findSnapshot(m.db, c, "", ref)
	view := m.viewSnapshot(s)
	if err == nil && view.Status == apiv1.SnapshotAvailable {
		view.ImageDefaults, err = m.imageDefaults(s.ImageDigest)
	}
	return view, err
}

// ListSnapshots returns the caller's snapshots.
func (m *Manager) ListSnapshots(c Caller, f apiv1.SnapshotFilter, p apiv1.Page) (apiv1.List[apiv1.Snapshot], error) {
	w, err := m.inGroup(c, f.GroupID)
	if err != nil {
		return apiv1.List[apiv1.Snapshot]{}, err
	}
	w = w.In("status", f.Status...).Match("sandbox_id", f.SandboxID).Match("name", f.Name)
	return page(m.db, store.Snapshots, w, p, m.viewSnapshot)
}

// UpdateSnapshot renames a snapshot or moves its expiry.
func (m *Manager) UpdateSnapshot(c Caller, ref string, req apiv1.UpdateSnapshot) (apiv1.Snapshot, error) {
	defer m.lapses.ring()
	return m.changeSnapshot(c, ref, func(s *store.Snapshot) (err error) {
		if err := m.usable(*s); err != nil {
			return err
		}
		set(&s.Name, req.Name)
		if req.ExpiresAt.Set {
			s.ExpiresAt, err = m.expiry(m.plans[c.account.Plan], s.CreatedAt, req.ExpiresAt)
		}
		return cmp.Or(err, checkName("snp", s.Name))
	})
}

// DeleteSnapshot removes a snapshot. Sandboxes made from it are untouched.
func (m *Manager) DeleteSnapshot(c Caller, ref string) (apiv1.Snapshot, error) {
	s, err := m.changeSnapshot(c, ref, m.endSnapshot)
	if err == nil {
		defer m.locks.hold(s.ID)()
		m.logFailure("removing a snapshot", s.ID, m.releaseSnapshot(s.ID))
	}
	return s, err
}

func (m *Manager) changeSnapshot(c Caller, ref string, change func(*store.Snapshot) error) (apiv1.Snapshot, error) {
	if err := c.mayWrite(); err != nil {
		return apiv1.Snapshot{}, err
	}
	var s store.Snapshot
	err := m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) (err error) {
		if s, err = findSnapshot(tx, c, "", ref); err == nil {
			s, err = store.Snapshots.Update(tx, s.ID, change)
		}
		return err
	})
	return m.viewSnapshot(s), err
}

// endSnapshot marks a snapshot deleted, as of its expiry if that has passed.
func (m *Manager) endSnapshot(s *store.Snapshot) error {
	s.Status, s.EndedAt = apiv1.SnapshotDeleted, cmp.Or(s.EndedAt, store.Earliest(s.ExpiresAt, m.now()))
	return nil
}

// releaseSnapshot removes what an ended snapshot holds. If that fails, tidy
// tries again. The snapshot's lock must be held.
func (m *Manager) releaseSnapshot(id string) error {
	s, err := store.Snapshots.Get(m.db, id)
	if err != nil || !s.Held || s.EndedAt == 0 {
		return err
	}
	if err := m.release(snapshotHoldings(s)); err != nil {
		return err
	}
	err = m.db.Write(store.Within(s.AccountID), func(tx *store.Tx) error {
		_, err := store.Snapshots.Update(tx, id, func(s *store.Snapshot) error {
			s.Held, s.Env, s.Parcel = false, "", ""
			return nil
		})
		return cmp.Or(err, m.recallCopies(tx, id))
	})
	if err == nil {
		m.unpin(s.ImageDigest)
	}
	return err
}

func (m *Manager) viewSnapshot(s store.Snapshot) apiv1.Snapshot {
	if s.EndedAt == 0 && s.ExpiresAt.Passed(m.now()) {
		_ = m.endSnapshot(&s) // as the timer is about to
	}
	v := apiv1.Snapshot{
		Object: "snapshot", ID: s.ID, SandboxID: s.SandboxID, GroupID: s.GroupID, ParentID: optional(s.ParentID),
		Name: optional(s.Name), Kind: s.Kind, Status: s.Status, Image: s.Image, Settings: s.Settings.V,
		SizeBytes: s.DiskBytes + s.MemoryBytes, Error: optional(s.Error),
		CreatedAt: s.CreatedAt.Time(), AvailableAt: s.AvailableAt.Ptr(), ExpiresAt: s.ExpiresAt.Ptr(),
	}
	if s.Status == apiv1.SnapshotDeleted {
		v.DeletedAt = s.EndedAt.Ptr()
	}
	return v
}
