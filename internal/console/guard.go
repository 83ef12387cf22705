package console

import (
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	// contentPolicy lets a page use nothing but the console's own files. It ends
	// with the styles, to which the terminal's page adds.
	contentPolicy = "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; " +
		"frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'; style-src 'self'"

	csrfHeader = "X-Csrf-Token"
	// protocolHeader carries the token of a WebSocket, on which a page can set no other header.
	protocolHeader = "Sec-Websocket-Protocol"

	// maxFormBytes leaves room for the largest env.
	maxFormBytes = 2 << 20
)

var errForeign = fault.New(apiv1.ErrForbidden, "this request did not come from the console; if it did, sign in again at /console/sign-in")

// guard keeps other origins out. A port's URL may be on the same site as the
// console, and so get its cookie sent along, which is why only the origin counts.
func (d *door) guard(next http.Handler) http.Handler {
	var origins http.CrossOriginProtection
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Origin-Agent-Cluster", "?1")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")

		// Another origin may link to a page. All else is judged as a change would be.
		judged := *r
		if dest := r.Header.Get("Sec-Fetch-Dest"); isSocket(r) || dest != "" && dest != "document" {
			judged.Method = http.MethodPost
		}
		if origins.Check(&judged) != nil {
			d.fail(w, r, nil, errForeign)
			return
		}
		if r.Method == http.MethodPost {
			r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
			// A form that is read in part would fall back on defaults, which may be wider.
			if r.ParseForm() != nil {
				d.fail(w, r, nil, fault.Invalid("the form is malformed, or over %d MiB", maxFormBytes>>20))
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// checkToken refuses a change or a WebSocket that lacks its session's token.
func checkToken(r *http.Request, s *session) error {
	token := r.Header.Get(csrfHeader)
	if isSocket(r) {
		token = r.Header.Get(protocolHeader)
	} else if r.Method == http.MethodGet || r.Method == http.MethodHead {
		return nil
	}
	if subtle.ConstantTimeCompare([]byte(token), []byte(s.Token)) != 1 {
		return errForeign
	}
	return nil
}

func isSocket(r *http.Request) bool { return r.Header.Get("Upgrade") != "" }

// wantsPage tells a browser's navigation from a script's request.
func wantsPage(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html")
}
