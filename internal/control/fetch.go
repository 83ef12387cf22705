package control

import (
	"errors"
	"fmt"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// lacks reports whether a disk or snapshot is only in the object store.
func (m *Manager) lacks(volume string) bool {
	return m.cluster != nil && (m.isReplica() || !m.cluster.Shipper.Has(volume))
}

// fetchSandbox brings a suspended sandbox to this node. Its lock must be held or shared.
func (m *Manager) fetchSandbox(sb store.Sandbox) error {
	if sb.Status != apiv1.Suspended || !sb.Stored {
		return nil
	}
	return m.fetch(sb.Parcel, node.Download{Holdings: node.Holdings{Volume: sb.Disk, Checkpoint: sb.Checkpoint}, Image: sb.ImageDigest, Disk: true})
}

// fetchSnapshot brings an available snapshot to this node. Its lock must be shared.
func (m *Manager) fetchSnapshot(s store.Snapshot) error {
	if !m.lacks(s.ID) {
		return nil
	}
	if err := m.fetch(s.Parcel, node.Download{Holdings: snapshotHoldings(s), Image: s.ImageDigest}); err != nil {
		return err
	}
	return m.addCopy(s.ID)
}

func (m *Manager) fetch(parcel string, d node.Download) error {
	defer m.locks.hold("fetching " + d.Volume)()
	if !m.lacks(d.Volume) {
		return nil
	} else if err := m.needNode(); err != nil {
		return err
	}
	p, err := store.Parcels.Get(m.db, parcel)
	if err == nil {
		err = m.fetchShared(d.Image)
	}
	if err == nil && d.Checkpoint != "" {
		err = m.fetchShared(p.Facts.V.Runtime)
	}
	if d.From = (depot.Ref{ID: p.ID, Sum: p.Sum}); err == nil {
		err = m.cluster.Shipper.Download(m.ctx, d)
	}
	if err != nil {
		return m.nodeFault("fetching it from the object store", p.Holder, err)
	}
	return nil
}

// fetchShared brings an image or a runtime to this node.
func (m *Manager) fetchShared(name string) error {
	if m.cluster == nil || m.cluster.Shipper.HasShared(name) {
		return nil
	}
	defer m.locks.hold("fetching " + name)()
	if m.cluster.Shipper.HasShared(name) {
		return nil
	}
	p, err := sharedParcel(m.db, name)
	if err == nil {
		err = m.cluster.Shipper.DownloadShared(m.ctx, depot.Ref{ID: p.ID, Sum: p.Sum}, name)
	}
	if err != nil {
		return fmt.Errorf("fetch %s: %w", name, err)
	}
	return m.addCopy(name)
}

func (m *Manager) addCopy(name string) error {
	return m.db.Write(store.Within(m.self), func(tx *store.Tx) error { return store.AddCopy(tx, m.self, name) })
}

// recallCopies tells the nodes that have an ended snapshot to remove it.
func (m *Manager) recallCopies(tx *store.Tx, id string) error {
	if m.cluster == nil {
		return nil
	}
	nodes, err := store.Copies.NodesOf(tx, store.Is("name", id), maxNodes)
	return errors.Join(err, m.post(tx, id, nodes), store.Copies.Delete(tx, store.Is("name", id)))
}

// dropCopies removes this node's copies of the snapshots that have ended and,
// while its disk is short, of those that can be fetched again.
func (m *Manager) dropCopies() error {
	volumes, err := m.cluster.Shipper.Volumes()
	for _, id := range volumes {
		if ids.Has("snp", id) {
			err = errors.Join(err, m.dropCopy(id))
		}
	}
	return err
}

func (m *Manager) dropCopy(id string) error {
	s, err := store.Snapshots.Get(m.db, id)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if fetchable := s.Status == apiv1.SnapshotAvailable && s.Parcel != ""; err == nil && s.EndedAt == 0 && (!fetchable || !m.node.Shortage().Disk) {
		return nil
	}
	defer m.locks.hold(id)()
	// The volume first, since its presence says that the checkpoint is there.
	if err := m.release(node.Holdings{Volume: id}); err != nil {
		return err
	}
	m.letGo(node.Holdings{Checkpoint: id})
	return m.db.Write(store.Within(m.self), func(tx *store.Tx) error { return store.Copies.Delete(tx, store.Is("name", id).On(m.self)) })
}
