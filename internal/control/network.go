package control

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// rules returns all that the gateway enforces for a sandbox.
func (m *Manager) rules(q store.Querier, sb store.Sandbox) (egress.Rules, error) {
	group, err := store.Groups.Get(q, sb.GroupID)
	if err != nil {
		return egress.Rules{}, err
	}
	id := sb.ID
	rules := egress.Rules{Policies: policies(sb.Settings.V), Record: func(e apiv1.Egress) { m.logEgress(id, e) }}
	if ceiling := group.NetworkCeiling.V; ceiling != nil {
		rules.Policies = append(rules.Policies, *ceiling)
	}
	if rules.OpenCIDRs, err = parseCIDRs(group.OpenCIDRs.V); err != nil {
		return egress.Rules{}, err
	}
	secrets, err := secretsNamed(q, sb.GroupID, sb.Secrets.V)
	if err != nil {
		return egress.Rules{}, err
	}
	for _, s := range secrets {
		value, err := m.vault.open(s.Value)
		if err != nil {
			return egress.Rules{}, err
		}
		rules.Secrets = append(rules.Secrets, egress.Secret{Host: s.Host, Header: s.Header, Username: s.Username, Value: string(value)})
	}
	own, err := m.openHeaders(sb)
	rules.Secrets = append(rules.Secrets, own...)
	return rules, err
}

func parseCIDRs(cidrs []string) ([]netip.Prefix, error) {
	prefixes := make([]netip.Prefix, len(cidrs))
	for i, cidr := range cidrs {
		p, err := netip.ParsePrefix(cidr)
		if err != nil || p != p.Masked() {
			return nil, fault.Invalid("%.100q is not a range; write it like 10.1.0.0/16, with no bits set after the prefix", cidr)
		}
		prefixes[i] = p
	}
	return prefixes, nil
}

// rebind enforces a sandbox's present rules, if it runs. Its lock must be held.
// If they cannot be enforced, the sandbox is stopped rather than left on the old ones.
func (m *Manager) rebind(sb store.Sandbox) error {
	if sb.Status != apiv1.Running {
		return nil
	}
	rules, err := m.rules(m.db, sb)
	if err == nil {
		err = m.node.Bind(sb.Machine, rules)
	}
	if err != nil {
		_, stopErr := m.suspend(sb, suspension{reason: "its network policy could not be enforced", urgency: forced})
		return errors.Join(m.nodeFault("enforcing the network policy", sb.ID, err), stopErr)
	}
	return nil
}

// rebindGroup enforces a committed change of a group or its secrets. A start
// reads its rules in the transaction that makes it active, so it either has
// the change or is found here.
func (m *Manager) rebindGroup(id string) error {
	g, err := store.Groups.Get(m.db, id)
	if errors.Is(err, store.ErrNotFound) { // deleted, so it was empty
		return nil
	}
	active, listErr := store.Sandboxes.All(m.db, members(g).Active().On(m.self))
	if err := errors.Join(err, listErr); err != nil {
		return err
	}
	var work errgroup.Group
	for _, sb := range active {
		work.Go(func() error {
			defer m.locks.hold(sb.ID)()
			sb, err := m.current(sb.ID)
			if err != nil {
				return unlessMoved(err)
			}
			return m.rebind(sb)
		})
	}
	return work.Wait()
}

// describePolicy is a policy in a few words.
func describePolicy(p apiv1.NetworkPolicy) string {
	var parts []string
	for _, r := range p.Rules {
		parts = append(parts, r.Host+r.CIDR)
	}
	for _, cidr := range p.DenyCIDRs {
		parts = append(parts, "not "+cidr)
	}
	const shown = 10
	if len(parts) > shown {
		parts = append(slices.Clip(parts[:shown]), "…")
	}
	if len(parts) == 0 {
		return p.Type
	}
	return p.Type + " (" + strings.Join(parts, ", ") + ")"
}
