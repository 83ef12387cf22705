package control

import (
	"errors"
	"slices"

	"github.com/amberbox/amberbox/internal/store"
)

// collect removes what nothing needs from the object store. A parcel's record
// comes before its objects and goes before them, so objects without one are litter.
func (m *Manager) collect() error {
	if err := m.forgetParcels(); err != nil {
		return err
	}
	stored, err := m.cluster.Objects.List(m.ctx) // before the records, or a new parcel would seem to have none
	if err != nil {
		return err
	}
	recorded, err := store.ParcelIDs(m.db)
	if err != nil {
		return err
	}
	for _, id := range stored {
		if !recorded[id] {
			err = errors.Join(err, m.cluster.Objects.Remove(m.ctx, id))
		}
	}
	return err
}

// maxCollected is how many parcels' records one transaction changes.
const maxCollected = 100

// forgetParcels drops the records of the parcels that two passes, a whole period
// apart, have found unneeded. So one that is passing from one use to the next stays.
func (m *Manager) forgetParcels() error {
	parcels, err := store.Parcels.All(m.db, store.Where{})
	used, usedErr := store.UsedParcels(m.db)
	images, imagesErr := store.PinnedImages(m.db)
	if err := errors.Join(err, usedErr, imagesErr); err != nil {
		return err
	}
	now := m.now()
	changed, gone := sortParcels(parcels, func(p store.Parcel) bool { return p.Node != "" || used[p.ID] || images[p.Holder] },
		now, store.At(now.Time().Add(-m.cluster.CollectEvery)))
	if err := m.inBatches(changed, func(tx *store.Tx, p store.Parcel) error { return markUnused(tx, p.ID, p.UnusedAt) }); err != nil {
		return err
	}
	return m.inBatches(gone, func(tx *store.Tx, p store.Parcel) error {
		if now, err := store.Parcels.Get(tx, p.ID); err != nil || now.UnusedAt != p.UnusedAt { // taken back meanwhile
			return err
		}
		return errors.Join(store.Parcels.Delete(tx, store.Is("id", p.ID)), store.Copies.Delete(tx, store.Is("name", p.Holder)))
	})
}

// inBatches changes the parcels that another replica has not removed, and keeps no upload waiting for long.
func (m *Manager) inBatches(parcels []store.Parcel, change func(*store.Tx, store.Parcel) error) error {
	for batch := range slices.Chunk(parcels, maxCollected) {
		err := m.db.Write(parcelScope, func(tx *store.Tx) error {
			for _, p := range batch {
				if err := change(tx, p); err != nil && !errors.Is(err, store.ErrNotFound) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sortParcels returns those whose UnusedAt is to change, with the new value, and
// those that are to go: unused since before a time, and read by no other that may be restored.
func sortParcels(parcels []store.Parcel, inUse func(store.Parcel) bool, now, before store.Time) (changed, gone []store.Parcel) {
	var stale []store.Parcel
	read := map[string]bool{}
	for _, p := range parcels {
		switch used := inUse(p); {
		case used && p.UnusedAt != 0:
			p.UnusedAt = 0
			changed = append(changed, p)
		case !used && p.UnusedAt == 0:
			p.UnusedAt = now
			changed = append(changed, p)
		case !used && p.UnusedAt <= before:
			stale = append(stale, p)
			continue
		}
		for _, id := range p.Needs.V {
			read[id] = true
		}
	}
	for _, p := range stale {
		if !read[p.ID] {
			gone = append(gone, p)
		}
	}
	return changed, gone
}

func markUnused(tx *store.Tx, id string, at store.Time) error {
	_, err := store.Parcels.Update(tx, id, func(p *store.Parcel) error {
		p.UnusedAt = at
		return nil
	})
	return err
}
