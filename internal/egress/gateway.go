// Package egress is the gateway through which sandboxes reach the network.
//
// A sandbox's link leads nowhere. Its Gate accepts what the guest sends there,
// judges it by the rules bound to the gate, and dials out from the server's own
// namespace. No packet is forwarded, so a fault here means no network.
package egress

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"sync"

	"github.com/amberbox/amberbox/internal/pki"
)

// Config holds the operator's settings.
type Config struct {
	Resolver   string         // address and port; empty for those in the host's resolv.conf
	AllowCIDRs []netip.Prefix // special ranges that policies may allow
	Proxy      *url.URL       // an upstream HTTP proxy, or nil
	CADir      string         // keeps the CA that signs for hosts with secrets
	// Open, if set, is asked before anything new goes out, whatever the rules say.
	Open func() bool
	Log  *slog.Logger
}

// Gateway holds what the gates of one server share.
type Gateway struct {
	opened      []netip.Prefix
	proxy       *url.URL
	nameservers nameservers
	authority   *authority
	budget      *budget
	open        func() bool
	log         *slog.Logger

	mu    sync.Mutex
	gates map[*Gate]bool // nil once closed
}

// New returns a gateway, making its CA on first use.
func New(cfg Config) (*Gateway, error) {
	if cfg.Proxy != nil && (cfg.Proxy.Scheme != "http" || cfg.Proxy.Hostname() == "") {
		return nil, errors.New("the egress proxy must be a URL like http://proxy.example.com:3128")
	}
	servers, err := findNameservers(cfg.Resolver)
	if err != nil {
		return nil, err
	}
	authority, err := openAuthority(cfg.CADir)
	if err != nil {
		return nil, fmt.Errorf("open the gateway's CA: %w", err)
	}
	budget, err := newBudget()
	if err != nil {
		return nil, err
	}
	return &Gateway{
		opened:      cfg.AllowCIDRs,
		proxy:       cfg.Proxy,
		nameservers: servers,
		authority:   authority,
		budget:      budget,
		open:        cfg.Open,
		log:         cmp.Or(cfg.Log, slog.Default()),
		gates:       map[*Gate]bool{},
	}, nil
}

// CACert returns, as PEM, the certificate that guests must trust for secrets to work.
func (gw *Gateway) CACert() []byte { return pki.CertPEM(gw.authority.root) }

// Namespace is a sandbox's link.
type Namespace interface {
	// Do runs f on a thread inside the link's network namespace.
	Do(f func() error) error
}

// Attach opens a gate in ns, which must outlive it. The gate refuses everything
// until Bind.
func (gw *Gateway) Attach(ns Namespace) (*Gate, error) {
	g, err := openGate(gw, ns)
	if err != nil {
		return nil, fmt.Errorf("attach the gateway: %w", err)
	}
	gw.mu.Lock()
	closed := gw.gates == nil
	if !closed {
		gw.gates[g] = true
	}
	gw.mu.Unlock()
	if closed {
		_ = g.Close()
		return nil, errClosed
	}
	return g, nil
}

// Close closes every gate.
func (gw *Gateway) Close() error {
	gw.mu.Lock()
	gates := gw.gates
	gw.gates = nil
	gw.mu.Unlock()

	var errs []error
	for g := range gates {
		errs = append(errs, g.Close())
	}
	return errors.Join(errs...)
}

func (gw *Gateway) forget(g *Gate) {
	gw.mu.Lock()
	defer gw.mu.Unlock()
	delete(gw.gates, g)
}
