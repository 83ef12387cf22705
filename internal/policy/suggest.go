package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
)

// Suggest returns the allow_list that some traffic needs, whether it was
// allowed or refused: a host rule where a name was read, and else a rule for
// the address and port. A name that was only looked up gets an HTTPS rule.
// What no policy can open is left out, and so is what exceeds a policy's size.
func Suggest(traffic []apiv1.Egress) apiv1.NetworkPolicy {
	var (
		rules    []apiv1.Rule
		lookedUp = map[string]bool{}
		settled  = map[string]bool{} // names whose lookup needs no rule of its own
		ports    = map[netip.Addr][]int{}
	)
	for _, e := range traffic {
		host, hostErr := Host(e.Host)
		addr, addrErr := netip.ParseAddr(e.Address)
		isWeb := e.Protocol == apiv1.ProtocolHTTPS || e.Protocol == apiv1.ProtocolHTTP
		switch {
		case strings.HasPrefix(e.Reason, shutPrefix):
			settled[host] = true
		case e.Protocol == "dns":
			if hostErr == nil && !strings.HasSuffix(host, ".arpa") {
				lookedUp[host] = true
			}
		case isWeb && hostErr == nil:
			settled[host] = true
			rule, _ := normalizeHostRule(apiv1.Rule{Host: host, Protocol: e.Protocol})
			rules = append(rules, rule)
		case addrErr == nil && addr.Is4() && e.Port > 0:
			ports[addr] = append(ports[addr], e.Port)
		}
	}
	for host := range lookedUp {
		if !settled[host] {
			rules = append(rules, apiv1.Rule{Host: host})
		}
	}
	order := func(a, b apiv1.Rule) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Protocol, b.Protocol))
	}
	slices.SortFunc(rules, order)
	rules = slices.CompactFunc(rules, func(a, b apiv1.Rule) bool { return order(a, b) == 0 })

	for _, addr := range slices.SortedFunc(maps.Keys(ports), netip.Addr.Compare) {
		used := slices.Compact(slices.Sorted(slices.Values(ports[addr])))
		rules = append(rules, apiv1.Rule{CIDR: addr.String() + "/32", Ports: used[:min(len(used), maxPorts)]})
	}
	return apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: rules[:min(len(rules), maxRules)]}
}
