package e2b

import (
	"net/netip"
	"slices"

	"github.com/amberbox/amberbox/internal/fault"
)

// maxRanges is as many as a policy holds.
const maxRanges = 1000

var everywhere = netip.MustParsePrefix("0.0.0.0/0")

// parseRanges tells addresses and ranges from other entries. It drops those of
// IPv6, which sandboxes do not have.
func parseRanges(entries []string) (ranges []netip.Prefix, others []string) {
	for _, entry := range entries {
		prefix, err := netip.ParsePrefix(entry)
		if addr, addrErr := netip.ParseAddr(entry); addrErr == nil {
			prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
		}
		if err != nil || prefix.Addr().Is4In6() {
			others = append(others, entry)
		} else if prefix.Addr().Is4() {
			ranges = append(ranges, prefix.Masked())
		}
	}
	return ranges, others
}

// subtract returns ranges that hold what is denied and not allowed.
func subtract(denied, allowed []netip.Prefix) (rest []string, _ error) {
	for _, p := range denied {
		if rest = appendRest(rest, p, allowed); len(rest) > maxRanges {
			return nil, fault.Invalid("allowOut splits denyOut into over %d ranges; make fewer exceptions, or deny %s", maxRanges, everywhere)
		}
	}
	return rest, nil
}

func appendRest(rest []string, p netip.Prefix, holes []netip.Prefix) []string {
	holes = slices.DeleteFunc(slices.Clone(holes), func(hole netip.Prefix) bool { return !hole.Overlaps(p) })
	if len(holes) == 0 {
		return append(rest, p.String())
	} else if slices.ContainsFunc(holes, func(hole netip.Prefix) bool { return hole.Bits() <= p.Bits() }) {
		return rest
	}
	upper := p.Addr().As4()
	upper[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	rest = appendRest(rest, netip.PrefixFrom(p.Addr(), p.Bits()+1), holes)
	return appendRest(rest, netip.PrefixFrom(netip.AddrFrom4(upper), p.Bits()+1), holes)
}
