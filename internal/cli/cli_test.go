package cli

import (
	"io"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// TestMistakesAreRefusedBeforeAnyRequest runs with no server, so a mistake that
// got through would fail with another message.
func TestMistakesAreRefusedBeforeAnyRequest(t *testing.T) {
	t.Setenv(client.EnvURL, noServer(t))
	t.Setenv(client.EnvAPIKey, "abx_test")
	for line, want := range map[string]string{
		"create --network=":                        "--network needs a value",
		"create --allow=":                          "--allow needs a value",
		"create --from=":                           "--from needs a value",
		"create --policy=":                         "--policy needs a value",
		"create --network open":                    "must be allow_all, deny_all or allow_list",
		"create --network allow_all --allow a.com": "cannot go with allow_all",
		"create --deny 203.0.113.0/24":             "needs --network allow_all",
		"create --allow 203.0.113.0/24:":           "is not a port",
		"create --policy -":                        `unknown object member name "rule"`,
		"create --timeout 30":                      "with its unit",
		"create --idle-timeout 500ms":              "multiple of 1s",
		"create --image a --from b":                "not both",
		"create --inherit-env":                     "need --from",
		"create -e AMBERBOX_TEST_UNSET":            "no such variable",
		"create --env-file missing.env":            "missing.env: no such file",
		"exec box":                                 "an argument is missing",
		"exec box --":                              "an argument is missing",
		"exec -nt box bash":                        "none of the others",
		"update box":                               "name something to change",
		"cp a b":                                   "exactly one side",
		"cp a:x b:y":                               "exactly one side",
		"secret set name value --host a.test":      "visible to others",
		"snapshot lss":                             `unknown command "lss"`,
		"account credit a 1,000":                   "is not an amount",
		"ls":                                       "cannot reach the server",
	} {
		root := rootCommand()
		root.SetArgs(strings.Fields(line))
		root.SetIn(strings.NewReader(`{"type":"allow_all","rule":[]}`))
		root.SetOut(io.Discard)
		assert.ErrorContains(t, root.Execute(), want, line)
	}
}

// noServer returns the URL of a server that has closed.
func noServer(t *testing.T) string {
	t.Helper()
	server := httptest.NewServer(nil)
	server.Close()
	return server.URL
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "never": 0, "90s": 90 * time.Second, "30d": 30 * day, "1d12h": 36 * time.Hour} {
		got, err := parseDuration(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "5", "-1s", "1d-1h", "1.5d", "d", "1d5", "2 days", "36501d", "36500d1s", "4000000000d"} {
		_, err := parseDuration(text)
		assert.Error(t, err, text)
	}
}

func TestParseRules(t *testing.T) {
	for text, want := range map[string][]apiv1.Rule{
		"a.test, *.b.test":       {{Host: "a.test"}, {Host: "*.b.test"}},
		"HTTP://a.test/":         {{Host: "a.test", Protocol: apiv1.ProtocolHTTP}},
		"https://a.test":         {{Host: "https://a.test"}},
		"203.0.113.0/24":         {{CIDR: "203.0.113.0/24"}},
		"203.0.113.7:22,5432":    {{CIDR: "203.0.113.7/32", Ports: []int{22, 5432}}},
		"203.0.113.7.nip.a.test": {{Host: "203.0.113.7.nip.a.test"}},
	} {
		got, err := parseRules(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestCaptureIsCapped(t *testing.T) {
	b := cappedBuffer{data: make([]byte, 64<<20-1, 64<<20)}
	for _, cut := range []bool{false, true} {
		_, _ = b.Write([]byte("x"))
		require.Equal(t, []any{64 << 20, cut}, []any{len(b.data), b.cut})
	}
}

func FuzzFlagValues(f *testing.F) {
	for _, seed := range []string{"1d12h", "203.0.113.0/24:22,80", "http://a.test,b.test", "-0.000001", "15432:5432", "ctrl-]", "dev:/a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := parseDuration(text); err == nil {
			require.True(t, d >= 0 && d <= maxDays*day)
		}
		if rules, err := parseRules(text); err == nil {
			require.NotEmpty(t, rules)
			require.False(t, rules[0].CIDR != "" && strings.Contains(text, ":") && len(rules[0].Ports) == 0, "the ports were dropped")
		}
		if to, err := parseForward(text); err == nil {
			require.True(t, to.remote > 0 && max(to.local, to.remote) < 1<<16)
		}
		if key, _ := parseKey(text); key != nil {
			require.Less(t, key[0], byte(' '))
		}
		if sandbox, name := splitLocation(text); sandbox == "" {
			require.Equal(t, text, name)
		}
		if micros, err := parseCredit(text); err == nil {
			again, err := parseCredit(formatCredit(micros))
			require.NoError(t, err)
			require.Equal(t, micros, again)
		}
	})
}

func TestCredit(t *testing.T) {
	for text, micros := range map[string]int64{"25.00": 25_000_000, "0.10": 100_000, "-0.000001": -1, "8.125": 8_125_000, "0.00": 0} {
		got, err := parseCredit(text)
		require.NoError(t, err)
		assert.Equal(t, micros, got)
		assert.Equal(t, text, formatCredit(micros))
	}
}

func TestPrintable(t *testing.T) {
	assert.Equal(t, `é 世界 \x1b[2J\t\n\u009b\u202e`, printable("é 世界 \x1b[2J\t\n\u009b\u202e"))
}

func TestDestination(t *testing.T) {
	file := func(path string) endpoint { return endpoint{path, true, false} }
	dir := func(path string) endpoint { return endpoint{path, true, true} }
	missing := func(path string) endpoint { return endpoint{path: path} }
	for _, c := range []struct {
		from, to endpoint
		want     string
	}{
		{file("a/f"), missing("g"), "g"},
		{file("a/f"), missing("g/"), ""},
		{file("a/f"), file("g"), "g"},
		{file("a/f"), dir("/"), "/f"},
		{dir("a/d"), missing("e/"), "e/"},
		{dir("a/d"), file("e"), ""},
		{dir("a/d/"), dir("e/"), "e/d"},
		{dir("a/d/."), dir("e"), "e"},
		{dir("a/.."), dir("e"), "e"},
		{dir("/"), dir("e"), "e"},
	} {
		got, err := destination(c.from, c.to)
		assert.Equal(t, c.want, got, c)
		assert.Equal(t, c.want == "", err != nil, c)
	}
}
