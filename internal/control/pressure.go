package control

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/node"
)

const (
	// hostInterval is how often the host's memory and disk are looked at.
	hostInterval = time.Second
	// leastIdleSeconds spares a sandbox between two commands when the host is short.
	leastIdleSeconds = 2
)

// watchHost suspends idle sandboxes while the host is short of memory or disk.
func (m *Manager) watchHost() {
	// Apart, since guests go on writing while a long suspension does.
	m.spawn(func() { m.every(hostInterval, func() { m.logFailure("guarding the disk", "", m.node.Guard()) }) })
	m.every(hostInterval, func() { m.relieve() })
}

func (m *Manager) every(interval time.Duration, task func()) {
	ticker := time.NewTicker(interval) // the host's own time, whatever the clock
	defer ticker.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
		task()
	}
}

// relieve suspends the longest idle sandboxes until the host is short of
// nothing, and returns what it is still short of.
func (m *Manager) relieve() node.Shortage {
	short := m.node.Shortage()
	if short.Err() == nil {
		return short
	}
	m.mu.Lock()
	idle := slices.SortedFunc(maps.Keys(m.runs), func(a, b string) int { return cmp.Compare(m.runs[a].lastActive, m.runs[b].lastActive) })
	m.mu.Unlock()
	for _, id := range idle {
		if m.ctx.Err() != nil || short.Err() == nil {
			break
		}
		if m.evictable(id) {
			m.evict(id, short)
			short = m.node.Shortage()
		}
	}
	return short
}

func (m *Manager) evictable(id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, now := m.runs[id], m.now()
	return r != nil && r.attached == 0 && r.lastActive.Plus(leastIdleSeconds) <= now && r.retryAt <= now
}

func (m *Manager) evict(id string, short node.Shortage) {
	defer m.locks.hold(id)()
	sb, err := m.current(id)
	if err != nil || sb.Status != apiv1.Running || !m.evictable(id) {
		return
	}
	// Ending processes frees memory but no disk, so only memory is worth losing them for.
	reason, u := "the host was short of disk", automatic
	if short.Memory {
		reason, u = "the host was short of memory", forced
	}
	if _, err := m.suspend(sb, suspension{reason: reason, urgency: u}); err != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		if r := m.runs[id]; r != nil {
			r.retryAt = m.now().Plus(retrySeconds)
		}
	}
}
