// Package cluster joins replicas and nodes: it keeps a node's lease, knows which
// nodes there are, places work on them, and relays requests over mutual TLS.
// PostgreSQL alone says who is a member.
package cluster

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/store"
)

const (
	// ListLife is how long the list of nodes is used before it is read again.
	ListLife = time.Second
	// choices is how many nodes a placement compares. Replicas that each took the
	// best of all would pile onto it until its next report.
	choices = 8
	// nearBonus is how much more load a node may have if it needs no download.
	nearBonus = 1.0
)

// Directory is the list of nodes, as it was a moment ago.
type Directory struct {
	db   *store.Store
	self string // is never placed on

	reading sync.Mutex

	mu      sync.Mutex
	readAt  time.Time
	members map[string]*member
	open    []*member
	// ended, if set, is called when any node's session has.
	ended func()
}

// A member is a node that is not lost.
type member struct {
	store.Node
	features []string // sorted
	placed   int64    // memory promised by this process since the node's report
	// ctx ends with the node's session, and so does all that waits for the node.
	ctx context.Context
	end context.CancelFunc
}

// NewDirectory returns the directory of a replica, or of the node self.
func NewDirectory(db *store.Store, self string) *Directory { return &Directory{db: db, self: self} }

// refresh reads the list, unless that was begun after a time.
func (d *Directory) refresh(since time.Time) error {
	fresh := func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.readAt.After(since)
	}
	if fresh() {
		return nil
	}
	d.reading.Lock()
	defer d.reading.Unlock()
	if fresh() {
		return nil
	}
	began := time.Now()
	nodes, err := store.Nodes.All(d.db, store.Is("lost", false))
	if err == nil {
		d.replace(nodes, began)
	}
	return err
}

func (d *Directory) replace(nodes []store.Node, at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	old := d.members
	d.readAt, d.members, d.open = at, make(map[string]*member, len(nodes)), nil
	for _, n := range nodes {
		m := old[n.ID]
		if m != nil && m.Session == n.Session {
			delete(old, n.ID)
		} else {
			m = &member{features: slices.Sorted(strings.FieldsSeq(n.CPUFeatures))}
			m.ctx, m.end = context.WithCancel(context.Background())
		}
		if m.RenewedAt != n.RenewedAt {
			m.placed = 0
		}
		if m.Node, d.members[n.ID] = n, m; n.Open && !n.Cordoned && n.ID != d.self {
			d.open = append(d.open, m)
		}
	}
	for _, gone := range old {
		gone.end()
	}
	if len(old) > 0 && d.ended != nil {
		d.ended()
	}
}

// Watch keeps the list fresh until ctx ends, so that nobody waits for it.
func (d *Directory) Watch(ctx context.Context) {
	ticker := time.NewTicker(ListLife / 2)
	defer ticker.Stop()
	for {
		_ = d.refresh(time.Now().Add(-ListLife / 4)) // whoever needs it next gets the error
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// Fresh reports whether the database has answered a Watch of late.
func (d *Directory) Fresh() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Since(d.readAt) < 5*ListLife
}

// consult calls look on a recent list and, unless that is content, on a new one.
func (d *Directory) consult(look func() (content bool)) error {
	now := time.Now()
	for _, since := range []time.Time{now.Add(-ListLife), now} {
		if err := d.refresh(since); err != nil {
			return err
		}
		d.mu.Lock()
		content := look()
		d.mu.Unlock()
		if content {
			break
		}
	}
	return nil
}

// A destination is a node's present session.
type destination struct {
	id, address string
	ctx         context.Context
}

// find returns a node, or nil if it is lost.
func (d *Directory) find(id string) (to *destination, _ error) {
	err := d.consult(func() bool {
		if m := d.members[id]; m != nil {
			to = &destination{id: id, address: m.Address, ctx: m.ctx}
		}
		return to != nil
	})
	return to, err
}

// Place implements control.Peers.
func (d *Directory) Place(w control.Wish) (string, error) { return d.place(w, nil) }

func (d *Directory) place(w control.Wish, refused []string) (node string, _ error) {
	err := d.consult(func() bool {
		if best := d.choose(w, refused); best != nil {
			node, best.placed = best.ID, best.placed+w.MemoryBytes
		}
		return node != ""
	})
	if err == nil && node == "" {
		err = control.ErrNoNode
	}
	return node, err
}

// choose returns the least loaded of a few suitable nodes and of those that are
// near. Load is the memory that a node has promised, against what it has free.
func (d *Directory) choose(w control.Wish, refused []string) (best *member) {
	var least float64
	consider := func(m *member, bonus float64) (suits bool) {
		if m == nil || !m.Open || m.Cordoned || m.ID == d.self || slices.Contains(refused, m.ID) || !w.RunsOn(m.features) {
			return false
		}
		if load := float64(m.PromisedMemory+m.placed+w.MemoryBytes)/float64(max(m.FreeMemory, 1)) - bonus; best == nil || load < least {
			best, least = m, load
		}
		return true
	}
	for _, id := range w.Near {
		consider(d.members[id], nearBonus)
	}
	for i, found := 0, 0; i < len(d.open) && found < choices; i++ {
		j := i + rand.IntN(len(d.open)-i)
		if d.open[i], d.open[j] = d.open[j], d.open[i]; consider(d.open[i], 0) {
			found++
		}
	}
	return best
}
