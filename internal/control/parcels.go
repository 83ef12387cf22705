package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// In a cluster, nothing counts as durable until it is in the object store, as a
// parcel. On a single host, everything in this file does nothing.

// parcelScope keeps the collector from removing a parcel that is being put to use.
var parcelScope = store.Within("parcels")

// A shipment is a disk, and perhaps a checkpoint, that is to be uploaded.
type shipment struct {
	holder string
	node.Holdings
	image     string
	base      string // a parcel that it has much in common with, if that is still there
	diskBytes int64
}

func (m *Manager) shipSandbox(sb store.Sandbox, checkpoint string, usage node.Usage) (parcel string, _ error) {
	h := node.Holdings{Volume: sb.Disk, Checkpoint: checkpoint}
	return m.ship(shipment{holder: sb.ID, Holdings: h, image: sb.ImageDigest, base: sb.Parcel, diskBytes: sb.BaseBytes + usage.DiskBytes})
}

func (m *Manager) shipSnapshot(s store.Snapshot) (parcel string, _ error) {
	return m.ship(shipment{holder: s.ID, Holdings: snapshotHoldings(s), image: s.ImageDigest, base: s.Parcel, diskBytes: s.DiskBytes})
}

// ship uploads a shipment, with its image and runtime if those are not stored.
func (m *Manager) ship(s shipment) (parcel string, err error) {
	if m.cluster == nil {
		return "", nil
	}
	p := store.Parcel{Holder: s.holder}
	p.Facts.V.DiskBytes = s.diskBytes
	image, err := m.shipShared(s.image)
	if err != nil {
		return "", err
	}
	p.Needs.V = []string{image}
	if facts := &p.Facts.V; s.Checkpoint != "" {
		if facts.Runtime, facts.CPUFeatures, err = m.cluster.Shipper.Requirements(s.Checkpoint); err != nil {
			return "", err
		}
		runtime, err := m.shipShared(facts.Runtime)
		if err != nil {
			return "", err
		}
		p.Needs.V = append(p.Needs.V, runtime)
	}
	return m.upload(p, s.base, func(id string, base depot.Ref) (depot.Receipt, error) {
		return m.cluster.Shipper.Upload(m.ctx, node.Upload{ID: id, Holdings: s.Holdings, Image: s.image, Base: base})
	})
}

// sharedParcel finds an image or a runtime. Nodes that raced may each have stored it.
func sharedParcel(q store.Querier, name string) (store.Parcel, error) {
	return store.Parcels.Newest(q, store.Is("holder", name).On(""))
}

// shipShared returns the parcel of an image or a runtime that this node has.
func (m *Manager) shipShared(name string) (parcel string, err error) {
	if m.cluster == nil {
		return "", nil
	}
	defer m.locks.hold("shipping " + name)()
	p, err := sharedParcel(m.db, name)
	if err == nil && p.UnusedAt != 0 { // take it back from the collector
		err = m.db.Write(parcelScope, func(tx *store.Tx) error { return markUnused(tx, p.ID, 0) })
	}
	if !errors.Is(err, store.ErrNotFound) {
		return p.ID, err
	}
	if p = (store.Parcel{Holder: name}); !strings.HasPrefix(name, "runtime:") {
		if p.Facts.V.Defaults, err = m.readDefaults(name); err != nil {
			return "", err
		}
	}
	return m.upload(p, "", func(id string, _ depot.Ref) (depot.Receipt, error) {
		return m.cluster.Shipper.UploadShared(m.ctx, id, name)
	})
}

// upload records a parcel, has send fill it, and records that it is whole.
// Meanwhile it is taken to need all that its base does.
func (m *Manager) upload(p store.Parcel, baseID string, send func(id string, base depot.Ref) (depot.Receipt, error)) (parcel string, _ error) {
	p.Row, p.Node = m.newRow("pcl"), m.self
	needs := p.Needs.V
	var base depot.Ref
	err := m.db.Write(parcelScope, func(tx *store.Tx) error {
		// One that nothing has needed for a while may have lost what it reads.
		b, err := store.Parcels.Get(tx, baseID)
		if base, p.Needs.V = (depot.Ref{}), needs; err == nil && b.UnusedAt == 0 {
			base, p.Needs.V = depot.Ref{ID: b.ID, Sum: b.Sum}, slices.Concat(needs, b.Needs.V, []string{b.ID})
		} else if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		return store.Parcels.Insert(tx, &p)
	})
	if err != nil {
		return "", err
	}
	receipt, sendErr := send(p.ID, base)
	err = m.db.Write(parcelScope, func(tx *store.Tx) error {
		if sendErr != nil {
			return store.Parcels.Delete(tx, store.Is("id", p.ID))
		}
		_, err := store.Parcels.Update(tx, p.ID, func(p *store.Parcel) error {
			p.Node, p.Sum, p.Needs.V = "", receipt.Sum, slices.Concat(needs, receipt.Needs)
			return nil
		})
		if err != nil || strings.HasPrefix(p.Holder, "sbx_") {
			return err
		}
		return store.AddCopy(tx, m.self, p.Holder)
	})
	if err := cmp.Or(sendErr, err); err != nil {
		return "", err
	}
	return p.ID, nil
}

// forgetUploads drops the uploads that a node has left unfinished.
func forgetUploads(tx *store.Tx, node string) error {
	return store.Parcels.Delete(tx, store.Where{}.On(node))
}

// setParcel moves what a sandbox's next upload builds on, if that is still from.
func setParcel(tx *store.Tx, sandboxID, from, to string) error {
	if to == "" {
		return nil
	}
	_, err := store.Sandboxes.Update(tx, sandboxID, func(sb *store.Sandbox) error {
		if sb.Parcel == from && !sb.Stored && !ended(*sb) {
			sb.Parcel = to
		}
		return nil
	})
	return err
}

func (m *Manager) factsOf(parcel string) store.Facts {
	p, _ := store.Parcels.Get(m.db, parcel) // whoever fetches it will say what is wrong
	return p.Facts.V
}

// storeSuspended uploads a suspended sandbox, if that had to be put off. Its lock must be held.
func (m *Manager) storeSuspended(sb store.Sandbox) (store.Sandbox, error) {
	if sb.Status != apiv1.Suspended {
		return sb, wrongState(sb)
	} else if m.cluster == nil || sb.Stored {
		return sb, nil
	}
	usage, _ := m.node.Usage(node.Claim{Disk: sb.Disk})
	parcel, err := m.shipSandbox(sb, sb.Checkpoint, usage)
	if err != nil {
		return sb, m.nodeFault("storing the suspended sandbox", sb.ID, err)
	}
	id := sb.ID
	err = m.db.Write(store.Within(sb.AccountID), func(tx *store.Tx) (err error) {
		sb, err = store.Sandboxes.Update(tx, id, func(sb *store.Sandbox) error {
			sb.Parcel, sb.Stored = parcel, true
			return nil
		})
		return err
	})
	return sb, err
}

// StoreAll uploads the suspended sandboxes that only this node has.
func (m *Manager) StoreAll() error {
	unstored, err := store.Sandboxes.All(m.db, store.Is("status", apiv1.Suspended).Is("stored", false).On(m.self))
	return errors.Join(err, eachSandbox(unstored, func(id string) error {
		defer m.locks.hold(id)()
		sb, err := m.own(id)
		if err == nil && sb.Status == apiv1.Suspended {
			_, err = m.storeSuspended(sb)
		}
		return unlessMoved(err)
	}))
}

// StoreHost uploads all that a single host had when it became this node.
func (m *Manager) StoreHost() error {
	images, err := store.PinnedImages(m.db)
	for digest := range images {
		if err == nil && m.cluster.Shipper.HasShared(digest) {
			_, err = m.shipShared(digest)
		}
	}
	snapshots, listErr := store.Snapshots.All(m.db, store.Is("status", apiv1.SnapshotAvailable).Is("parcel", "").On(m.self))
	if err := cmp.Or(err, listErr); err != nil {
		return err
	}
	slices.SortFunc(snapshots, func(a, b store.Snapshot) int { return cmp.Compare(a.Seq, b.Seq) }) // parents first
	for _, s := range snapshots {
		parent, _ := store.Snapshots.Get(m.db, s.ParentID)
		s.Parcel = parent.Parcel
		parcel, err := m.shipSnapshot(s)
		if err == nil {
			err = m.db.Write(store.Within(s.AccountID), func(tx *store.Tx) error {
				_, err := store.Snapshots.Update(tx, s.ID, func(s *store.Snapshot) error {
					s.Parcel = parcel
					return nil
				})
				return err
			})
		}
		if err != nil {
			return fmt.Errorf("upload snapshot %s: %w", s.ID, err)
		}
	}
	return m.StoreAll()
}
