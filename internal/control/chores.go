package control

import (
	"maps"

	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// later leaves a chore to the next tidy, in place of any with the same key.
// Chores are kept in memory only: Open finds the same work by itself.
func (m *Manager) later(key any, chore func()) { m.chores.Store(key, chore) }

func (m *Manager) doChores() {
	for key := range maps.Collect(m.chores.Range) {
		if chore, ok := m.chores.LoadAndDelete(key); ok {
			chore.(func())()
		}
	}
}

// letGo releases what no record needs any more, and goes on trying if it fails.
func (m *Manager) letGo(h node.Holdings) {
	if err := m.release(h); err != nil {
		m.log.Error("release failed", "holdings", h, "error", err)
		m.later(h, func() { m.letGo(h) })
	}
}

// insist runs work that takes sb out of a state in which it must not stay. If
// that fails, it is tried again for as long as sb has the same status and
// machine. The sandbox's lock must be held.
func (m *Manager) insist(sb store.Sandbox, work func() (store.Sandbox, error)) (store.Sandbox, error) {
	// The node lets go of live machines too, so only the next server can tell what has failed.
	if err := m.stopping(); err != nil {
		return sb, err
	}
	result, err := work()
	if err != nil {
		m.later(sb.ID, func() {
			defer m.locks.hold(sb.ID)()
			now, err := store.Sandboxes.Get(m.db, sb.ID)
			if err == nil && now.Status == sb.Status && now.Machine == sb.Machine {
				_, err = m.insist(sb, work)
			}
			m.logFailure("finishing what had failed", sb.ID, err)
		})
	}
	return result, err
}
