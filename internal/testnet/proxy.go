package testnet

import (
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
)

// Proxy is an HTTP proxy that tunnels to the world's hosts.
type Proxy struct {
	URL *url.URL // with the credentials that it demands

	world *World

	mu      sync.Mutex
	targets []string
}

// Proxy starts a proxy.
func (w *World) Proxy() (*Proxy, error) {
	addr, err := w.NewAddress()
	if err != nil {
		return nil, err
	}
	l, err := w.Listen(netip.AddrPortFrom(addr, 3128))
	if err != nil {
		return nil, err
	}
	p := &Proxy{world: w, URL: &url.URL{Scheme: "http", User: url.UserPassword("gateway", "p@ss"), Host: l.Addr().String()}}
	go func() { _ = http.Serve(l, http.HandlerFunc(p.tunnel)) }()
	return p, nil
}

// Targets returns what the proxy has been asked to connect to.
func (p *Proxy) Targets() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.targets)
}

func (p *Proxy) tunnel(w http.ResponseWriter, r *http.Request) {
	r.Header.Set("Authorization", r.Header.Get("Proxy-Authorization"))
	if user, password, _ := r.BasicAuth(); url.UserPassword(user, password).String() != p.URL.User.String() {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	p.mu.Lock()
	p.targets = append(p.targets, r.Host)
	p.mu.Unlock()

	var upstream net.Conn
	if p.world.Do(func() (err error) { upstream, err = net.Dial("tcp4", r.Host); return err }) != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer upstream.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(upstream, client)
		_ = upstream.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, upstream)
}
