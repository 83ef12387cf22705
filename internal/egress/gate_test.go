package egress

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/testnet"
)

const (
	noHostRule    = "the network policy has no rule for this host"
	noAddressRule = "the network policy has no rule for this address and port"
	isDenyAll     = "the network policy is deny_all"
)

func TestClosedGates(t *testing.T) {
	for name, shut := range map[string]func(*guest){
		"never bound": func(*guest) {},
		"no policy":   func(g *guest) { g.bind() },
		"deny_all":    func(g *guest) { g.bind(allowAll, denyAll) },
		"malformed": func(g *guest) {
			g.bind(allowAll)
			require.Error(t, g.gate.Bind(Rules{Policies: []apiv1.NetworkPolicy{allowAll, allow(apiv1.Rule{Host: "*"})}}))
		},
		"closed": func(g *guest) {
			g.bind(allowAll)
			require.NoError(t, g.gateway.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			h, g := newHost(t, nil), guestOf(t, newGateway(t))
			shut(g)
			for _, port := range []uint16{testnet.EchoPort, 80, 443} {
				g.refused("tcp", at(h, port))
			}
			g.refused("udp", at(h, testnet.EchoPort))
			_, err := g.tryGet("https://" + h.Name)
			require.ErrorIs(t, err, errNoSuchHost)
			require.Zero(t, h.Contacts())
			require.Empty(t, world.Queries(h.Name))
		})
	}
}

func TestAttachAgain(t *testing.T) {
	h, g := newHost(t, nil), newGuest(t, allowAll)
	open := g.echo("tcp", h)
	g.echo("udp", h)
	require.NoError(t, g.gate.Close())
	requireRefused(t, poke(open))
	require.Zero(t, g.gateway.budget.used.Load())

	var err error
	g.gate, err = g.gateway.Attach(g.link)
	require.NoError(t, err)
	g.refused("tcp", at(h, testnet.EchoPort))
	g.bind(allowAll)
	g.echo("tcp", h)
}

func TestAllowAll(t *testing.T) {
	a, b, denied := newHost(t, nil), newHost(t, nil), newHost(t, nil)
	g := newGuest(t, apiv1.NetworkPolicy{Type: apiv1.AllowAll, DenyCIDRs: []string{denied.Addr.String()}})
	require.Equal(t, a.Name, g.get("https://"+a.Name))
	require.Equal(t, b.Name, g.get("http://"+b.Name))
	g.echo("tcp", a)
	g.echo("udp", b)
	require.ElementsMatch(t, []apiv1.Rule{https(a), plain(b), cidr(a, 7), cidr(b, 7)}, policy.Suggest(g.log()).Rules)

	_, err := g.tryGet("https://" + denied.Name)
	requireRefused(t, err)
	require.Equal(t, denied.Name, g.refusal("the network policy has this address in deny_cidrs").Host)
	require.Zero(t, denied.Contacts())

	g.refused("tcp", at(a, 9)) // nothing listens
	g.refused("udp", at(a, 9))
}

func TestHostRule(t *testing.T) {
	a, b := newHost(t, nil), newHost(t, nil)
	g := newGuest(t, allow(https(a)))
	require.Equal(t, a.Name, g.get("https://"+strings.ToUpper(a.Name)))
	require.Contains(t, g.log(), apiv1.Egress{Protocol: "https", Host: a.Name, Port: 443, Allowed: true})

	_, err := g.dialTLS(b, a.Name)
	require.NoError(t, err, "the name decides where the connection goes")
	_, err = g.dialTLS(a, b.Name)
	requireRefused(t, err)
	require.Equal(t, b.Name, g.refusal(noHostRule).Host)
	_, err = g.dialTLS(a, "sub."+a.Name)
	requireRefused(t, err)
	require.Zero(t, b.Contacts())
	require.Empty(t, world.Queries(b.Name))
	require.Len(t, world.Queries(a.Name), 1, "the guest's lookup serves the gateway too")

	contacts := a.Contacts()
	_, err = g.dialTLS(a, a.Addr.String()) // sends no name
	requireRefused(t, err)
	g.refusal(string(errNoServerName))
	for _, port := range []uint16{443, 80, testnet.EchoPort} {
		g.refused("tcp", at(a, port))
		g.refused("udp", at(a, port))
	}
	require.Equal(t, contacts, a.Contacts())
	require.Contains(t, g.log(), apiv1.Egress{Protocol: "http", Host: a.Name, Address: a.Addr.String(), Port: 80, Reason: noAddressRule})
}

func TestHostWithSeveralAddresses(t *testing.T) {
	h := newHost(t, nil)
	dead, err := world.NewAddress()
	require.NoError(t, err)
	world.Point(h.Name, world.Local, dead, h.Addr)
	require.Equal(t, h.Name, newGuest(t, allow(https(h))).get("https://"+h.Name))
}

// fragmenter splits the first TLS record into small ones, and sends each alone.
type fragmenter struct {
	net.Conn
	done bool
}

func (c *fragmenter) Write(p []byte) (int, error) {
	if c.done {
		return c.Conn.Write(p)
	}
	c.done = true
	for part := range slices.Chunk(p[5:], 61) {
		if _, err := c.Conn.Write(slices.Concat(p[:3], []byte{0, byte(len(part))}, part)); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func TestLargeFragmentedHello(t *testing.T) {
	h := newHost(t, nil)
	for _, p := range []apiv1.NetworkPolicy{allow(https(h)), allowAll} {
		g := newGuest(t, p)
		config := g.tlsConfig(h.Name)
		config.NextProtos = append(slices.Repeat([]string{strings.Repeat("x", 250)}, 50), "http/1.1")
		require.NoError(t, tls.Client(&fragmenter{Conn: g.dial("tcp", at(h, 443))}, config).Handshake())
		require.Equal(t, h.Name, g.log()[0].Host)
	}
}

func TestCIDRRule(t *testing.T) {
	a, b := newHost(t, nil), newHost(t, nil)
	g := newGuest(t, allow(cidr(a, testnet.EchoPort, 443)))
	g.echo("tcp", a)
	g.echo("udp", a)
	_, err := g.dialTLS(a, a.Name)
	require.NoError(t, err)
	g.refused("tcp", at(a, 80))
	g.refused("tcp", at(b, testnet.EchoPort))
	g.refused("udp", at(b, testnet.EchoPort))
	require.Equal(t, dns.RcodeNameError, g.lookup(a.Name, dns.TypeA).Rcode)
	require.Empty(t, world.Queries(a.Name))
	require.Zero(t, b.Contacts())
}

func TestHalfClose(t *testing.T) {
	conn := newGuest(t, allowAll).echo("tcp", newHost(t, nil))
	sent := make([]byte, 8<<20)
	rand.Read(sent)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, got))
}

func TestServerSpeaksFirstOnWebPorts(t *testing.T) {
	addr, err := world.NewAddress()
	require.NoError(t, err)
	g := newGuest(t, allowAll)
	for _, port := range []uint16{80, 443} {
		l, err := world.Listen(netip.AddrPortFrom(addr, port))
		require.NoError(t, err)
		conn := g.dial("tcp", netip.AddrPortFrom(addr, port))
		server, err := l.Accept()
		require.NoError(t, err)
		defer server.Close()
		fmt.Fprint(server, "220 ready")
		expect(t, conn, "220 ready")
		fmt.Fprint(conn, "hi")
		expect(t, server, "hi")
	}
}

func TestLargeDatagrams(t *testing.T) {
	conn := newGuest(t, allowAll).dial("udp", at(newHost(t, nil), testnet.EchoPort))
	for _, size := range []int{60000, 1, 1472, 9000} {
		payload := strings.Repeat("x", size)
		fmt.Fprint(conn, payload)
		expect(t, conn, payload)
	}
}

func TestOpenedRanges(t *testing.T) {
	h := newHost(t, nil)
	g := guestOf(t, newGateway(t, func(c *Config) { c.AllowCIDRs = nil }))
	for _, p := range []apiv1.NetworkPolicy{allowAll, allow(https(h)), allow(https(h), cidr(h))} {
		g.bind(p)
		_, err := g.tryGet("https://" + h.Name)
		requireRefused(t, err)
	}
	require.Zero(t, h.Contacts())
	require.Empty(t, policy.Suggest(g.log()).Rules)

	g.bindRules(Rules{Policies: []apiv1.NetworkPolicy{allow(https(h))}, OpenCIDRs: []netip.Prefix{world.Range}})
	require.Equal(t, h.Name, g.get("https://"+h.Name))
	g.refused("tcp", at(h, testnet.EchoPort))
}

func TestOwnAddressInOpenedRange(t *testing.T) {
	own := netip.AddrPortFrom(world.Local, 443)
	l, err := net.Listen("tcp", own.String())
	require.NoError(t, err)
	defer l.Close()
	world.Point("own.example.test", world.Local)

	g := newGuest(t, allowAll)
	g.refused("tcp", own)
	g.refused("udp", own)
	g.bind(allow(apiv1.Rule{Host: "own.example.test"}))
	_, err = g.tryGet("https://own.example.test")
	requireRefused(t, err)
	require.Contains(t, g.log(), apiv1.Egress{Protocol: "https", Host: "own.example.test", Port: 443, Reason: string(policy.OwnAddress)})

	require.NoError(t, l.(*net.TCPListener).SetDeadline(time.Now().Add(10*time.Millisecond)))
	_, err = l.Accept()
	require.Error(t, err)
}

// works sees that an HTTP/1.1 connection still gets a response.
func works(t *testing.T, conn net.Conn, h *testnet.Host) {
	t.Helper()
	body, err := request(conn, "GET / HTTP/1.1", "Host: "+h.Name)
	require.NoError(t, err)
	require.Equal(t, h.Name, body)
}

func TestBindCutsWhatItForbids(t *testing.T) {
	a, b := newHost(t, nil), newHost(t, nil)
	g := newGuest(t, allowAll)
	g.lookup(a.Name, dns.TypeA)
	verified, err := g.dialTLS(a, a.Name)
	require.NoError(t, err)
	posing := tls.Client(g.dial("tcp", at(b, 443)), &tls.Config{ServerName: a.Name, InsecureSkipVerify: true})
	works(t, posing, b)
	unread := g.dial("tcp", at(a, 80))
	works(t, unread, a)
	keptTCP, keptUDP, tcp, udp := g.echo("tcp", a), g.echo("udp", a), g.echo("tcp", b), g.echo("udp", b)

	g.bind(allow(https(a), plain(a), cidr(a, testnet.EchoPort)))
	received := b.Received()
	works(t, verified, a)
	ping(t, keptTCP)
	ping(t, keptUDP)
	for _, conn := range []net.Conn{posing, unread, tcp, udp} {
		requireRefused(t, poke(conn))
	}
	require.Equal(t, received, b.Received())

	byName, err := g.dialTLS(a, a.Name)
	require.NoError(t, err)
	byRequest := g.dial("tcp", at(a, 80))
	works(t, byRequest, a)
	g.bind(allowAll)
	works(t, byName, a)
	works(t, byRequest, a)

	g.bind(denyAll)
	for _, conn := range []net.Conn{verified, byName, byRequest, keptTCP, keptUDP} {
		requireRefused(t, poke(conn))
	}
	require.Contains(t, g.log(), apiv1.Egress{Protocol: "https", Host: a.Name, Port: 443, Reason: isDenyAll})
}

func TestNothingStaysOpenAfterBind(t *testing.T) {
	h, g := newHost(t, nil), newGuest(t, denyAll)
	for range 20 {
		g.bind(allowAll)
		conns := make([]net.Conn, 16)
		var dialers sync.WaitGroup
		for i := range conns {
			dialers.Go(func() { conns[i], _ = g.tryDial("tcp", at(h, testnet.EchoPort)) })
		}
		g.echo("tcp", h)
		g.bind(denyAll)
		dialers.Wait()
		for _, conn := range conns {
			if conn != nil {
				_, err := io.ReadAll(conn)
				requireRefused(t, err)
			}
		}
	}
}

func TestConnectionCap(t *testing.T) {
	h, g := newHost(t, nil), newGuest(t, allowAll)
	var last net.Conn
	for range connections.limit {
		last = g.echo("tcp", h)
	}
	g.refused("tcp", at(h, testnet.EchoPort))
	g.refusal(string(connections.full))

	neighbour := guestOf(t, g.gateway)
	neighbour.bind(allowAll)
	neighbour.echo("tcp", h)

	last.Close()
	require.Eventually(t, func() bool { _, err := g.tryGet("http://" + h.Name); return err == nil }, patience, time.Millisecond)
}

func TestUDPFlowCap(t *testing.T) {
	h, g := newHost(t, nil), newGuest(t, allowAll)
	for range udpFlows.limit {
		g.echo("udp", h)
	}
	g.refused("udp", at(h, testnet.EchoPort))
	g.refusal(string(udpFlows.full))
}

func TestLookupCap(t *testing.T) {
	g := newGuest(t, allowAll)
	for range lookups.limit {
		f, err := g.gate.begin(lookups, apiv1.Egress{})
		require.NoError(t, err)
		f.run(func() error { <-f.ctx.Done(); return nil })
	}
	_, err := g.gate.begin(lookups, apiv1.Egress{})
	require.ErrorIs(t, err, lookups.full)
}

func TestBudgetKeepsAReserve(t *testing.T) {
	h, gateway := newHost(t, nil), newGateway(t)
	gateway.budget.total = 40 * connections.descriptors
	greedy, modest := guestOf(t, gateway), guestOf(t, gateway)
	greedy.bind(allowAll)
	modest.bind(allowAll)
	for range 30 {
		greedy.echo("tcp", h)
	}
	greedy.refused("tcp", at(h, testnet.EchoPort))
	for range 10 {
		modest.echo("tcp", h)
	}
	modest.refused("tcp", at(h, testnet.EchoPort))
	modest.refusal(string(errBusy))
}

func TestRates(t *testing.T) {
	a, b, g := newHost(t, nil), newHost(t, nil), newGuest(t, allowAll)
	for _, limiter := range []*rate.Limiter{g.gate.dials, g.gate.names.queries} {
		limiter.SetBurst(1)
		limiter.SetLimit(rate.Every(time.Hour))
	}
	g.echo("tcp", a)
	g.refused("tcp", at(a, testnet.EchoPort))
	g.refusal(string(errDialRate))

	require.Len(t, g.lookup(a.Name, dns.TypeA).Answer, 1)
	require.Len(t, g.lookup(a.Name, dns.TypeA).Answer, 1, "the cache is not limited")
	require.Equal(t, dns.RcodeServerFailure, g.lookup(b.Name, dns.TypeA).Rcode)
	g.refusal(string(errQueryRate))
}

func TestUpstreamProxy(t *testing.T) {
	h, other := newHost(t, nil), newHost(t, nil)
	proxy, err := world.Proxy()
	require.NoError(t, err)
	g := guestOf(t, newGateway(t, func(c *Config) { c.Proxy = proxy.URL }))
	g.bind(allow(https(h), plain(h), cidr(h, testnet.EchoPort)))
	require.Equal(t, h.Name, g.get("https://"+h.Name))
	require.Equal(t, h.Name, g.get("http://"+h.Name))
	g.echo("tcp", h)
	g.refused("tcp", at(other, testnet.EchoPort))
	g.refused("udp", at(h, testnet.EchoPort))
	g.refusal(string(errProxiedUDP))
	require.Equal(t, []string{at(h, 443).String(), at(h, 80).String(), at(h, 7).String()}, proxy.Targets())

	g = guestOf(t, newGateway(t, func(c *Config) { c.Proxy = &url.URL{Scheme: "http", Host: proxy.URL.Host} }))
	g.bind(allowAll)
	g.refused("tcp", at(other, testnet.EchoPort))
	g.refusal("the upstream proxy answered 407")
	require.Zero(t, other.Contacts())
}

func TestBadConfig(t *testing.T) {
	_, err := New(Config{CADir: t.TempDir(), Resolver: "dns.example.com"})
	require.ErrorContains(t, err, "must be an address")
	_, err = New(Config{CADir: t.TempDir(), Proxy: &url.URL{Scheme: "socks5", User: url.UserPassword("u", "canary"), Host: "proxy.example.com"}})
	require.ErrorContains(t, err, "http://")
	require.NotContains(t, err.Error(), "canary")
}

// BenchmarkGate compares a host rule with a bare veth to the same host.
func BenchmarkGate(b *testing.B) {
	chunk := make([]byte, 1<<20)
	const chunks = 64
	h := newHost(b, func(w http.ResponseWriter, _ *http.Request) {
		for range chunks {
			_, _ = w.Write(chunk)
		}
	})
	g := newGuest(b, allow(https(h)))
	g.gate.dials.SetLimit(rate.Inf)
	for name, do := range map[string]func(func() error) error{"veth": func(f func() error) error { return f() }, "gate": g.ns.Do} {
		connect := func(b *testing.B) *tls.Conn {
			var conn net.Conn
			require.NoError(b, do(func() (err error) { conn, err = net.Dial("tcp", at(h, 443).String()); return err }))
			client := tls.Client(conn, g.tlsConfig(h.Name))
			require.NoError(b, client.Handshake())
			return client
		}
		b.Run("connect/"+name, func(b *testing.B) {
			for b.Loop() {
				connect(b).Close()
			}
		})
		b.Run("download/"+name, func(b *testing.B) {
			b.SetBytes(chunks << 20)
			for b.Loop() {
				conn := connect(b)
				fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
				_, err := io.Copy(io.Discard, conn)
				require.NoError(b, err)
				conn.Close()
			}
		})
	}
	b.Run("bind", func(b *testing.B) {
		for b.Loop() {
			g.bind(allow(https(h), apiv1.Rule{Host: "*.example.com"}), allowAll)
		}
	})
}
