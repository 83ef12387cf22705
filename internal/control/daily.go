package control

import "github.com/amberbox/amberbox/internal/store"

// DailyUsage sums the caller's usage by day, from a first day up to now.
func (m *Manager) DailyUsage(c Caller, from string) ([]store.DayUsage, error) {
	if _, _, err := m.settled(c.account.ID, store.Where{}); err != nil {
		return nil, err
	}
	return store.UsageByDay(m.db, c.scope().Between("day", from, ""))
}
