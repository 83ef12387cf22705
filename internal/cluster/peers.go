package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

// Every request to a node has an envelope header, which only the sender sets:
//
//	NODE KIND TOKEN
//
// KIND is "errand", or the scheme by which a relayed request came. A node that
// is not the one to serve it answers with the token in the same header. No
// guest sees the token, so none can pass its own reply off as that.
const (
	envelopeHeader = "Amberbox-Cluster"
	errandKind     = "errand"

	dialTimeout   = 3 * time.Second
	maxErrandSize = 64 << 10
)

// errUndelivered marks a request of which the node has acted on nothing.
var errUndelivered = errors.New("the node did not take the request")

// Peers are the nodes, and the way to them.
type Peers struct {
	*Directory
	transport *http.Transport
	token     string
}

// NewPeers returns the way to a directory's nodes.
func NewPeers(d *Directory, config *tls.Config) *Peers {
	dialer := &tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}
	p := &Peers{Directory: d, token: rand.Text(), transport: &http.Transport{
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errUndelivered, err)
			}
			return conn, nil
		},
		DisableCompression: true, MaxIdleConnsPerHost: 64, MaxIdleConns: 4096, IdleConnTimeout: time.Minute,
		ReadBufferSize: 32 << 10, WriteBufferSize: 32 << 10,
	}}
	d.mu.Lock()
	defer d.mu.Unlock()
	// A node that was cut off has not closed its connections, and a request on one would break off.
	d.ended = p.transport.CloseIdleConnections
	return p
}

func (p *Peers) address(r *http.Request, to *destination, kind string) {
	r.URL.Scheme, r.URL.Host = "https", to.address
	r.Header.Set(envelopeHeader, to.id+" "+kind+" "+p.token)
}

func (p *Peers) misdirected(resp *http.Response) bool {
	return resp.Header.Get(envelopeHeader) == p.token
}

func silent(node string) error {
	return fault.New(apiv1.ErrNoCapacity, "the node %s does not answer; try again in a moment", control.NodeName(node))
}

// outcome is a node's answer to an errand, in the shape of the API's errors.
type outcome struct {
	Result string       `json:"result,omitzero"`
	Error  *apiv1.Error `json:"error,omitzero"`
}

// Send implements control.Peers.
func (p *Peers) Send(ctx context.Context, node string, e control.Errand) (string, error) {
	to, err := p.find(node)
	if err != nil {
		return "", err
	} else if to == nil {
		return "", silent(node)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(to.ctx, cancel)()
	if p.self != "" { // a replica watches anyway
		go p.Watch(ctx)
	}
	body, err := json.Marshal(e)
	req, reqErr := http.NewRequestWithContext(ctx, http.MethodPost, "/", bytes.NewReader(body))
	if err := errors.Join(err, reqErr); err != nil {
		return "", err
	}
	p.address(req, to, errandKind)
	resp, err := p.transport.RoundTrip(req)
	if err != nil {
		return "", fmt.Errorf("%w (%w)", silent(node), err)
	}
	defer resp.Body.Close()
	var out outcome
	if p.misdirected(resp) || json.UnmarshalRead(resp.Body, &out) != nil {
		return "", silent(node)
	} else if out.Error != nil {
		return "", fault.New(out.Error.Type, "%s", out.Error.Message)
	}
	return out.Result, nil
}

type envelopeKey struct{}

type envelope struct{ node, kind, token string }

func misdirect(w http.ResponseWriter, r *http.Request) {
	e, _ := r.Context().Value(envelopeKey{}).(envelope)
	w.Header().Set(envelopeHeader, e.token)
	w.WriteHeader(http.StatusMisdirectedRequest)
}

// Admit is a node's door. It passes to next the requests of the cluster's members
// while it holds the lease and has started, and anybody's for /healthz and /metrics.
func Admit(serves func(node string) bool, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fields := strings.Fields(r.Header.Get(envelopeHeader))
		if len(fields) != 3 || len(r.TLS.VerifiedChains) == 0 {
			if r.Method != http.MethodGet || r.URL.Path != "/healthz" && r.URL.Path != "/metrics" {
				http.Error(w, "This is an Amberbox node. Send requests to a replica.", http.StatusForbidden)
				return
			}
			// Neither a sandbox's host name nor its headers may lead further in.
			r.Host, r.Header = "", http.Header{"Authorization": r.Header["Authorization"], "Accept": r.Header["Accept"]}
			next.ServeHTTP(w, r)
			return
		}
		e := envelope{node: fields[0], kind: fields[1], token: fields[2]}
		r = r.WithContext(context.WithValue(r.Context(), envelopeKey{}, e))
		if r.Header.Del(envelopeHeader); e.kind == "http" {
			r.TLS = nil
		}
		if !serves(e.node) {
			misdirect(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Errands serves a node's errands, and leaves other requests to next.
func Errands(m *control.Manager, lease *Lease, log *slog.Logger, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if e, _ := r.Context().Value(envelopeKey{}).(envelope); e.kind != errandKind {
			next.ServeHTTP(w, r)
			return
		}
		var e control.Errand
		var out outcome
		wasDraining := m.Draining()
		err := json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxErrandSize), &e)
		if err == nil {
			out.Result, err = m.Run(e)
		}
		if err != nil {
			out.Error = fault.Report(log, err)
		}
		if wasDraining || m.Draining() { // so that the sender sees the change
			lease.Renew()
		}
		_ = json.MarshalWrite(w, out) // the sender has gone
	})
}
