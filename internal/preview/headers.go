package preview

import (
	"maps"
	"net/http"
	"net/http/httputil"
	"regexp"
	"slices"
	"strings"
)

// apiKey matches an Amberbox key, of this server or another.
var apiKey = regexp.MustCompile(`abx_[[:alnum:]]{20}`)

// origins are the two names of one server.
type origins struct {
	// outside is the host that the client named, and url that host's URL.
	outside, url string
	// inside is the host that the server knows itself by.
	inside string
}

// rewriteRequest makes a request look like one from within the sandbox.
func (o origins) rewriteRequest(r *httputil.ProxyRequest) {
	r.Out.Host, r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = o.inside, "http", o.inside, r.In.URL.RawQuery
	// Servers compare these with Host, and log them.
	rebase(r.Out.Header, "Origin", o.outside, "http://"+o.inside)
	rebase(r.Out.Header, "Referer", o.outside, "http://"+o.inside)
	if user, password, _ := r.In.BasicAuth(); apiKey.MatchString(user + ":" + password) {
		r.Out.Header.Del("Authorization")
	}
	maps.DeleteFunc(r.Out.Header, func(_ string, values []string) bool { return slices.ContainsFunc(values, apiKey.MatchString) })
}

// rewriteResponse keeps a response from reaching beyond its own origin.
func (o origins) rewriteResponse(resp *http.Response) error {
	h := resp.Header
	for i, cookie := range h["Set-Cookie"] {
		h["Set-Cookie"][i] = hostOnly(cookie)
	}
	// The one clears a whole site's cookies, and the others command a proxy before this one.
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		return name == "Clear-Site-Data" || strings.HasPrefix(name, "X-Accel-")
	})
	h.Set("X-Accel-Buffering", "no")
	h.Set("Referrer-Policy", "same-origin")
	rebase(h, "Location", o.inside, o.url)
	return nil
}

// rebase moves the URL in a header to another origin, if it is on host.
func rebase(h http.Header, name, host, origin string) {
	for _, scheme := range []string{"http://", "https://"} {
		if rest, ok := strings.CutPrefix(h.Get(name), scheme+host); ok && (rest == "" || strings.ContainsAny(rest[:1], "/?#")) {
			h.Set(name, origin+rest)
			return
		}
	}
}

// hostOnly removes a cookie's Domain attributes, and keeps the rest as it is.
func hostOnly(cookie string) string {
	parts := strings.Split(cookie, ";")
	attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
		name, _, _ := strings.Cut(attribute, "=")
		return strings.EqualFold(strings.TrimSpace(name), "domain")
	})
	return strings.Join(parts[:1+len(attributes)], ";")
}
