package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// NodeName returns the name that a node's id starts with.
func NodeName(id string) string { return id[:max(strings.LastIndexByte(id, '_'), 0)] }

// ListNodes returns the cluster's nodes to the admin. A single host has none.
func (m *Manager) ListNodes(c Caller, p apiv1.Page) (apiv1.List[apiv1.Node], error) {
	if err := c.mayAdminister(); err != nil {
		return apiv1.List[apiv1.Node]{}, err
	}
	return page(m.db, store.Nodes, store.Where{}, p, viewNode)
}

// findNode finds a node by id, or the newest of a name.
func (m *Manager) findNode(c Caller, ref string) (store.Node, error) {
	if err := c.mayAdminister(); err != nil {
		return store.Node{}, err
	}
	nodes, err := store.Nodes.All(m.db, store.Where{})
	if nodes = slices.DeleteFunc(nodes, func(n store.Node) bool { return n.ID != ref && NodeName(n.ID) != ref }); len(nodes) == 0 {
		return store.Node{}, found(cmp.Or(err, store.ErrNotFound), "node", ref)
	}
	return slices.MaxFunc(nodes, func(a, b store.Node) int { return cmp.Compare(a.Seq, b.Seq) }), nil
}

// DrainNode closes a node to new sandboxes, and returns once it has moved its own away.
func (m *Manager) DrainNode(ctx context.Context, c Caller, ref string) (apiv1.Node, error) {
	return m.cordon(ctx, c, ref, true, errandDrain)
}

// UndrainNode opens a drained node again.
func (m *Manager) UndrainNode(ctx context.Context, c Caller, ref string) (apiv1.Node, error) {
	return m.cordon(ctx, c, ref, false, errandHeed)
}

func (m *Manager) cordon(ctx context.Context, c Caller, ref string, cordoned bool, errand string) (apiv1.Node, error) {
	n, err := m.findNode(c, ref)
	if err == nil {
		err = m.db.Write(store.Within(n.ID), func(tx *store.Tx) error {
			_, err := store.Nodes.Update(tx, n.ID, func(n *store.Node) error {
				n.Cordoned = cordoned
				return nil
			})
			return err
		})
	}
	if err == nil && !n.Lost {
		_, err = m.cluster.Peers.Send(ctx, n.ID, Errand{Kind: errand})
	}
	if err == nil {
		n, err = store.Nodes.Get(m.db, n.ID)
	}
	return viewNode(n), err
}

// DeleteNode forgets a lost node, and gives up the files that only it has.
func (m *Manager) DeleteNode(c Caller, ref string) (apiv1.Deleted, error) {
	n, err := m.findNode(c, ref)
	if err != nil {
		return apiv1.Deleted{}, err
	}
	if err := m.settleLosses(); err != nil {
		return apiv1.Deleted{}, err
	}
	defer m.litter.ring()
	return apiv1.Deleted{Object: "node", ID: n.ID, Deleted: true}, m.db.Write(store.Scope{}, func(tx *store.Tx) error {
		own := store.Where{}.On(n.ID)
		lost, err := store.HoldLost(tx, n.ID)
		left, listErr := store.Sandboxes.All(tx, own)
		if err := errors.Join(err, listErr); err != nil {
			return err
		} else if !lost || slices.ContainsFunc(left, func(sb store.Sandbox) bool { return !ended(sb) }) {
			return fault.New(apiv1.ErrConflict, "the node %s is not lost; drain it, stop it, and wait for its lease to run out", NodeName(n.ID))
		}
		for _, sb := range left {
			_, updateErr := store.Sandboxes.Update(tx, sb.ID, func(sb *store.Sandbox) error {
				sb.Node, sb.Stranded, sb.StatusReason = "", false, "its node, "+NodeName(n.ID)+", was lost and has been removed"
				return nil
			})
			err = errors.Join(err, updateErr)
		}
		return errors.Join(err, store.Copies.Delete(tx, own), store.Notices.Delete(tx, own), store.Nodes.Delete(tx, store.Is("id", n.ID)))
	})
}

// CountNodes counts the nodes by status.
func (m *Manager) CountNodes() (map[string]int64, error) {
	counts := map[string]int64{apiv1.NodeReady: 0, apiv1.NodeDraining: 0, apiv1.NodeLost: 0}
	nodes, err := store.Nodes.All(m.db, store.Where{})
	for _, n := range nodes {
		counts[viewNode(n).Status]++
	}
	return counts, err
}

func viewNode(n store.Node) apiv1.Node {
	status := apiv1.NodeReady
	if n.Lost {
		status = apiv1.NodeLost
	} else if n.Cordoned || n.Draining {
		status = apiv1.NodeDraining
	}
	return apiv1.Node{
		Object: "node", ID: n.ID, Name: NodeName(n.ID), Address: n.Address, Status: status, Open: n.Open, Running: n.Running,
		FreeMemoryBytes: n.FreeMemory, FreeDiskBytes: n.FreeDisk, SeenAt: n.RenewedAt.Time(), CreatedAt: n.CreatedAt.Time(),
	}
}
