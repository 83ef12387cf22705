package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/link"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/wire"
)

const retryPause = 100 * time.Millisecond // after a listener fails, as for want of descriptors

var (
	errClosed = errors.New("the gateway is closed")

	proxyAddr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), link.ProxyPort)
	dnsAddr   = netip.AddrPortFrom(wire.GatewayAddr, dnsPort)
)

// Gate is one sandbox's way out.
type Gate struct {
	gateway   *Gateway
	ns        Namespace
	names     *resolver
	listeners []io.Closer
	udp       sync.Map // of udpKey to the upstream *net.UDPConn

	intake, dials, icmp *rate.Limiter

	ctx   context.Context // ends with the gate
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu    sync.Mutex
	rules atomic.Pointer[ruleset] // written under mu
	flows map[*flow]claim
	open  map[*class]int
}

func openGate(gw *Gateway, ns Namespace) (*Gate, error) {
	g := &Gate{
		gateway: gw,
		ns:      ns,
		names:   newResolver(gw.nameservers),
		intake:  rate.NewLimiter(intakeRate, intakeBurst),
		dials:   rate.NewLimiter(dialRate, dialBurst),
		icmp:    rate.NewLimiter(icmpRate, icmpBurst),
		flows:   map[*flow]claim{},
		open:    map[*class]int{},
	}
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.rules.Store(&ruleset{Matcher: policy.Closed()})
	err := ns.Do(func() error {
		return errors.Join(
			g.listenTCP(proxyAddr, (*flow).serveTCP),
			g.listenTCP(dnsAddr, (*flow).serveDNS),
			g.listenUDP(proxyAddr, g.forwardDatagram),
			g.listenUDP(dnsAddr, g.answerDatagram),
		)
	})
	if err != nil {
		_ = g.Close()
		return nil, err
	}
	return g, nil
}

// Bind puts r in force. When it returns, all that r forbids has ended, and so
// have the connections to hosts whose secrets changed. It fails only for a
// malformed policy, and then the gate refuses everything.
func (g *Gate) Bind(r Rules) error {
	rules, err := compile(r, g.gateway.opened)

	forbidden := map[*flow]error{}
	g.mu.Lock()
	g.rules.Store(rules)
	for f, claim := range g.flows {
		if claim == nil {
			continue
		}
		if refusal := claim(rules); refusal != nil {
			forbidden[f] = refusal
		}
	}
	g.mu.Unlock()

	for f, refusal := range forbidden {
		f.cut(refusal)
	}
	for f := range forbidden {
		<-f.done
	}
	return err
}

// Close resets every connection, stops listening and waits for all that the
// gate started. Closing twice succeeds.
func (g *Gate) Close() error {
	g.mu.Lock()
	g.stop()
	listeners := g.listeners
	g.listeners = nil
	for f := range g.flows {
		f.cut(errClosed)
	}
	g.mu.Unlock()

	var errs []error
	for _, l := range listeners {
		errs = append(errs, l.Close())
	}
	g.tasks.Wait()
	g.gateway.forget(g)
	return errors.Join(errs...)
}

func (g *Gate) listenTCP(addr netip.AddrPort, serve func(*flow, *net.TCPConn) error) error {
	config := net.ListenConfig{Control: transparent, KeepAlive: -1}
	config.SetMultipathTCP(false)
	l, err := config.Listen(g.ctx, "tcp4", addr.String())
	if err != nil {
		return err
	}
	g.serve(l, func() error {
		guest, err := l.(*net.TCPListener).AcceptTCP()
		if err != nil {
			return err
		}
		f, err := g.begin(connections, g.describe("tcp", destination(guest)))
		if err != nil {
			reset(guest)
			return nil
		}
		f.run(func() error {
			if err := f.hold(&f.guest, guest); err != nil {
				return err
			}
			return serve(f, guest)
		})
		return nil
	})
	return nil
}

func (g *Gate) listenUDP(addr netip.AddrPort, handle func(*net.UDPConn, datagram)) error {
	config := net.ListenConfig{Control: transparent}
	l, err := config.ListenPacket(g.ctx, "udp4", addr.String())
	if err != nil {
		return err
	}
	conn := l.(*net.UDPConn)
	g.serve(conn, func() error {
		return receive(conn, func(d datagram) {
			// Any other address is local here, so a reply to it would come back to the gate.
			if d.from.Addr() == wire.GuestAddr {
				handle(conn, d)
			}
		})
	})
	return nil
}

// serve calls next, which takes one arrival from l, until the gate closes.
func (g *Gate) serve(l io.Closer, next func() error) {
	g.listeners = append(g.listeners, l)
	g.tasks.Go(func() {
		for g.intake.Wait(g.ctx) == nil {
			if err := next(); err != nil && g.ctx.Err() == nil {
				g.gateway.log.Warn("egress listener failed", "error", err)
				time.Sleep(retryPause)
			}
		}
	})
}

// describe is the log's entry for traffic to dst of which nothing has been
// read. Its host is the name that last resolved to that address.
func (g *Gate) describe(protocol string, dst netip.AddrPort) apiv1.Egress {
	if dst == dnsAddr {
		return apiv1.Egress{Protocol: "dns"}
	}
	return apiv1.Egress{Protocol: protocol, Host: g.names.nameOf(dst.Addr()), Address: dst.Addr().String(), Port: int(dst.Port())}
}

// record logs e as refused if outcome is a Refusal, and else as allowed.
func (g *Gate) record(e apiv1.Egress, outcome error) {
	refusal, refused := errors.AsType[policy.Refusal](outcome)
	e.Allowed, e.Reason = !refused, string(refusal)
	if record := g.rules.Load().record; record != nil {
		record(e)
	}
}

func isRefusal(err error) bool {
	_, is := errors.AsType[policy.Refusal](err)
	return is
}
