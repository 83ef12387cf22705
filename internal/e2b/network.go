package e2b

import (
	"cmp"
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
func (e egress) translate(internet *bool) (p *apiv1.NetworkPolicy, x control.Extras, err error) {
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
	case slices.Contains(allowed, everywhere):
		p = &apiv1.NetworkPolicy{Type: apiv1.AllowAll}
	case closed, len(e.AllowOut) > 0 && len(e.DenyOut) == 0:
		p = allowOnly(allowed, names)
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

func allowOnly(ranges []netip.Prefix, names []string) *apiv1.NetworkPolicy {
	if len(ranges)+len(names) == 0 {
		return &apiv1.NetworkPolicy{Type: apiv1.DenyAll}
	}
	p := &apiv1.NetworkPolicy{Type: apiv1.AllowList}
	for _, name := range names {
		p.Rules = append(p.Rules, apiv1.Rule{Host: name}, apiv1.Rule{Host: name, Protocol: apiv1.ProtocolHTTP})
	}
	for _, r := range ranges {
		p.Rules = append(p.Rules, apiv1.Rule{CIDR: r.String()})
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
	p, x, err := n.egress.translate(internet)
	x.PortHost, x.TLSPorts = n.MaskRequestHost, n.HTTPSPorts
	if n.AllowPublicTraffic != nil {
		x.PrivatePorts = new(!*n.AllowPublicTraffic)
	}
	return p, x, err
}

// updateNetwork replaces all of the egress: what is left out is cleared.
func (d *door) updateNetwork(c call) error {
	var req struct {
		egress
		Internet *bool `json:"allow_internet_access"`
	}
	if err := c.read(&req); err != nil {
		return err
	}
	p, x, err := req.translate(cmp.Or(req.Internet, new(true)))
	if err != nil {
		return err
	}
	p.DenyCIDRs = x.DenyCIDRs
	return confirm(c.w, d.m.SetEgress(c.caller, c.id, *p, x.Headers))
}

func viewNetwork(sb control.Details) network {
	n := network{AllowPublicTraffic: new(!sb.Ingress.Private)}
	if sb.Ingress.Host != "" {
		n.MaskRequestHost = &sb.Ingress.Host
	}
	if len(sb.Ingress.TLSPorts) > 0 {
		n.HTTPSPorts = &sb.Ingress.TLSPorts
	}
	for _, cidr := range sb.NetworkPolicy.DenyCIDRs {
		n.DenyOut = append(n.DenyOut, strings.TrimSuffix(cidr, "/32"))
	}
	if sb.NetworkPolicy.Type != apiv1.AllowAll {
		n.DenyOut = []string{everywhere.String()}
	}
	for _, r := range sb.NetworkPolicy.Rules {
		n.AllowOut = append(n.AllowOut, r.Host+strings.TrimSuffix(r.CIDR, "/32"))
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
