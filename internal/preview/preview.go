// Package preview is the front door of exposed ports. Each has an origin of its
// own, whose name is the secret that admits a request, and so is never logged.
package preview

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/cluster"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

// maxHeaderBytes bounds the header of a sandbox's response.
const maxHeaderBytes = 64 << 10

// Opener admits a request whose host has a label, and returns its way to a port.
type Opener func(ctx context.Context, label string, admit func(sandboxID string) error) (_ *control.Line, port int, _ error)

// Proxy passes requests on to the servers in sandboxes.
type Proxy struct {
	Domain Domain
	Open   Opener
	Relay  *cluster.Relay
	Log    *slog.Logger
}

// Before returns a handler that serves every host under the domain itself, and
// leaves only other hosts to next.
func (p *Proxy) Before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		label, ok := p.Domain.Label(r.Host)
		if !ok {
			next.ServeHTTP(w, r)
		} else if err := p.serve(w, r, label); err != nil && !errors.Is(err, cluster.ErrRelayed) {
			p.refuse(w, err)
		}
	})
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request, label string) error {
	line, port, err := p.Open(r.Context(), label, func(id string) error { return p.Relay.ToSandbox(w, r, id) })
	if err != nil {
		return err
	}
	defer line.Close()
	return p.Forward(w, r, line, Target{Port: port, URL: p.Domain.URL(r, label)})
}

// Target is a server in a sandbox.
type Target struct {
	Port int
	// URL is its origin as the client knows it. Without one, its redirects become relative.
	URL string
	// Host is the one that it sees, if not localhost and its port.
	Host string
	TLS  bool
}

// Forward gives a request a connection of its own, so none is stale after a
// suspension. It returns an error only if it has written nothing.
func (p *Proxy) Forward(w http.ResponseWriter, r *http.Request, line *control.Line, to Target) error {
	port, err := line.Connect(to.Port)
	if err != nil {
		return err
	}
	defer port.Close()
	conn := net.Conn(port)
	if to.TLS { // The connection cannot leave the sandbox, so a certificate has nothing to prove.
		conn = tls.Client(port, &tls.Config{InsecureSkipVerify: true})
	}
	names := origins{outside: r.Host, inside: cmp.Or(to.Host, fmt.Sprintf("localhost:%d", to.Port)), url: to.URL}
	proxy := httputil.ReverseProxy{
		Rewrite:        names.rewriteRequest,
		ModifyResponse: names.rewriteResponse,
		Transport:      oneTrip{conn},
		FlushInterval:  -1,
		ErrorLog:       slog.NewLogLogger(p.Log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			p.refuse(w, fault.New(apiv1.ErrRuntime,
				"port %d gave no usable reply: it hung up, does not speak HTTP, or sent over %d KiB of headers", to.Port, maxHeaderBytes>>10))
		},
	}
	proxy.ServeHTTP(w, r.WithContext(line.Context()))
	return nil
}

// refuse answers with a page for a person.
func (p *Proxy) refuse(w http.ResponseWriter, err error) {
	cause := fault.Report(p.Log, err)
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, fmt.Sprintf("%d %s\n\nAmberbox: %s.", cause.Status, http.StatusText(cause.Status), cause.Message), cause.Status)
}

// oneTrip sends one request over a connection.
type oneTrip struct{ conn net.Conn }

func (t oneTrip) RoundTrip(r *http.Request) (*http.Response, error) {
	// The proxy would relay informational responses, without limit and unrewritten.
	if trace := httptrace.ContextClientTrace(r.Context()); trace != nil {
		trace.Got1xxResponse = nil
	}
	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return t.conn, nil },
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	return transport.RoundTrip(r)
}
