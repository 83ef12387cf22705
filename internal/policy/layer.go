package policy

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
)

// The ports that host rules open.
const (
	PortHTTP  = 80
	PortHTTPS = 443
)

// A layer is one policy, ready for matching.
type layer struct {
	kind   string
	hosts  map[hostRule]bool
	ports  map[uint16]bool // those that hosts has rules for
	ranges []rangeRule
	denied []netip.Prefix
}

type hostRule struct {
	pattern string
	port    uint16
}

type rangeRule struct {
	prefix netip.Prefix
	ports  []int // sorted; nil for all
}

func newLayer(p apiv1.NetworkPolicy) (*layer, error) {
	p, err := Normalize(p)
	if err != nil {
		return nil, err
	}
	l := &layer{kind: p.Type, hosts: map[hostRule]bool{}, ports: map[uint16]bool{}}
	for _, r := range p.Rules {
		if r.CIDR != "" {
			l.ranges = append(l.ranges, rangeRule{netip.MustParsePrefix(r.CIDR), r.Ports})
			continue
		}
		port := uint16(PortHTTPS)
		if r.Protocol == apiv1.ProtocolHTTP {
			port = PortHTTP
		}
		l.hosts[hostRule{r.Host, port}], l.ports[port] = true, true
	}
	for _, cidr := range p.DenyCIDRs {
		l.denied = append(l.denied, netip.MustParsePrefix(cidr))
	}
	return l, nil
}

// hasHost reports whether a host rule covers name, which may itself be a wildcard.
func (l *layer) hasHost(name string, port uint16) bool {
	if l.hosts[hostRule{name, port}] {
		return true
	}
	for {
		var more bool
		if _, name, more = strings.Cut(name, "."); !more {
			return false
		}
		if l.hosts[hostRule{wildcard + name, port}] {
			return true
		}
	}
}

func (l *layer) resolves(name string) bool {
	return l.kind == apiv1.AllowAll || l.hasHost(name, PortHTTPS) || l.hasHost(name, PortHTTP)
}

// passes reports whether the layer allows dst whatever is sent to it.
func (l *layer) passes(dst netip.AddrPort) bool {
	if l.kind == apiv1.AllowAll {
		return !anyContains(l.denied, dst.Addr())
	}
	return slices.ContainsFunc(l.ranges, func(r rangeRule) bool {
		return r.prefix.Contains(dst.Addr()) && r.hasPort(int(dst.Port()))
	})
}

// mayPass reports whether the layer allows name on port at some address.
func (l *layer) mayPass(name string, port uint16) bool {
	return l.kind == apiv1.AllowAll || l.hasHost(name, port) ||
		slices.ContainsFunc(l.ranges, func(r rangeRule) bool { return r.hasPort(int(port)) })
}

func (r rangeRule) hasPort(port int) bool {
	_, found := slices.BinarySearch(r.ports, port)
	return found || r.ports == nil
}
