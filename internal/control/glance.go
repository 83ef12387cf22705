package control

import (
	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/fault"
)

// Key returns the key that the caller holds, without its text.
func (c Caller) Key() apiv1.Key { return viewKey(c.key) }

// AccountName returns the name of the caller's account.
func (c Caller) AccountName() string { return c.account.Name }

// Glance returns the way into a running sandbox, for reading only. It is not
// activity, so a suspension may cut it off.
func (m *Manager) Glance(c Caller, id string) (*agent.Client, error) {
	if _, err := findSandbox(m.db, c, id); err != nil {
		return nil, err
	}
	defer m.locks.share(id)()
	sb, err := m.own(id)
	if err != nil {
		return nil, err
	} else if sb.Status != apiv1.Running {
		return nil, wrongState(sb)
	}
	return m.guest(sb)
}

// UseAwake is Use for reading, but leaves a suspended sandbox asleep.
func (m *Manager) UseAwake(c Caller, id string) (*Use, error) {
	if _, err := findSandbox(m.db, c, id); err != nil {
		return nil, err
	}
	return m.use(id, fault.New(apiv1.ErrInvalidState, "sandbox %s is suspended; resume it first", id))
}
