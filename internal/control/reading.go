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
	if _, err := findSandbox(r.m.db, r.caller, id); err != nil {
		return specimen{}, err
	}
	defer r.m.locks.share(id)()
	sb, err := store.Sandboxes.Get(r.m.db, id)
	if err := cmp.Or(err, capturable(sb, apiv1.KindFilesystem)); err != nil {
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
