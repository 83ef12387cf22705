package control

import (
	"cmp"
	"context"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// A reading is a diff or an export. It takes as long as its client likes, so it
// works on copies and holds no lock: its sources can be deleted, restored or
// rolled back meanwhile. No record names the copies, so after a crash the next
// start sweeps them away.
type reading struct {
	m       *Manager
	caller  Caller
	endTurn func()
	copies  []node.Holdings
}

// A specimen is a copy of a snapshot or of a sandbox's disk.
type specimen struct {
	node.Holdings
	store.Heritage
	id     string // of the original
	parent string // the snapshot that came before it
}

// beginReading waits for the caller's turn. No image is removed until end.
func (m *Manager) beginReading(ctx context.Context, c Caller) (*reading, error) {
	endTurn, err := m.readings.await(ctx, c)
	if err != nil {
		return nil, err
	}
	m.storing.RLock()
	return &reading{m: m, caller: c, endTurn: endTurn}, nil
}

func (r *reading) end() {
	for _, h := range r.copies {
		r.m.logFailure("removing a temporary copy", h.Volume, r.m.release(h))
	}
	r.m.storing.RUnlock()
	r.endTurn()
}

// snapshot copies a snapshot, once it is available: its disk, and if it is
// asked to, its processes.
func (r *reading) snapshot(ref string, processes bool) (specimen, error) {
	s, release, err := r.m.holdSnapshot(r.caller, "", ref)
	if err != nil {
		return specimen{}, err
	}
	defer release()
	original := snapshotHoldings(s)
	if !processes {
		original.Checkpoint = ""
	}
	return r.copy(specimen{Holdings: original, Heritage: s.Heritage, id: s.ID, parent: s.ParentID})
}

// sandbox copies a sandbox's disk, without waking it or counting as activity.
func (r *reading) sandbox(id string) (specimen, error) {
	sb, err := findSandbox(r.m.db, r.caller, id)
	if err != nil {
		return specimen{}, err
	} else if sb.Node != r.m.self && !ended(sb) {
		return r.borrow(sb)
	}
	return r.ownSandbox(id)
}

// borrow copies the disk of another node's sandbox, by way of the object store.
func (r *reading) borrow(sb store.Sandbox) (_ specimen, err error) {
	parcel := sb.Parcel
	if !sb.Stored {
		ctx, cancel := operation()
		defer cancel()
		if parcel, err = r.m.cluster.Peers.Send(ctx, sb.Node, Errand{Kind: errandLend, SandboxID: sb.ID}); err != nil {
			return specimen{}, err
		}
	}
	copied := specimen{Holdings: node.Holdings{Volume: ids.New("tmp")}, Heritage: sb.Heritage, id: sb.ID, parent: sb.HeadID}
	r.copies = append(r.copies, copied.Holdings)
	return copied, r.m.fetch(parcel, node.Download{Holdings: copied.Holdings, Image: sb.ImageDigest})
}

// lend uploads a sandbox's disk for borrow. No record names the parcel, so it is soon collected.
func (m *Manager) lend(id string) (parcel string, _ error) {
	m.storing.RLock()
	r := &reading{m: m, endTurn: func() {}}
	defer r.end()
	s, err := r.ownSandbox(id)
	sb, getErr := store.Sandboxes.Get(m.db, id)
	if err := cmp.Or(err, getErr); err != nil {
		return "", err
	}
	if parcel, err = m.ship(shipment{holder: id, Holdings: s.Holdings, image: s.ImageDigest, base: sb.Parcel}); err != nil {
		err = m.nodeFault("reading the disk", id, err)
	}
	return parcel, err
}

func (r *reading) ownSandbox(id string) (specimen, error) {
	defer r.m.locks.share(id)()
	sb, err := r.m.own(id)
	if err := cmp.Or(err, capturable(sb, apiv1.KindFilesystem)); err != nil {
		return specimen{}, err
	}
	if err := r.m.fetchSandbox(sb); err != nil {
		return specimen{}, err
	}
	return r.copy(specimen{Holdings: node.Holdings{Volume: sb.Disk}, Heritage: sb.Heritage, id: sb.ID, parent: sb.HeadID})
}

func (r *reading) copy(original specimen) (specimen, error) {
	copied := original
	copied.Volume = ids.New("tmp")
	err := r.m.node.Snapshot(original.Volume, copied.Volume)
	if err == nil && original.Checkpoint != "" {
		copied.Checkpoint = copied.Volume
		err = r.m.node.CopyCheckpoint(original.Checkpoint, copied.Checkpoint)
	}
	r.copies = append(r.copies, copied.Holdings)
	if err != nil {
		err = r.m.nodeFault("reading the disk", original.id, err)
	}
	return copied, err
}
