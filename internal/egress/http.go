package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"

	"github.com/amberbox/amberbox/internal/policy"
)

const (
	errNoHost       policy.Refusal = "the request names no host"
	errHostMismatch policy.Refusal = "the request's Host is not the TLS server name"
	errTunnel       policy.Refusal = "the request asks for a tunnel"
	errTrace        policy.Refusal = "TRACE would echo a secret"
	errUntrusted    policy.Refusal = "the host's certificate cannot be verified"
	errHandshake    policy.Refusal = "the client broke off TLS; for a host with a secret it must trust /run/amberbox/ca.crt and speak HTTP/1.1"
)

// quiet keeps net/http from logging what guests send.
var quiet = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)

// terminateTLS answers the guest as t, so that its secrets can be added.
func (f *flow) terminateTLS(guest net.Conn, t target) error {
	f.entry = webEntry(t.name, policy.PortHTTPS)
	if err := f.admit(t.claim); err != nil {
		return err
	}
	leaf, err := f.gate.gateway.authority.leaf(t.name)
	if err != nil {
		return err
	}
	conn := tls.Server(guest, &tls.Config{
		Certificates:           []tls.Certificate{leaf},
		NextProtos:             []string{"http/1.1"},
		SessionTicketsDisabled: true,
	})
	ctx, cancel := context.WithTimeout(f.ctx, handshakeTimeout)
	defer cancel()
	if conn.HandshakeContext(ctx) != nil {
		return errHandshake
	}
	return f.serveHTTP(conn, t)
}

// A webProxy reads the requests of one connection, one at a time, and sends on
// those that are allowed. What it sends it has parsed and written anew.
type webProxy struct {
	flow      *flow
	transport *http.Transport

	mu     sync.Mutex // held while dialling, which the transport does in the background
	target target     // with secrets, fixed by the TLS server name; else the last request's
}

func (f *flow) serveHTTP(guest net.Conn, t target) error {
	p := &webProxy{flow: f, target: t}
	p.transport = &http.Transport{
		DialContext:         p.dial,
		MaxConnsPerHost:     1,
		DisableCompression:  true,
		TLSHandshakeTimeout: handshakeTimeout,
	}
	defer p.close()

	var busy sync.WaitGroup
	busy.Add(1)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			busy.Add(1) // an upgraded request outlasts the server's hold on the connection
			defer busy.Done()
			p.serve(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				busy.Done()
			}
		},
		Protocols:                    new(http.Protocols),
		ReadHeaderTimeout:            handshakeTimeout,
		IdleTimeout:                  httpIdleTimeout,
		MaxHeaderBytes:               maxHead,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     quiet,
	}
	server.Protocols.SetHTTP1(true)
	_ = server.Serve(&oneConn{conn: guest})
	busy.Wait()
	return nil
}

func (p *webProxy) serve(w http.ResponseWriter, r *http.Request) {
	if err := p.judge(r); err != nil {
		p.flow.cut(err)
		return
	}
	if r.TLS == nil {
		// net/http takes a half-close for the client's departure.
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer cancel()
		r = r.WithContext(ctx)
	}
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header()["Content-Type"] = nil // or net/http guesses one
	proxy := httputil.ReverseProxy{
		Rewrite:        p.rewrite,
		Transport:      p.transport,
		FlushInterval:  -1,
		ModifyResponse: func(*http.Response) error { p.flow.allowed(); return nil },
		ErrorHandler:   p.fail,
		ErrorLog:       quiet,
	}
	proxy.ServeHTTP(w, r)
}

// judge admits a request, and turns the proxy to its host. While the host
// stays the same, so does the flow's claim.
func (p *webProxy) judge(r *http.Request) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	port, hasSecrets := p.target.dialled.Port(), len(p.target.secrets) > 0
	name := hostName(r.Host, port)
	if name != "" {
		p.flow.entry = webEntry(name, port)
	}
	switch {
	case r.Method == http.MethodConnect || r.URL.Opaque != "":
		return errTunnel
	case name == "":
		return errNoHost
	case hasSecrets && name != p.target.name:
		return errHostMismatch
	case hasSecrets && (strings.EqualFold(r.Method, http.MethodTrace) || strings.EqualFold(r.Method, "TRACK")):
		return errTrace
	case name == p.target.name:
		return nil
	}
	p.transport.CloseIdleConnections()
	p.target.name = name
	return p.flow.admit(p.target.claim)
}

func (p *webProxy) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme, out.URL.Host, out.URL.User, out.Host = p.flow.entry.Protocol, p.target.name, nil, p.target.name
	out.URL.RawQuery = r.In.URL.RawQuery
	// After any other upgrade, such as h2c, further requests would pass unread.
	if !strings.EqualFold(out.Header.Get("Upgrade"), "websocket") {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
	for _, s := range p.target.secrets {
		out.Header.Set(s.Header, s.headerValue())
	}
}

// fail answers a request that got no response. It does not pass on err, which
// may quote what the host sent.
func (p *webProxy) fail(w http.ResponseWriter, _ *http.Request, err error) {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		err = errUntrusted
	}
	if isRefusal(err) {
		p.flow.cut(err)
	}
	if p.flow.ctx.Err() != nil {
		return
	}
	p.flow.allowed()
	http.Error(w, fmt.Sprintf("amberbox: no response from %s", p.target.name), http.StatusBadGateway)
}

func (p *webProxy) dial(context.Context, string, string) (net.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn, err := p.flow.dialHost(p.target)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// close stops and waits for a dial that outlived its request.
func (p *webProxy) close() {
	p.flow.cancel(net.ErrClosed)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.transport.CloseIdleConnections()
}

// oneConn is a listener that yields one connection.
type oneConn struct {
	conn  net.Conn
	taken bool
}

func (l *oneConn) Accept() (net.Conn, error) {
	if l.taken {
		return nil, net.ErrClosed
	}
	l.taken = true
	return l.conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }
