package control

import (
	"context"
	"errors"
	"time"

	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// replicaInterval is how often a replica looks for lost nodes, and for what the
// others have made due.
const replicaInterval = 500 * time.Millisecond

// absent is a replica's Node. It holds nothing, and needNode keeps all other calls from it.
type absent struct{ Node }

func (absent) Release(context.Context, node.Holdings) error { return nil }
func (absent) Shortage() node.Shortage                      { return node.Shortage{} }

func (m *Manager) isReplica() bool { return m.node == absent{} }

// needNode refuses work that came to a replica because no node could take it.
func (m *Manager) needNode() error {
	if m.isReplica() {
		return ErrNoNode
	}
	return nil
}

// openReplica starts the cluster's upkeep. Every replica does all of it, and
// each step is safe to do twice at once.
func (m *Manager) openReplica() error {
	m.node = absent{}
	if err := m.checkPlans(); err != nil {
		return err
	}
	every := func(interval time.Duration, work string, task func() error) {
		m.spawn(func() {
			m.every(interval, func() {
				if err := task(); m.ctx.Err() == nil && !errors.Is(err, store.ErrUnreachable) {
					m.logFailure(work, "", err)
				}
			})
		})
	}
	every(replicaInterval, "watching the leases", m.leaseWatch())
	every(replicaInterval, "settling a lost node", m.settleLosses)
	every(replicaInterval, "ending what has lapsed", func() error {
		_, err := m.endLapsed()
		return err
	})
	every(4*replicaInterval, "moving sandboxes", func() error {
		moving, err := store.Sandboxes.All(m.db, store.Where{}.Moving().On(""))
		for _, sb := range moving {
			m.findNodeFor(sb)
		}
		return err
	})
	every(m.cluster.CollectEvery, "collecting objects", m.collect)
	m.spawn(func() { m.repeat(m.litter, m.tidy) })
	return nil
}

// leaseWatch returns the task that declares nodes lost.
func (m *Manager) leaseWatch() func() error {
	var since, last time.Time // of the present stretch in which the database has answered
	return func() error {
		if time.Since(last) > 4*replicaInterval {
			since = time.Now()
		}
		asked := time.Now()
		lost, err := store.DeclareLost(m.db, since)
		if err == nil {
			last = asked
		}
		for _, id := range lost {
			m.log.Warn("node lost", "node", id)
		}
		return err
	}
}
