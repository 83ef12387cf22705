package policy

import (
	"net/netip"
	"slices"

	"github.com/amberbox/amberbox/apiv1"
)

// Widens reports whether to allows anything that from does not. It may err
// towards true: for a malformed policy, and for a range that only several
// ranges together cover.
func Widens(from, to apiv1.NetworkPolicy) bool {
	old, err := newLayer(from)
	if err != nil {
		return true
	}
	next, err := newLayer(to)
	if err != nil {
		return true
	}
	if next.kind == apiv1.AllowAll {
		return old.kind != apiv1.AllowAll || slices.ContainsFunc(old.denied, func(p netip.Prefix) bool {
			return !slices.ContainsFunc(next.denied, func(outer netip.Prefix) bool { return within(p, outer) })
		})
	}
	for h := range next.hosts {
		if !old.coversHost(h) {
			return true
		}
	}
	return slices.ContainsFunc(next.ranges, func(r rangeRule) bool { return !old.coversRange(r) })
}

func (l *layer) coversHost(h hostRule) bool {
	if l.kind == apiv1.AllowAll {
		return len(l.denied) == 0 // else the host may resolve into a denied range
	}
	return l.hasHost(h.pattern, h.port)
}

func (l *layer) coversRange(r rangeRule) bool {
	if l.kind == apiv1.AllowAll {
		return !slices.ContainsFunc(l.denied, r.prefix.Overlaps)
	}
	missing := slices.Clone(r.ports)
	for _, outer := range l.ranges {
		if !within(r.prefix, outer.prefix) {
			continue
		}
		missing = slices.DeleteFunc(missing, outer.hasPort)
		if outer.ports == nil || r.ports != nil && len(missing) == 0 {
			return true
		}
	}
	return false
}

func within(inner, outer netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}
