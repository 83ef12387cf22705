package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/link"
	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testnet"
	"github.com/amberbox/amberbox/internal/wire"
)

const patience = 20 * time.Second

var (
	world *testnet.World
	hosts atomic.Int32

	allowAll = apiv1.NetworkPolicy{Type: apiv1.AllowAll}
	denyAll  = apiv1.NetworkPolicy{Type: apiv1.DenyAll}
)

func TestMain(m *testing.M) {
	if err := runInWorld(m); err != nil {
		log.Fatal(err)
	}
}

func runInWorld(m *testing.M) (err error) {
	// A fuzz worker needs no network, and shares the namespace of a parent that has made the world.
	if slices.Contains(os.Args, "-test.fuzzworker") {
		m.Run()
		return nil
	}
	testbed.Isolate()
	if world, err = testnet.New(); err != nil {
		return err
	}
	defer world.Close()
	roots := filepath.Join(testbed.Scratch(), "roots.pem")
	if err := errors.Join(os.WriteFile(roots, world.CA.PEM, 0o600), os.Setenv("SSL_CERT_FILE", roots)); err != nil {
		return err
	}
	m.Run()
	return nil
}

// newHost starts a host under a name that no other test has.
func newHost(t testing.TB, handler http.HandlerFunc) *testnet.Host {
	var h http.Handler
	if handler != nil {
		h = handler
	}
	host, err := world.Host(fmt.Sprintf("host%d.example.test", hosts.Add(1)), h)
	require.NoError(t, err)
	return host
}

func at(h *testnet.Host, port uint16) netip.AddrPort { return netip.AddrPortFrom(h.Addr, port) }

func allow(rules ...apiv1.Rule) apiv1.NetworkPolicy {
	return apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: rules}
}

func https(h *testnet.Host) apiv1.Rule { return apiv1.Rule{Host: h.Name} }
func plain(h *testnet.Host) apiv1.Rule { return apiv1.Rule{Host: h.Name, Protocol: apiv1.ProtocolHTTP} }

func cidr(h *testnet.Host, ports ...int) apiv1.Rule {
	return apiv1.Rule{CIDR: h.Addr.String() + "/32", Ports: ports}
}

// A guest is a namespace that holds a link's eth0, as gVisor would.
type guest struct {
	t       testing.TB
	gateway *Gateway
	gate    *Gate
	link    *link.Link
	ns      *testnet.Namespace
	roots   *x509.CertPool

	mu     sync.Mutex
	events []apiv1.Egress
}

func newGateway(t testing.TB, options ...func(*Config)) *Gateway {
	cfg := Config{Resolver: world.Resolver.String(), AllowCIDRs: []netip.Prefix{world.Range}, CADir: t.TempDir()}
	for _, option := range options {
		option(&cfg)
	}
	gateway, err := New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, gateway.Close()) })
	return gateway
}

// newGuest returns a guest of a gateway of its own, bound to the policies.
func newGuest(t testing.TB, policies ...apiv1.NetworkPolicy) *guest {
	g := guestOf(t, newGateway(t))
	g.bind(policies...)
	return g
}

func guestOf(t testing.TB, gateway *Gateway) *guest {
	g := &guest{t: t, gateway: gateway, roots: x509.NewCertPool()}
	require.True(t, g.roots.AppendCertsFromPEM(slices.Concat(world.CA.PEM, gateway.CACert())))
	var err error
	g.link, err = link.New()
	require.NoError(t, err)
	g.ns, err = testnet.NewNamespace()
	require.NoError(t, err)
	require.NoError(t, g.link.Do(func() error {
		return netlink.LinkSetNsFd(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: link.GuestDevice}}, g.ns.FD())
	}))
	require.NoError(t, g.ns.Do(func() error {
		return errors.Join(
			testnet.AddAddress(link.GuestDevice, netip.PrefixFrom(wire.GuestAddr, 30)),
			netlink.RouteAdd(&netlink.Route{Gw: wire.GatewayAddr.AsSlice()}),
		)
	}))
	g.gate, err = gateway.Attach(g.link)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(g.gate.Close(), g.ns.Close(), g.link.Close())) })
	return g
}

func (g *guest) bind(policies ...apiv1.NetworkPolicy) { g.bindRules(Rules{Policies: policies}) }

func (g *guest) bindSecrets(p apiv1.NetworkPolicy, secrets ...Secret) {
	g.bindRules(Rules{Policies: []apiv1.NetworkPolicy{p}, Secrets: secrets})
}

func (g *guest) bindRules(r Rules) {
	r.Record = func(e apiv1.Egress) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.events = append(g.events, e)
	}
	require.NoError(g.t, g.gate.Bind(r))
}

func (g *guest) log() []apiv1.Egress {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.events)
}

// refusal waits for a refusal with that reason.
func (g *guest) refusal(reason string) (found apiv1.Egress) {
	g.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		for _, e := range g.log() {
			if !e.Allowed && e.Reason == reason {
				return e
			}
		}
	}
	require.Failf(g.t, "no such refusal", "want %q in %+v", reason, g.log())
	return found
}

func (g *guest) tryDial(network string, dst netip.AddrPort) (conn net.Conn, err error) {
	if err := g.ns.Do(func() error { conn, err = net.DialTimeout(network, dst.String(), patience); return err }); err != nil {
		return nil, err
	}
	g.t.Cleanup(func() { conn.Close() })
	return conn, conn.SetDeadline(time.Now().Add(patience))
}

func (g *guest) dial(network string, dst netip.AddrPort) net.Conn {
	g.t.Helper()
	conn, err := g.tryDial(network, dst)
	require.NoError(g.t, err)
	return conn
}

func (g *guest) tlsConfig(name string) *tls.Config {
	return &tls.Config{ServerName: name, RootCAs: g.roots}
}

// dialTLS connects to h's address, naming name.
func (g *guest) dialTLS(h *testnet.Host, name string) (*tls.Conn, error) {
	conn, err := g.tryDial("tcp", at(h, 443))
	if err != nil {
		return nil, err
	}
	client := tls.Client(conn, g.tlsConfig(name))
	return client, client.Handshake()
}

// echo opens a connection or flow to h's echo port, and sees that it works.
func (g *guest) echo(network string, h *testnet.Host) net.Conn {
	g.t.Helper()
	conn := g.dial(network, at(h, testnet.EchoPort))
	if network == "tcp" {
		expect(g.t, conn, testnet.Greeting)
	}
	ping(g.t, conn)
	return conn
}

func ping(t testing.TB, conn net.Conn) {
	t.Helper()
	_, err := io.WriteString(conn, "ping")
	require.NoError(t, err)
	expect(t, conn, "ping")
}

func expect(t testing.TB, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(r, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

// refused sees that sending to dst fails, and not by a timeout.
func (g *guest) refused(network string, dst netip.AddrPort) {
	g.t.Helper()
	conn, err := g.tryDial(network, dst)
	if err == nil {
		err = poke(conn)
	}
	requireRefused(g.t, err)
}

func poke(conn net.Conn) error {
	if _, err := io.WriteString(conn, "is anybody there?\r\n\r\n"); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func requireRefused(t testing.TB, err error) {
	t.Helper()
	require.True(t, errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EPIPE), "want a reset, got %v", err)
}

func (g *guest) exchange(network string, query *dns.Msg) (*dns.Msg, error) {
	conn, err := g.tryDial(network, dnsAddr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: patience}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	return reply, err
}

func (g *guest) lookup(name string, qtype uint16) *dns.Msg {
	g.t.Helper()
	reply, err := g.exchange("udp", new(dns.Msg).SetQuestion(name+".", qtype))
	require.NoError(g.t, err)
	return reply
}

var errNoSuchHost = errors.New("no such host")

// client resolves and connects as a program in the guest would.
func (g *guest) client() *http.Client {
	return &http.Client{Timeout: patience, Transport: &http.Transport{
		TLSClientConfig:   g.tlsConfig(""),
		ForceAttemptHTTP2: true,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			name, port, _ := net.SplitHostPort(address)
			reply, err := g.exchange("udp", new(dns.Msg).SetQuestion(name+".", dns.TypeA))
			if err != nil || len(reply.Answer) == 0 {
				return nil, errors.Join(errNoSuchHost, err)
			}
			return g.tryDial("tcp", netip.MustParseAddrPort(reply.Answer[0].(*dns.A).A.String()+":"+port))
		},
	}}
}

func (g *guest) tryGet(url string) (string, error) {
	resp, err := g.client().Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func (g *guest) get(url string) string {
	g.t.Helper()
	body, err := g.tryGet(url)
	require.NoError(g.t, err)
	return body
}
