package e2b

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

// hidden stands for an injected header's value in a reply.
const hidden = "<hidden>"

// egress is what a sandbox may reach, and what is added to its requests.
type egress struct {
	AllowOut []string          `json:"allowOut,omitempty"`
	DenyOut  []string          `json:"denyOut,omitempty"`
	Rules    map[string][]rule `json:"rules,omitempty"`

	DNSServers  []string       `json:"dnsServers,omitempty"`
	EgressProxy map[string]any `json:"egressProxy,omitempty"`
}

type rule struct {
	Transform transform `json:"transform"`
}

type transform struct {
	Headers map[string]string `json:"headers"`
}

// network adds how the sandbox's ports are reached.
type network struct {
	egress
	AllowPublicTraffic *bool   `json:"allowPublicTraffic"`
	MaskRequestHost    *string `json:"maskRequestHost,omitzero"`
	HTTPSPorts         *[]int  `json:"httpsPorts,omitzero"`
}

// translate returns no policy unless the request names what is allowed. Ranges
// that it only denies are shut on top of what the sandbox gets otherwise.
func (e egress) translate(internet *bool, have entries) (p *apiv1.NetworkPolicy, x control.Extras, err error) {
	switch {
	case len(e.DNSServers) > 0:
		return nil, x, fault.Invalid("Amberbox does not support dnsServers: its gateway answers every lookup; to reach a server's address, put it in allowOut")
	case e.EgressProxy != nil:
		return nil, x, fault.Invalid("Amberbox does not support egressProxy for one sandbox; the operator can set --egress-proxy for all")
	case len(e.AllowOut) > maxRanges || len(e.DenyOut) > maxRanges:
		return nil, x, fault.Invalid("allowOut and denyOut can have %d entries each at most; use wildcards or wider ranges", maxRanges)
	}
	if x.Headers, err = e.headers(); err != nil {
		return nil, x, err
	}
	allowed, names := parseRanges(e.AllowOut)
	denied, others := parseRanges(e.DenyOut)
	switch closed := isFalse(internet) || slices.Contains(denied, everywhere); {
	case len(others) > 0:
		return nil, x, fault.Invalid("denyOut takes addresses and ranges, not %.100q; to allow only some names, use allowOut", others[0])
	case slices.Contains(allowed, everywhere) && have[entryOf(everywhere.String())] == nil:
		p = &apiv1.NetworkPolicy{Type: apiv1.AllowAll}
	case closed, e.AllowOut != nil && (len(e.AllowOut) == 0 || len(e.DenyOut) == 0):
		p = allowOnly(allowed, names, have)
		if p.Type == apiv1.AllowList && slices.Contains(denied, everywhere) { // as viewNetwork shows a bound
			x.DenyCIDRs, err = subtract(slices.DeleteFunc(denied, func(r netip.Prefix) bool { return r == everywhere }), nil)
		}
	case len(names) > 0:
		return nil, x, fault.Invalid("a name in allowOut cannot be an exception to a range in denyOut; deny %s, or allow addresses", everywhere)
	default:
		if internet != nil {
			p = &apiv1.NetworkPolicy{Type: apiv1.AllowAll}
		}
		x.DenyCIDRs, err = subtract(denied, allowed)
	}
	return p, x, err
}

// entries has the rules that each entry of allowOut stands for. They can be
// narrower than it says, since it has no ports and no protocol.
type entries map[string][]apiv1.Rule

func entryOf(hostOrCIDR string) string { return strings.TrimSuffix(hostOrCIDR, "/32") }

// shownPolicy returns the first of a sandbox's policies that closes the network, if any does.
func shownPolicy(s apiv1.Settings) apiv1.NetworkPolicy {
	if i := slices.IndexFunc(s.NetworkBounds, closes); i >= 0 && !closes(s.NetworkPolicy) {
		return s.NetworkBounds[i]
	}
	return s.NetworkPolicy
}

func closes(p apiv1.NetworkPolicy) bool { return p.Type != apiv1.AllowAll }

func entriesOf(s apiv1.Settings) entries {
	all := entries{}
	for _, r := range shownPolicy(s).Rules {
		entry := entryOf(r.Host + r.CIDR)
		all[entry] = append(all[entry], r)
	}
	return all
}

// allowOnly keeps the rules of each entry that the sandbox has already.
func allowOnly(ranges []netip.Prefix, names []string, have entries) *apiv1.NetworkPolicy {
	if len(ranges)+len(names) == 0 {
		return &apiv1.NetworkPolicy{Type: apiv1.DenyAll}
	}
	p, seen := &apiv1.NetworkPolicy{Type: apiv1.AllowList}, map[string]bool{}
	allow := func(entry string, rules ...apiv1.Rule) {
		if have[entry] != nil {
			rules = have[entry]
		}
		if !seen[entry] {
			p.Rules, seen[entry] = append(p.Rules, rules...), true
		}
	}
	for _, name := range names {
		allow(name, apiv1.Rule{Host: name}, apiv1.Rule{Host: name, Protocol: apiv1.ProtocolHTTP})
	}
	for _, r := range ranges {
		allow(entryOf(r.String()), apiv1.Rule{CIDR: r.String()})
	}
	return p
}

// headers keeps to one order, so that a request that is repeated stays the same.
func (e egress) headers() (all []control.Header, _ error) {
	for _, host := range slices.Sorted(maps.Keys(e.Rules)) {
		for _, r := range e.Rules[host] {
			for _, name := range slices.Sorted(maps.Keys(r.Transform.Headers)) {
				value := r.Transform.Headers[name]
				if value == hidden {
					return nil, fault.Invalid("the header %.100q has the value %s, as in a reply; give the real one", name, hidden)
				} else if strings.Contains(value, "${e2b.") {
					return nil, fault.Invalid(noSecrets)
				}
				all = append(all, control.Header{Host: host, Name: name, Value: value})
			}
		}
	}
	return all, nil
}

func (n network) translate(internet *bool) (*apiv1.NetworkPolicy, control.Extras, error) {
	p, x, err := n.egress.translate(internet, nil)
	x.PortHost, x.TLSPorts = n.MaskRequestHost, n.HTTPSPorts
	if n.AllowPublicTraffic != nil {
		x.PrivatePorts = new(!*n.AllowPublicTraffic)
	}
	return p, x, err
}

// updateNetwork replaces the headers, and as much of the policy as the request names.
func (d *door) updateNetwork(c call) error {
	var req struct {
		egress
		Internet *bool `json:"allow_internet_access"`
	}
	if err := c.read(&req); err != nil {
		return err
	}
	return confirm(c.w, d.m.SetEgress(c.caller, c.id, func(now apiv1.Settings) (control.Egress, error) {
		have := entriesOf(now)
		p, x, err := req.translate(req.Internet, have)
		return control.Egress{
			Policy: p, DenyCIDRs: x.DenyCIDRs, Headers: x.Headers, ReplaceDenied: req.DenyOut != nil,
			Clear:      p == nil && req.DenyOut == nil && req.Rules == nil,
			KeepBounds: slices.ContainsFunc(req.AllowOut, func(entry string) bool { return have[entry] != nil }),
		}, err
	}))
}

func viewNetwork(sb control.Details) network {
	n := network{AllowPublicTraffic: new(!sb.Ingress.Private)}
	if sb.Ingress.Host != "" {
		n.MaskRequestHost = &sb.Ingress.Host
	}
	if len(sb.Ingress.TLSPorts) > 0 {
		n.HTTPSPorts = &sb.Ingress.TLSPorts
	}
	shown := shownPolicy(sb.Settings)
	if closes(shown) {
		n.DenyOut = []string{everywhere.String()}
	}
	for _, p := range append([]apiv1.NetworkPolicy{sb.NetworkPolicy}, sb.NetworkBounds...) {
		for _, cidr := range p.DenyCIDRs {
			if n.DenyOut = append(n.DenyOut, entryOf(cidr)); cidr == everywhere.String() {
				shown.Rules = nil // They would read as exceptions to it.
			}
		}
	}
	for _, r := range shown.Rules {
		n.AllowOut = append(n.AllowOut, entryOf(r.Host+r.CIDR))
	}
	n.AllowOut, n.Rules = slices.Compact(n.AllowOut), map[string][]rule{}
	for host, names := range sb.Headers {
		headers := map[string]string{}
		for _, name := range names {
			headers[name] = hidden
		}
		n.Rules[host] = []rule{{transform{headers}}}
	}
	return n
}
