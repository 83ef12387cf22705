package e2b

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAllowBeatsDeny(t *testing.T) {
	address := func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{203, 0, 113, last}) }
	ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) netip.Prefix {
		return netip.PrefixFrom(address(rapid.Byte().Draw(t, "address")), rapid.IntRange(20, 32).Draw(t, "bits")).Masked()
	}), 0, 6)
	rapid.Check(t, func(t *rapid.T) {
		denied, allowed := ranges.Draw(t, "denied"), ranges.Draw(t, "allowed")
		written, err := subtract(denied, allowed)
		require.NoError(t, err)
		rest, _ := parseRanges(written)
		for last := range 256 {
			holds := func(p netip.Prefix) bool { return p.Contains(address(byte(last))) }
			require.Equal(t, slices.ContainsFunc(denied, holds) && !slices.ContainsFunc(allowed, holds), slices.ContainsFunc(rest, holds))
		}
	})
}

func FuzzMetadataFilter(f *testing.F) {
	f.Add("a b", "100% +&=/é")
	f.Fuzz(func(t *testing.T, key, value string) {
		_, _ = readMetadata(value)
		encode := func(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }
		pairs, err := readMetadata(url.Values{encode(key): {encode(value)}}.Encode())
		require.NoError(t, err)
		require.Equal(t, []string{key + "=" + value}, pairs)
	})
}
