package egress

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

type udpKey struct{ from, to netip.AddrPort }

// forwardDatagram sends on the first datagrams of a flow. Once the flow has a
// socket of its own in the link, the kernel delivers the rest there.
func (g *Gate) forwardDatagram(_ *net.UDPConn, d datagram) {
	key := udpKey{d.from, d.to}
	upstream, open := g.udp.Load(key)
	if !open {
		var err error
		if upstream, err = g.openUDP(key); err != nil {
			g.unreachable(key)
			return
		}
	}
	_, _ = upstream.(*net.UDPConn).Write(d.payload)
}

func (g *Gate) openUDP(key udpKey) (*net.UDPConn, error) {
	f, err := g.begin(udpFlows, g.describe("udp", key.to))
	if err != nil {
		return nil, err
	}
	guest, upstream, err := f.connectUDP(key)
	if err != nil {
		f.end(err)
		return nil, err
	}
	f.allowed()
	g.udp.Store(key, upstream)
	f.run(func() error {
		defer g.udp.Delete(key)
		err := f.relayUDP(guest, upstream, key.to)
		if errors.Is(err, unix.ECONNREFUSED) {
			g.unreachable(key)
		}
		return err
	})
	return upstream, nil
}

// connectUDP opens a socket to the destination, and one in the link that poses as it.
func (f *flow) connectUDP(key udpKey) (guest, upstream *net.UDPConn, err error) {
	conn, err := f.dial("udp4", key.to, func(rules *ruleset) error { return rules.Address(key.to) })
	if err != nil {
		return nil, nil, err
	}
	err = f.gate.ns.Do(func() (err error) {
		dialer := net.Dialer{Control: transparent}
		guest, err = dialer.DialUDP(f.ctx, "udp4", key.to, key.from)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return guest, conn.(*net.UDPConn), f.hold(&f.guest, guest)
}

// relayUDP copies both ways until the flow falls idle or fails, and returns
// what ended the upstream side.
func (f *flow) relayUDP(guest, upstream *net.UDPConn, dst netip.AddrPort) error {
	idle := udpIdleTimeout
	if dst.Port() == dnsPort {
		idle = dnsIdleTimeout // resolvers take a new port for each query
	}
	touch := func() { _ = upstream.SetReadDeadline(time.Now().Add(idle)) }
	pump := func(to, from *net.UDPConn) error {
		for {
			if err := receive(from, func(d datagram) { touch(); _, _ = to.Write(d.payload) }); err != nil {
				f.cut(err)
				return err
			}
		}
	}
	touch()
	var sender sync.WaitGroup
	sender.Go(func() { _ = pump(upstream, guest) })
	defer sender.Wait()
	return pump(guest, upstream)
}

// unreachable tells the guest by ICMP that its datagram went nowhere, so that
// it need not wait for a timeout.
func (g *Gate) unreachable(key udpKey) {
	if !g.icmp.Allow() {
		return
	}
	const udpHeaderLen, portUnreachable = 8, 3
	header := ipv4.Header{
		Version: ipv4.Version, Len: ipv4.HeaderLen, TotalLen: ipv4.HeaderLen + udpHeaderLen, TTL: 1,
		Protocol: unix.IPPROTO_UDP, Src: key.from.Addr().AsSlice(), Dst: key.to.Addr().AsSlice(),
	}
	quoted, err := header.Marshal()
	if err != nil {
		return
	}
	for _, field := range []uint16{key.from.Port(), key.to.Port(), udpHeaderLen, 0} {
		quoted = binary.BigEndian.AppendUint16(quoted, field)
	}
	message := icmp.Message{Type: ipv4.ICMPTypeDestinationUnreachable, Code: portUnreachable, Body: &icmp.DstUnreach{Data: quoted}}
	packet, err := message.Marshal(nil)
	if err != nil {
		return
	}
	_ = g.ns.Do(func() error {
		conn, err := net.DialIP("ip4:1", nil, &net.IPAddr{IP: header.Src})
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write(packet)
		return err
	})
}
