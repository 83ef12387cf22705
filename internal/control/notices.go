package control

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/store"
)

// A change that nodes must act on leaves each a notice, in the same transaction.
// A node reads its notices when it is nudged, or else as it renews its lease.

const (
	maxNodes = 100_000
	// heedTimeout outlasts the default lease, by when a node has answered or is lost.
	heedTimeout = time.Minute
)

// enforce makes a change to a group or key, which returns its id and the
// sandboxes that it concerns. They obey it by the time that enforce returns nil.
func (m *Manager) enforce(c Caller, change func(*store.Tx) (subject string, concerned store.Where, _ error)) error {
	var subject string
	var nodes []string
	err := m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) (err error) {
		var concerned store.Where
		if subject, concerned, err = change(tx); err != nil || m.cluster == nil {
			return err
		}
		nodes, err = store.Sandboxes.NodesOf(tx, concerned, maxNodes)
		return errors.Join(err, m.post(tx, subject, nodes))
	})
	if err != nil {
		return err
	} else if m.cluster == nil {
		return m.heed(subject)
	}
	m.nudge(nodes)
	deadline := time.Now().Add(heedTimeout)
	return m.awaitOthers(func() (bool, error) {
		late, err := store.Notices.NodesOf(m.db, store.Is("subject", subject).OnLiveNodes(), 1)
		if len(late) > 0 && time.Now().After(deadline) {
			err = fault.New(apiv1.ErrNoCapacity, "the change is recorded, but the node %s has not enforced it yet; look at that node's log", NodeName(late[0]))
		}
		return len(late) == 0, err
	})
}

// tellOfCredit has the other nodes that charge an account look at its credit.
func (m *Manager) tellOfCredit(accountID string) {
	if m.cluster == nil {
		return
	}
	var nodes []string
	m.logFailure("telling of credit", accountID, m.db.Write(store.Within(accountID), func(tx *store.Tx) (err error) {
		nodes, err = store.Sandboxes.NodesOf(tx, store.Is("account_id", accountID).Metered(), maxNodes)
		nodes = slices.DeleteFunc(nodes, func(node string) bool { return node == m.self })
		return errors.Join(err, m.post(tx, accountID, nodes))
	}))
	m.nudge(nodes)
}

func (m *Manager) post(tx *store.Tx, subject string, nodes []string) (err error) {
	for _, node := range nodes {
		err = errors.Join(err, store.Notices.Insert(tx, &store.Notice{Row: m.newRow("ntc"), Node: node, Subject: subject}))
	}
	return err
}

func (m *Manager) nudge(nodes []string) {
	for _, node := range nodes {
		m.spawn(func() {
			ctx, cancel := context.WithTimeout(m.ctx, heedTimeout)
			defer cancel()
			_, _ = m.cluster.Peers.Send(ctx, node, Errand{Kind: errandHeed})
		})
	}
}

// Heed acts on this node's notices, and on whether the operator wants it drained.
func (m *Manager) Heed() error {
	notices, err := store.Notices.All(m.db, store.Where{}.On(m.self))
	var work errgroup.Group
	for _, n := range notices {
		work.Go(func() error {
			if err := m.heed(n.Subject); err != nil {
				return err
			}
			return m.db.Write(store.Within(m.self), func(tx *store.Tx) error { return store.Notices.Delete(tx, store.Is("id", n.ID)) })
		})
	}
	return errors.Join(err, m.readCordon(), work.Wait())
}

func (m *Manager) readCordon() error {
	defer m.locks.hold("the cordon")()
	self, err := store.Nodes.Get(m.db, m.self)
	if err == nil && m.cordoned.Swap(self.Cordoned) != self.Cordoned {
		m.litter.ring()
	}
	return err
}

func (m *Manager) heed(subject string) error {
	switch {
	case ids.Has("grp", subject):
		return m.rebindGroup(subject)
	case ids.Has("key", subject):
		m.rates.Delete(subject)
		m.lines.cutKey(subject)
	case ids.Has("acc", subject):
		m.credit.ring()
	case ids.Has("snp", subject):
		return m.dropCopy(subject)
	}
	return nil
}
