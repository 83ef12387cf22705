package e2b

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/internal/fault"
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

func FuzzRanges(f *testing.F) {
	f.Add("203.0.113.9/24,::1,a.test,::ffff:1.2.3.4", "203.0.113.7,0.0.0.0/1")
	f.Fuzz(func(t *testing.T, deny, allow string) {
		denied, _ := parseRanges(strings.Split(deny, ","))
		allowed, _ := parseRanges(strings.Split(allow, ","))
		written, _ := subtract(denied, allowed)
		rest, others := parseRanges(written)
		require.Empty(t, others)
		for _, p := range rest {
			require.True(t, slices.ContainsFunc(denied, p.Overlaps) && !slices.ContainsFunc(allowed, p.Overlaps))
		}
	})
}

func FuzzSearch(f *testing.F) {
	f.Add("state=running,paused&order=asc&startedAfter=2030-01-02T15:04:05Z&metadata=a%3Db")
	f.Fuzz(func(t *testing.T, written string) {
		query, _ := url.ParseQuery(written)
		if s, err := readSearch(query); err == nil {
			require.NotEmpty(t, s.Status)
		} else {
			require.NotNil(t, fault.Public(err))
		}
	})
}

func TestLimitsOfRangesAndWatchers(t *testing.T) {
	denied := slices.Repeat([]netip.Prefix{everywhere}, 1001)
	_, err := subtract(denied[1:], nil)
	require.NoError(t, err)
	_, err = subtract(denied, nil)
	require.ErrorContains(t, err, "over 1000 ranges")

	w := watcher{bytes: 1<<20 - changeBytes}
	require.NoError(t, w.add(&Change{}))
	require.ErrorIs(t, w.add(&Change{}), errOverflow)
}
