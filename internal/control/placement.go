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

// A Wish says which nodes suit a piece of work.
type Wish struct {
	MemoryBytes int64
	// CPUFeatures are needed, for processes to go on.
	CPUFeatures []string
	// Near are nodes that have its snapshot or image already.
	Near []string
}

// maxNear is how many nodes with a copy are considered.
const maxNear = 64

// RunsOn reports whether a CPU has all the features that are wished for. Its own must be sorted.
func (w Wish) RunsOn(features []string) bool {
	return !slices.ContainsFunc(w.CPUFeatures, func(f string) bool {
		_, has := slices.BinarySearch(features, f)
		return !has
	})
}

// WishFor says what a create, or other work on its snapshot, would ask of a node.
// What is wrong with the request is left for that node to say.
func (m *Manager) WishFor(c Caller, req apiv1.CreateSandbox) Wish {
	wish, held := Wish{MemoryBytes: m.sizes[cmp.Or(req.Size, DefaultSize)].MemoryBytes}, ""
	if req.SnapshotID != "" {
		group, _ := findGroup(m.db, c, req.GroupID)
		if s, err := findSnapshot(m.db, c, group.ID, req.SnapshotID); err == nil {
			if wish.MemoryBytes, held = s.Caps.V.MemoryBytes, s.ID; s.Status == apiv1.SnapshotPending {
				wish.Near = []string{s.Node}
			} else if req.Processes == nil || *req.Processes {
				wish.CPUFeatures = m.factsOf(s.Parcel).CPUFeatures
			}
		}
	}
	if held == "" && req.Image != "" && req.Image != apiv1.BaseImage { // every node has base
		img, _ := findImage(m.db, c, req.Image)
		held = img.Digest
	}
	if held != "" && wish.Near == nil {
		wish.Near, _ = store.Copies.NodesOf(m.db, store.Is("name", held), maxNear)
	}
	return wish
}

// Locate returns the node that has a sandbox. If it lives and has none, it
// returns instead what the sandbox asks of the node that is to receive it.
func (m *Manager) Locate(id string) (node string, _ *Wish, _ error) {
	sb, err := store.Sandboxes.Get(m.db, id)
	if errors.Is(err, store.ErrNotFound) {
		return "", nil, nil
	} else if err != nil || sb.Node != "" || ended(sb) {
		return sb.Node, nil, err
	}
	return "", new(m.wishOf(sb)), nil
}

func (m *Manager) wishOf(sb store.Sandbox) Wish {
	wish := Wish{MemoryBytes: sb.Caps.V.MemoryBytes}
	if sb.Checkpoint != "" {
		wish.CPUFeatures = m.factsOf(sb.Parcel).CPUFeatures
	}
	wish.Near, _ = store.Copies.NodesOf(m.db, store.Is("name", sb.ImageDigest), maxNear)
	return wish
}

// Report says how this node is doing.
func (m *Manager) Report() store.Report {
	r := store.Report{Open: m.Open(), Draining: m.Draining()}
	r.FreeMemory, r.FreeDisk = m.cluster.Shipper.Free()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, run := range m.runs {
		r.Running, r.PromisedMemory = r.Running+1, r.PromisedMemory+run.memoryBytes
	}
	return r
}

// Open reports whether this node takes new sandboxes.
func (m *Manager) Open() bool { return !m.Draining() && m.node.Shortage().Err() == nil }

// Receive reports whether this node is the one to serve a request for a sandbox.
// It takes on one that is nobody's, and gives up one that it should not resume.
func (m *Manager) Receive(id string) (here bool, _ error) {
	m.mu.Lock()
	runs := m.runs[id] != nil
	m.mu.Unlock()
	if runs && !m.Draining() {
		return true, nil
	}
	sb, err := store.Sandboxes.Get(m.db, id)
	unwanted := m.Draining()
	if sb.Stored && !unwanted {
		short := m.node.Shortage()
		unwanted = short.Memory || short.Disk && (sb.Node == "" || m.lacks(sb.Disk))
	}
	switch {
	case errors.Is(err, store.ErrNotFound), err == nil && sb.Node == "" && ended(sb):
		return true, nil
	case err != nil, sb.Node != m.self && sb.Node != "":
		return false, err
	case sb.Node == m.self && !sb.Moving && !unwanted:
		return true, nil
	}

	defer m.locks.hold(id)()
	if !unwanted {
		if sb, err = m.takeOn(id); err == nil && sb.Node == m.self && sb.Moving {
			m.goOn(sb)
		}
	} else if sb, err = store.Sandboxes.Get(m.db, id); err == nil && sb.Node == m.self && sb.Status == apiv1.Suspended && sb.Stored {
		return false, m.giveUp(sb)
	}
	return sb.Node == m.self, err
}

// takeOn makes a sandbox this node's, if it is nobody's and its processes can go on
// here. It fetches nothing yet. Its holdings get new names, in case this node has
// stale ones from an earlier stay.
func (m *Manager) takeOn(id string) (sb store.Sandbox, _ error) {
	defer m.lapses.ring()
	err := m.db.Write(store.Sandboxes.Owning(id), func(tx *store.Tx) (err error) {
		sb, err = store.Sandboxes.Update(tx, id, func(sb *store.Sandbox) error {
			if sb.Node != "" || sb.Status != apiv1.Suspended {
				return nil
			}
			p, err := store.Parcels.Get(tx, sb.Parcel)
			if sb.Checkpoint != "" && !(Wish{CPUFeatures: p.Facts.V.CPUFeatures}).RunsOn(slices.Sorted(slices.Values(node.CPUFeatures()))) {
				return nil
			}
			if sb.Node, sb.Disk, sb.BaseBytes = m.self, ids.New("dsk"), p.Facts.V.DiskBytes; sb.Checkpoint != "" {
				sb.Checkpoint = ids.New("ckp")
			}
			return err
		})
		return err
	})
	return sb, err
}

// giveUp makes a stored sandbox nobody's, and removes it from this node. Its lock must be held.
func (m *Manager) giveUp(sb store.Sandbox) error {
	if err := m.release(node.Holdings{Machine: sb.Machine}); err != nil {
		return err
	}
	m.flushEvents()
	err := m.db.Write(store.Within(sb.AccountID), func(tx *store.Tx) error {
		_, err := store.Sandboxes.Update(tx, sb.ID, func(sb *store.Sandbox) error {
			sb.Node, sb.Machine = "", ""
			return nil
		})
		return err
	})
	if err == nil {
		m.lines.each(sb.ID, func(l *Line) { l.cut() }) // their clients reattach
		m.letGo(holdings(sb))
	}
	return err
}

// goOn resumes a sandbox that was moving. One that its limits no longer admit
// stays suspended like any other. Its lock must be held.
func (m *Manager) goOn(sb store.Sandbox) {
	_, err := m.resume(sb)
	if err == nil || fault.Is(err, apiv1.ErrNoCapacity) || fault.Is(err, apiv1.ErrDiskFull) { // tidy tries again
		return
	}
	reason := "it did not go on after a move: " + fault.Report(m.log, err).Message
	m.logFailure("ending a move", sb.ID, m.db.Write(store.Within(sb.AccountID), func(tx *store.Tx) error {
		_, err := store.Sandboxes.Update(tx, sb.ID, func(sb *store.Sandbox) error {
			if sb.Moving {
				m.endMove(sb, reason)
			}
			return nil
		})
		return err
	}))
	m.lapses.ring()
}

func (m *Manager) endMove(sb *store.Sandbox, reason string) {
	sb.Moving, sb.StartedAt, sb.ExpiresAt, sb.StatusReason = false, 0, 0, reason
	sb.ResumableUntil = m.now().Deadline(sb.Settings.V.RetentionSeconds)
}
