package policy

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/apiv1"
)

// The universe is small enough to try all of its traffic against each policy.
var (
	names    = []string{"a.test", "xa.test", "x.a.test", "y.x.a.test", "b.test", "a.test.b.test"}
	patterns = append([]string{"*.a.test", "*.x.a.test", "*.b.test"}, names...)
	ranges   = []string{"0.0.0.0/0", "203.0.113.0/24", "203.0.113.0/25", "203.0.113.1/32", "10.0.0.0/8"}
	addrs    = []string{"203.0.113.1", "203.0.113.2", "203.0.113.200", "198.51.100.1", "10.0.0.1"}
	opened   = []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("198.51.100.0/24")}
	ports    = []int{22, PortHTTP, PortHTTPS}
)

var anyRule = rapid.Custom(func(t *rapid.T) apiv1.Rule {
	if rapid.Bool().Draw(t, "byHost") {
		return apiv1.Rule{Host: rapid.SampledFrom(patterns).Draw(t, "host"), Protocol: rapid.SampledFrom([]string{"", "http"}).Draw(t, "protocol")}
	}
	some := rapid.SliceOfN(rapid.SampledFrom(ports), 0, 2).Draw(t, "ports")
	return apiv1.Rule{CIDR: rapid.SampledFrom(ranges).Draw(t, "cidr"), Ports: append([]int(nil), some...)}
})

var anyPolicy = rapid.Custom(func(t *rapid.T) apiv1.NetworkPolicy {
	p := apiv1.NetworkPolicy{Type: rapid.SampledFrom([]string{apiv1.AllowList, apiv1.AllowList, apiv1.AllowAll, apiv1.DenyAll}).Draw(t, "type")}
	switch p.Type {
	case apiv1.AllowList:
		p.Rules = rapid.SliceOfN(anyRule, 0, 5).Draw(t, "rules")
	case apiv1.AllowAll:
		p.DenyCIDRs = rapid.SliceOfN(rapid.SampledFrom(ranges), 0, 2).Draw(t, "deny")
	}
	return p
})

// An attempt is a lookup if it has no dst, and goes by address if it has no name.
type attempt struct {
	name string
	dst  netip.AddrPort
}

func attempts() (all []attempt) {
	for _, name := range names {
		all = append(all, attempt{name: name})
	}
	for _, addr := range addrs {
		for _, port := range ports {
			dst := netip.AddrPortFrom(netip.MustParseAddr(addr), uint16(port))
			all = append(all, attempt{dst: dst})
			for _, name := range names {
				all = append(all, attempt{name, dst})
			}
		}
	}
	return all
}

func (a attempt) passes(m *Matcher) bool {
	switch {
	case !a.dst.IsValid():
		return m.Lookup(a.name) == nil
	case a.name == "":
		return m.Address(a.dst) == nil
	}
	return m.HostAt(a.name, a.dst) == nil
}

// expected is the contract, written out plainly.
func (a attempt) expected(p apiv1.NetworkPolicy) bool {
	holds := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(a.dst.Addr()) }
	named := func(r apiv1.Rule) bool {
		return a.name != "" && (r.Host == a.name || strings.HasPrefix(r.Host, "*") && strings.HasSuffix(a.name, r.Host[1:]))
	}
	resolves := p.Type == apiv1.AllowAll || slices.ContainsFunc(p.Rules, named)
	switch {
	case !a.dst.IsValid():
		return resolves
	case a.name != "" && !resolves, holds("10.0.0.0/8"):
		return false
	case p.Type == apiv1.AllowAll:
		return !slices.ContainsFunc(p.DenyCIDRs, holds)
	}
	port := int(a.dst.Port())
	return slices.ContainsFunc(p.Rules, func(r apiv1.Rule) bool {
		if r.CIDR != "" {
			return holds(r.CIDR) && (r.Ports == nil || slices.Contains(r.Ports, port))
		}
		return named(r) && port == map[string]int{"": 443, "http": 80}[r.Protocol]
	})
}

func TestMatcherAllowsWhatEveryPolicyAllows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policies := rapid.SliceOfN(anyPolicy, 1, 3).Draw(t, "policies")
		m, err := Compile(policies, opened)
		require.NoError(t, err)
		for _, a := range attempts() {
			want := !slices.ContainsFunc(policies, func(p apiv1.NetworkPolicy) bool { return !a.expected(p) })
			require.Equal(t, want, a.passes(m), "%v", a)
			if want && a.dst.IsValid() {
				require.NotEqual(t, m.Address(a.dst) == nil, m.NeedsName(a.dst), "the gateway has one way to pass %v", a)
			}
		}
	})
}

func TestWidensMissesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from, to := anyPolicy.Draw(t, "from"), anyPolicy.Draw(t, "to")
		require.False(t, Widens(from, from))
		if slices.ContainsFunc(attempts(), func(a attempt) bool { return a.expected(to) && !a.expected(from) }) {
			require.True(t, Widens(from, to))
		}
	})
}
