package policy

import (
	"net/netip"
	"slices"
)

// shutPrefix starts the refusals that no policy can lift.
const shutPrefix = "always shut: "

// OwnAddress refuses an address of the host itself, which only the gateway can recognise.
const OwnAddress Refusal = shutPrefix + "an address of the host"

// An opener says which of the operator's ranges open a special address.
type opener int

const (
	anyRange  opener = iota // any that holds it
	ownRange                // only its own /32, so that it is never opened in passing
	noneOpens               // none
)

// specials lists the IANA special-purpose ranges that are not globally
// reachable, and the clouds' host services. The first match counts.
var specials = []struct {
	prefix netip.Prefix
	what   Refusal
	opener opener
}{
	{netip.MustParsePrefix("169.254.169.254/32"), "a cloud metadata address", ownRange}, // most clouds
	{netip.MustParsePrefix("169.254.170.2/32"), "a cloud metadata address", ownRange},   // Amazon ECS
	{netip.MustParsePrefix("169.254.170.23/32"), "a cloud metadata address", ownRange},  // Amazon EKS
	{netip.MustParsePrefix("168.63.129.16/32"), "a cloud metadata address", ownRange},   // Azure WireServer
	{netip.MustParsePrefix("100.100.100.200/32"), "a cloud metadata address", ownRange}, // Alibaba Cloud
	{netip.MustParsePrefix("192.0.0.192/32"), "a cloud metadata address", ownRange},     // Oracle Cloud

	{netip.MustParsePrefix("0.0.0.0/8"), "an unspecified address", noneOpens},       // RFC 1122
	{netip.MustParsePrefix("10.0.0.0/8"), "a private address", anyRange},            // RFC 1918
	{netip.MustParsePrefix("100.64.0.0/10"), "a shared address", anyRange},          // RFC 6598
	{netip.MustParsePrefix("127.0.0.0/8"), "a loopback address", noneOpens},         // RFC 1122
	{netip.MustParsePrefix("169.254.0.0/16"), "a link-local address", anyRange},     // RFC 3927
	{netip.MustParsePrefix("172.16.0.0/12"), "a private address", anyRange},         // RFC 1918
	{netip.MustParsePrefix("192.0.0.0/24"), "a reserved address", noneOpens},        // RFC 6890; the sandboxes' links
	{netip.MustParsePrefix("192.0.2.0/24"), "a documentation address", anyRange},    // RFC 5737
	{netip.MustParsePrefix("192.88.99.0/24"), "a 6to4 relay address", anyRange},     // RFC 7526
	{netip.MustParsePrefix("192.168.0.0/16"), "a private address", anyRange},        // RFC 1918
	{netip.MustParsePrefix("198.18.0.0/15"), "a benchmarking address", anyRange},    // RFC 2544
	{netip.MustParsePrefix("198.51.100.0/24"), "a documentation address", anyRange}, // RFC 5737
	{netip.MustParsePrefix("203.0.113.0/24"), "a documentation address", anyRange},  // RFC 5737
	{netip.MustParsePrefix("224.0.0.0/4"), "a multicast address", noneOpens},        // RFC 5771
	{netip.MustParsePrefix("255.255.255.255/32"), "a broadcast address", noneOpens}, // RFC 919
	{netip.MustParsePrefix("240.0.0.0/4"), "a reserved address", anyRange},          // RFC 1112
}

// Special refuses an address that is shut under every policy, given the ranges
// that the operator opened. All of IPv6 is, IPv4-mapped addresses included.
func Special(addr netip.Addr, opened []netip.Prefix) error {
	if !addr.Is4() {
		return Refusal(shutPrefix + "not an IPv4 address")
	}
	for _, s := range specials {
		if !s.prefix.Contains(addr) {
			continue
		}
		if s.opener == anyRange && anyContains(opened, addr) || s.opener == ownRange && slices.Contains(opened, s.prefix) {
			return nil
		}
		return shutPrefix + s.what
	}
	return nil
}

func anyContains(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}
