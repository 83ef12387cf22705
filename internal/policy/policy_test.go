package policy

import (
	"encoding/json/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

// parse reads a policy, or the rules of an allow_list.
func parse(t testing.TB, text string) (p apiv1.NetworkPolicy) {
	if !strings.HasPrefix(text, `{"type"`) {
		text = `{"type":"allow_list","rules":[` + text + `]}`
	}
	require.NoError(t, json.Unmarshal([]byte(text), &p))
	return p
}

const all = `{"type":"allow_all"}`

func TestNormalize(t *testing.T) {
	for written, want := range map[string]string{
		`"API.Example.COM."`:                 `"api.example.com"`,
		`"HTTPS://example.com/"`:             `"example.com"`,
		`"*.Bücher.example"`:                 `"*.xn--bcher-kva.example"`,
		`"straße.example"`:                   `"xn--strae-oqa.example"`,
		`"r3---sn_x.example.com"`:            `"r3---sn_x.example.com"`,
		`"*.github.io"`:                      `"*.github.io"`,
		`"b.test","a.test","https://B.test"`: `"b.test","a.test"`,
		`{"host":"a.test","protocol":"https"},{"host":"a.test","protocol":"HTTP"}`: `"a.test",{"host":"a.test","protocol":"http"}`,
		`{"cidr":"203.0.113.7","ports":[80,22,80]}`:                                `{"cidr":"203.0.113.7/32","ports":[22,80]}`,
		`{"cidr":"0.0.0.0/0"}`: `{"cidr":"0.0.0.0/0"}`,
		`{"type":"allow_all","deny_cidrs":["203.0.113.7","203.0.113.7/32"]}`: `{"type":"allow_all","deny_cidrs":["203.0.113.7/32"]}`,
	} {
		got, err := Normalize(parse(t, written))
		require.NoError(t, err, written)
		require.Equal(t, parse(t, want), got)
	}
}

func TestNormalizeShowsTheWayOut(t *testing.T) {
	for written, hint := range map[string]string{
		`""`:                                   `{"host":"api.example.com"}`,
		`"*"`:                                  `allow_all`,
		`"*.com"`:                              `"*.example.com"`,
		`"*.co.uk"`:                            `"*.example.co.uk"`,
		`"a*.b.test"`:                          `"*.example.com"`,
		`"*.*.b.test"`:                         `"*.example.com"`,
		`".b.test"`:                            `"*.example.com"`,
		`"localhost"`:                          `full name`,
		`"a..test"`:                            `not a host name`,
		`"a.test,b.test"`:                      `one name`,
		`" a.test"`:                            `not a host name`,
		`"127.1"`:                              `not a host name`,
		`"a.test:443"`:                         `write "a.test"`,
		`"a.test/"`:                            `write "a.test"`,
		`"https://a.test/x?canary"`:            `write "a.test"`,
		`"https://me:canary@a.test"`:           `secret`,
		`"http://a.test"`:                      `{"host":"a.test","protocol":"http"}`,
		`"ssh://a.test"`:                       `"cidr"`,
		`"203.0.113.7"`:                        `{"cidr":"203.0.113.7/32"`,
		`"203.0.113.0/24"`:                     `{"cidr":"203.0.113.0/24"}`,
		`"2001:db8::1"`:                        `IPv6`,
		`{"host":"a.test","ports":[]}`:         `"cidr"`,
		`{"host":"a.test","protocol":"tcp"}`:   `"https" or "http"`,
		`{"host":"a.test","cidr":"0.0.0.0/0"}`: `two rules`,
		`{"host":"https://a.test","protocol":"http"}`:      `{"host":"a.test","protocol":"http"}`,
		`{"cidr":"203.0.113.7/24"}`:                        `"203.0.113.0/24" for the range or "203.0.113.7/32"`,
		`{"cidr":"::/0"}`:                                  `IPv4`,
		`{"cidr":"a.test"}`:                                `"203.0.113.0/24"`,
		`{"cidr":"0.0.0.0/0","ports":[]}`:                  `leave ports out`,
		`{"cidr":"0.0.0.0/0","ports":[65536]}`:             `1 to 65535`,
		`{"cidr":"0.0.0.0/0","protocol":"https"}`:          `"ports":[443]`,
		`{"type":""}`:                                      `"allow_list"`,
		`{"type":"allow_all","rules":["a.test"]}`:          `"allow_list"`,
		`{"type":"deny_all","rules":["a.test"]}`:           `"allow_list"`,
		`{"type":"allow_list","deny_cidrs":["0.0.0.0/0"]}`: `"allow_all"`,
		`{"type":"allow_all","deny_cidrs":["a.test"]}`:     `deny_cidrs[0]`,
		strings.Repeat(`"a.test",`, maxRules) + `"a.test"`: `wildcards`,
	} {
		got, err := Normalize(parse(t, written))
		require.True(t, fault.Is(err, apiv1.ErrInvalidRequest), written)
		require.ErrorContains(t, err, hint)
		require.NotContains(t, err.Error(), "canary")
		require.Equal(t, apiv1.DenyAll, got.Type)
	}
}

func TestHost(t *testing.T) {
	host, err := Host("https://API.example.com.")
	require.NoError(t, err)
	require.Equal(t, "api.example.com", host)
	_, err = Host("*.example.com")
	require.ErrorContains(t, err, "exact")
}

func TestLimitsOfAHost(t *testing.T) {
	for limit, host := range map[int]func(n int) string{
		63:  func(n int) string { return strings.Repeat("a", n) + ".test" },
		253: func(n int) string { return strings.Repeat("a.", 120) + strings.Repeat("a", n-240) },
	} {
		_, err := Host(host(limit))
		require.NoError(t, err)
		_, err = Host(host(limit + 1))
		require.Error(t, err)
	}
}

func FuzzHost(f *testing.F) {
	for _, seed := range []string{"A.test.", "https://*.bücher.example/", "a.test:1", "xn--a.test", "a。test", "\u212a.test"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		if name := Name(written); name != "" {
			require.Equal(t, strings.ToLower(strings.TrimSuffix(written, ".")), name)
			require.Regexp(t, `^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`, name)
		}
		host, err := parseHost(written)
		if err != nil {
			return
		}
		again, err := parseHost(host)
		require.NoError(t, err)
		require.Equal(t, host, again)
		require.Equal(t, strings.Contains(written, "*"), strings.Contains(host, "*"))
	})
}

func TestSpecial(t *testing.T) {
	everything := []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
	for _, c := range []struct {
		addrs                 string
		open, inRange, itself bool // by default, within an opened range, and opened alone
	}{
		{`1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 168.63.129.15 168.63.129.17
			169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255 192.169.0.0 198.17.255.255
			198.20.0.0 223.255.255.255`, true, true, true},
		{`10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.2.1
			192.88.99.1 192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 240.0.0.0`, false, true, true},
		{`169.254.169.254 169.254.170.2 168.63.129.16 100.100.100.200 192.0.0.192`, false, false, true},
		{`0.0.0.0 0.255.255.255 127.0.0.1 127.255.255.255 192.0.0.1 192.0.0.2 224.0.0.0 239.255.255.255 255.255.255.255
			::1 ::ffff:1.0.0.0 ::ffff:127.0.0.1 fd00:ec2::254 2001:db8::1`, false, false, false},
	} {
		for text := range strings.FieldsSeq(c.addrs) {
			addr := netip.MustParseAddr(text)
			require.Equal(t, c.open, Special(addr, nil) == nil, text)
			require.Equal(t, c.inRange, Special(addr, everything) == nil, text)
			require.Equal(t, c.itself, Special(addr, []netip.Prefix{netip.PrefixFrom(addr, addr.BitLen())}) == nil, text)
		}
	}
}

func TestMixedLayers(t *testing.T) {
	dst := netip.MustParseAddrPort("203.0.113.7:443")
	for _, c := range []struct{ sandbox, ceiling, refusal string }{
		{`"a.example.com"`, `"*.example.com"`, ""},
		{all, `"a.example.com"`, ""},
		{`"a.example.com"`, `{"host":"a.example.com","protocol":"http"},{"cidr":"203.0.113.0/24"}`, ""},
		{`"a.example.com"`, `{"cidr":"203.0.113.0/24"}`, "the group's network policy has no rule for this host"},
		{`{"cidr":"203.0.113.0/24"}`, `"a.example.com"`, "the network policy has no rule for this host"},
		{`"*.a.example.com"`, all, "the network policy has no rule for this host"},
		{`"a.example.com"`, `{"type":"allow_all","deny_cidrs":["203.0.113.7"]}`, "the group's network policy has this address in deny_cidrs"},
	} {
		m, err := Compile([]apiv1.NetworkPolicy{parse(t, c.sandbox), parse(t, c.ceiling)}, []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")})
		require.NoError(t, err)
		require.True(t, m.NeedsName(dst))
		if err := m.HostAt("a.example.com", dst); c.refusal == "" {
			require.NoError(t, err)
		} else {
			require.EqualError(t, err, c.refusal)
		}
	}
}

func TestWidens(t *testing.T) {
	for _, c := range []struct{ narrow, wide string }{
		{`{"type":"deny_all"}`, `"a.test"`},
		{`"a.test"`, all},
		{`"x.a.test","*.y.a.test"`, `"*.a.test"`},
		{`"*.a.test"`, `"*.a.test","a.test"`},
		{`{"cidr":"203.0.113.7","ports":[1,2]}`, `{"cidr":"203.0.113.0/24","ports":[1]},{"cidr":"203.0.113.7","ports":[2]}`},
		{`{"cidr":"203.0.113.7","ports":[1]}`, `{"cidr":"203.0.113.7"}`},
		{`{"type":"allow_all","deny_cidrs":["203.0.113.0/24"]}`, `{"type":"allow_all","deny_cidrs":["203.0.113.7"]}`},
	} {
		require.True(t, Widens(parse(t, c.narrow), parse(t, c.wide)), c)
		require.False(t, Widens(parse(t, c.wide), parse(t, c.narrow)), c)
	}
}

func TestSuggest(t *testing.T) {
	got := Suggest([]apiv1.Egress{
		{Protocol: "dns", Host: "refused.test", Reason: "no rule"},
		{Protocol: "dns", Host: "plain.test", Allowed: true},
		{Protocol: "http", Host: "plain.test", Port: 80, Allowed: true},
		{Protocol: "https", Host: "a.test", Port: 443, Allowed: true},
		{Protocol: "https", Host: "a.test", Port: 443, Reason: "no rule"},
		{Protocol: "dns", Host: "db.test", Allowed: true},
		{Protocol: "tcp", Host: "db.test", Address: "203.0.113.7", Port: 5432, Allowed: true},
		{Protocol: "udp", Address: "203.0.113.7", Port: 123, Reason: "no rule"},
		{Protocol: "dns", Host: "own.test", Allowed: true},
		{Protocol: "https", Host: "own.test", Port: 443, Reason: string(OwnAddress)},
		{Protocol: "tcp", Address: "10.0.0.1", Port: 22, Reason: Special(netip.MustParseAddr("10.0.0.1"), nil).Error()},
		{Protocol: "dns", Host: "7.113.0.203.in-addr.arpa", Reason: "no rule"},
		{Protocol: "dns", Host: "wpad", Reason: "no rule"},
	})
	require.Equal(t, parse(t, `"a.test","db.test",{"host":"plain.test","protocol":"http"},"refused.test",{"cidr":"203.0.113.7/32","ports":[123,5432]}`), got)
}

func FuzzNormalize(f *testing.F) {
	f.Add(`{"type":"allow_list","rules":["A.test",{"host":"*.b.test","protocol":"HTTP"},{"cidr":"203.0.113.7","ports":[2,1,2]}]}`)
	f.Add(`{"type":"allow_all","deny_cidrs":["203.0.113.0/24"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var written apiv1.NetworkPolicy
		if json.Unmarshal([]byte(text), &written) != nil {
			return
		}
		once, err := Normalize(written)
		require.True(t, err == nil || once.Type == apiv1.DenyAll)
		twice, err := Normalize(once)
		require.NoError(t, err)
		require.Equal(t, once, twice)
		require.False(t, Widens(once, twice))
	})
}
