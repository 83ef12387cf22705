package preview

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzResponseHeaders(f *testing.F) {
	f.Add("a=b; Path=/; dOmain = example.com;Domain", "http://localhost:80/next?a#b")
	f.Add("domain=kept", "http://localhost:80@example.com/")
	names := origins{outside: "80-a.example.com", inside: "localhost:80", url: "https://80-a.example.com"}
	f.Fuzz(func(t *testing.T, cookie, location string) {
		resp := &http.Response{Header: http.Header{"Set-Cookie": {cookie}, "Location": {location}}}
		require.NoError(t, names.rewriteResponse(resp))
		for _, c := range resp.Cookies() {
			require.Empty(t, c.Domain)
		}
		if moved, err := url.Parse(resp.Header.Get("Location")); err == nil && resp.Header.Get("Location") != location {
			require.Equal(t, names.outside, moved.Host)
		}
		if label, ok := (Domain{name: "example.com"}).Label(location); ok {
			require.Contains(t, strings.ToLower(location), label+".example.com")
		}
	})
}
