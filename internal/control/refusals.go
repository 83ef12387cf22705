package control

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/store"
)

// Refusal is refused traffic of a sandbox, and the one rule that it needs.
type Refusal struct {
	// EventID is the first event that needs the rule.
	EventID string
	Rule    apiv1.Rule
	Count   int64
	LastAt  time.Time
	// Allowed is whether it would pass by now.
	Allowed bool
	// Obstacle says why the rule would not let it pass, if it would not.
	Obstacle string
}

// Refusals returns what a sandbox was refused, but for what no policy can open.
// The earliest comes first, so that a refusal keeps its place. It is not activity.
func (m *Manager) Refusals(c Caller, id string) ([]Refusal, error) {
	w, err := m.eventsOf(c, id)
	if err != nil {
		return nil, err
	}
	sb, err := store.Sandboxes.Get(m.db, id)
	if err != nil || ended(sb) {
		return nil, err
	}
	events, err := store.Events.All(m.db, w.Is("type", apiv1.EventEgressDenied))
	judge, judgeErr := m.judgeOf(m.db, sb)
	if err := cmp.Or(err, judgeErr); err != nil {
		return nil, err
	}
	slices.SortFunc(events, func(a, b store.Event) int {
		return cmp.Or(cmp.Compare(a.CreatedAt, b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	var refusals []Refusal
	places := map[string]int{}
	for _, e := range events {
		r, ok := judge.refusal(e)
		if !ok {
			continue
		}
		i, seen := places[fmt.Sprint(r.Rule)]
		if !seen {
			i, refusals = len(refusals), append(refusals, r)
			places[fmt.Sprint(r.Rule)] = i
		}
		refusals[i].Count += e.Count
		if last := e.LastAt.Time(); last.After(refusals[i].LastAt) {
			refusals[i].LastAt = last
		}
	}
	return refusals, nil
}

// AllowRefused adds the rule that an event's traffic needs to a sandbox's policy.
func (m *Manager) AllowRefused(c Caller, id, eventID string) error {
	return m.editRules(c, id, func(tx *store.Tx, sb store.Sandbox) ([]apiv1.Rule, error) {
		e, err := store.Events.Newest(tx, store.Is("id", eventID).Is("sandbox_id", id).Is("type", apiv1.EventEgressDenied))
		if err != nil {
			return nil, found(err, "refusal", eventID)
		}
		judge, err := m.judgeOf(tx, sb)
		if err != nil {
			return nil, err
		}
		r, ok := judge.refusal(e)
		if !ok || r.Obstacle != "" {
			return nil, fault.New(apiv1.ErrConflict, "no rule of the sandbox can allow this: %s", cmp.Or(r.Obstacle, e.Egress.V.Reason))
		}
		return append(slices.Clip(sb.Settings.V.NetworkPolicy.Rules), r.Rule), nil
	})
}

// RemoveRule takes a rule out of a sandbox's policy.
func (m *Manager) RemoveRule(c Caller, id string, rule apiv1.Rule) error {
	return m.editRules(c, id, func(_ *store.Tx, sb store.Sandbox) ([]apiv1.Rule, error) {
		rules := sb.Settings.V.NetworkPolicy.Rules
		i := slices.IndexFunc(rules, func(r apiv1.Rule) bool { return reflect.DeepEqual(r, rule) })
		if i < 0 {
			return nil, fault.NotFound("the sandbox's network policy has no such rule")
		}
		return slices.Concat(rules[:i], rules[i+1:]), nil
	})
}

// editRules changes the rules of an allow_list, which deny_all becomes. Unlike
// a new policy, it leaves the sandbox's network bounds in force.
func (m *Manager) editRules(c Caller, id string, change func(*store.Tx, store.Sandbox) ([]apiv1.Rule, error)) error {
	_, err := m.edit(c, id, func(tx *store.Tx, sb *store.Sandbox, _ apiv1.Plan) error {
		before := sb.Settings.V.NetworkPolicy
		rules, err := change(tx, *sb)
		if err != nil {
			return err
		} else if before.Type == apiv1.AllowAll {
			return fault.New(apiv1.ErrConflict, "the network policy is allow_all, which has no rules")
		}
		next, err := policy.Normalize(apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: rules})
		if err != nil {
			return err
		}
		sb.Settings.V.NetworkPolicy = next
		sb.Inherited.V = withoutGiven(sb.Inherited.V, apiv1.Restrictions{NetworkPolicy: &next})
		return m.logPolicy(tx, id, policy.Widens(before, next), before, next)
	})
	return err
}

// A judge knows what a sandbox may reach now, and the most that more rules could open.
type judge struct{ now, most *policy.Matcher }

func (m *Manager) judgeOf(q store.Querier, sb store.Sandbox) (j judge, _ error) {
	rules, err := m.rules(q, sb)
	if err != nil {
		return j, err
	}
	j.now, err = policy.Compile(rules.Policies, rules.OpenCIDRs)
	if own := &rules.Policies[0]; own.Type != apiv1.AllowAll {
		*own = apiv1.NetworkPolicy{Type: apiv1.AllowAll}
	}
	most, mostErr := policy.Compile(rules.Policies, rules.OpenCIDRs)
	j.most = most
	return j, errors.Join(err, mostErr)
}

// refusal judges an event's traffic again, unless no rule can name it.
func (j judge) refusal(e store.Event) (Refusal, bool) {
	rules := policy.Suggest([]apiv1.Egress{*e.Egress.V}).Rules
	if len(rules) == 0 {
		return Refusal{}, false
	}
	r := Refusal{EventID: e.ID, Rule: rules[0]}
	verdict := func(by *policy.Matcher) error {
		addr, addrErr := netip.ParseAddr(e.Egress.V.Address)
		port := uint16(policy.PortHTTPS)
		if r.Rule.Protocol == apiv1.ProtocolHTTP {
			port = policy.PortHTTP
		}
		switch {
		case r.Rule.Host == "":
			return by.Address(netip.AddrPortFrom(addr, uint16(r.Rule.Ports[0])))
		case addrErr == nil:
			return by.HostAt(r.Rule.Host, netip.AddrPortFrom(addr, port))
		}
		return by.Host(r.Rule.Host, port)
	}
	if err := verdict(j.most); err != nil {
		r.Obstacle = err.Error()
	}
	r.Allowed = verdict(j.now) == nil
	return r, true
}
