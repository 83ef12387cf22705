package policy

import (
	"net/netip"

	"github.com/amberbox/amberbox/apiv1"
)

// A Refusal is a verdict against some traffic. Its text is the reason that the
// sandbox's owner reads.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// A Matcher judges traffic by several policies, all of which must allow it.
// Each method returns nil or a Refusal, and takes names as Name returns them.
// It is safe for concurrent use.
//
// A lookup is traffic too. So a host rule is of use only if every other policy
// lets the name resolve: under a ceiling of only CIDR rules it opens nothing.
type Matcher struct {
	layers []*layer
	opened []netip.Prefix
}

// Closed returns a Matcher that refuses everything.
func Closed() *Matcher {
	return &Matcher{layers: []*layer{{kind: apiv1.DenyAll}}}
}

// Compile returns the Matcher for a sandbox's policy, which comes first, and
// those of its group. The opened ranges are exempt from being always shut, but
// not from the policies. With no policy, everything is refused.
func Compile(policies []apiv1.NetworkPolicy, opened []netip.Prefix) (*Matcher, error) {
	if len(policies) == 0 {
		return Closed(), nil
	}
	m := &Matcher{opened: opened}
	for _, p := range policies {
		l, err := newLayer(p)
		if err != nil {
			return nil, err
		}
		m.layers = append(m.layers, l)
	}
	return m, nil
}

// Lookup judges sending name to a resolver.
func (m *Matcher) Lookup(name string) error {
	return m.every("this host", func(l *layer) bool { return l.resolves(name) })
}

// LookupAny judges asking a resolver for records other than addresses.
func (m *Matcher) LookupAny() error {
	return m.every("this record type", func(l *layer) bool { return l.kind == apiv1.AllowAll })
}

// Address judges any TCP or UDP to dst.
func (m *Matcher) Address(dst netip.AddrPort) error {
	if err := Special(dst.Addr(), m.opened); err != nil {
		return err
	}
	return m.every("this address and port", func(l *layer) bool { return l.passes(dst) })
}

// NeedsName reports whether the verdict on a TCP connection to dst rests on the
// host that it names, so that Host and HostAt judge it in place of Address.
func (m *Matcher) NeedsName(dst netip.AddrPort) bool {
	hasHosts := false
	for _, l := range m.layers {
		if l.kind == apiv1.DenyAll {
			return false
		}
		hasHosts = hasHosts || l.ports[dst.Port()]
	}
	return hasHosts && m.Address(dst) != nil
}

// Host judges HTTPS on PortHTTPS, or HTTP on PortHTTP, to a name that is not
// resolved yet. If it passes, the name may be resolved, and HostAt decides.
func (m *Matcher) Host(name string, port uint16) error {
	if err := m.Lookup(name); err != nil {
		return err
	}
	return m.every(hostOn(port), func(l *layer) bool { return l.mayPass(name, port) })
}

// HostAt is Host for one of the addresses that the gateway resolved name to.
func (m *Matcher) HostAt(name string, dst netip.AddrPort) error {
	if err := m.Host(name, dst.Port()); err != nil {
		return err
	}
	if err := Special(dst.Addr(), m.opened); err != nil {
		return err
	}
	return m.every(hostOn(dst.Port()), func(l *layer) bool { return l.hasHost(name, dst.Port()) || l.passes(dst) })
}

func hostOn(port uint16) string {
	if port == PortHTTP {
		return "plain HTTP to this host"
	}
	return "HTTPS to this host"
}

// every refuses what, in the name of the first layer that does not allow it.
func (m *Matcher) every(what string, allows func(*layer) bool) error {
	for i, l := range m.layers {
		if allows(l) {
			continue
		}
		whose := "the network policy"
		if i > 0 {
			whose = "the group's network policy"
		}
		switch l.kind {
		case apiv1.AllowList:
			return Refusal(whose + " has no rule for " + what)
		case apiv1.AllowAll:
			return Refusal(whose + " has this address in deny_cidrs")
		default:
			return Refusal(whose + " is deny_all")
		}
	}
	return nil
}
