package egress

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/policy"
)

const maxDialAttempts = 4 // addresses of one name

const (
	errUnresolved policy.Refusal = "the name does not resolve to an IPv4 address"
	errProxiedUDP policy.Refusal = "UDP cannot pass the upstream proxy"
)

// A target is a host that a guest named, and the secrets that its connection uses.
type target struct {
	name    string
	dialled netip.AddrPort // the guest's choice, which counts for the port alone
	secrets []Secret
}

// claim is that of a connection to t that has no address yet.
func (t target) claim(rules *ruleset) error {
	return cmp.Or(rules.Host(t.name, t.dialled.Port()), rules.sameSecrets(t.name, t.dialled.Port(), t.secrets))
}

// dialHost resolves t, and connects to the first of its addresses that is
// allowed and answers.
func (f *flow) dialHost(t target) (*net.TCPConn, error) {
	if err := f.admit(t.claim); err != nil {
		return nil, err
	}
	found, err := f.gate.names.addresses(f.ctx, t.name)
	if isRefusal(err) {
		return nil, err
	}
	if len(found.addrs) == 0 {
		return nil, errUnresolved
	}
	addrs := found.addrs
	if i := slices.Index(addrs, t.dialled.Addr()); i > 0 {
		addrs = slices.Concat(addrs[i:], addrs[:i]) // a guest that tries each in turn gets each
	}

	var failure error
	for _, addr := range addrs[:min(len(addrs), maxDialAttempts)] {
		dst := netip.AddrPortFrom(addr, t.dialled.Port())
		conn, err := f.dial("tcp4", dst, func(rules *ruleset) error { return cmp.Or(t.claim(rules), rules.HostAt(t.name, dst)) })
		if err == nil {
			return conn.(*net.TCPConn), nil
		}
		if failure == nil || !isRefusal(err) {
			failure = err
		}
	}
	return nil, failure
}

// dial is the only way out: it connects the flow to dst if c is admitted.
func (f *flow) dial(network string, dst netip.AddrPort, c claim) (net.Conn, error) {
	if err := f.admit(c); err != nil {
		return nil, err
	}
	if !f.gate.dials.Allow() {
		return nil, errDialRate
	}
	if err := refuseOwn(dst.Addr()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(f.ctx, dialTimeout)
	defer cancel()

	var conn net.Conn
	var err error
	switch proxy := f.gate.gateway.proxy; {
	case proxy == nil:
		conn, err = new(net.Dialer).DialContext(ctx, network, dst.String())
	case network == "tcp4":
		conn, err = dialThrough(ctx, proxy, dst)
	default:
		err = errProxiedUDP
	}
	if err != nil {
		return nil, err
	}
	return conn, f.hold(&f.upstream, conn)
}

// refuseOwn refuses an address that the host would deliver to itself. It asks
// the kernel each time, since a host's addresses change.
func refuseOwn(addr netip.Addr) error {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if errors.Is(err, unix.ENETUNREACH) || errors.Is(err, unix.EHOSTUNREACH) {
		return nil // a proxy may still get there
	}
	if err != nil {
		return fmt.Errorf("find the route to %s: %w", addr, err)
	}
	if slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Type != unix.RTN_UNICAST }) {
		return policy.OwnAddress
	}
	return nil
}

// dialThrough opens a tunnel to dst through an HTTP proxy.
func dialThrough(ctx context.Context, proxy *url.URL, dst netip.AddrPort) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), "80")))
	if err != nil {
		return nil, policy.Refusal("the upstream proxy cannot be reached")
	}
	keep := context.AfterFunc(ctx, func() { conn.Close() })
	err = openTunnel(conn, proxy.User, dst)
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func openTunnel(conn net.Conn, user *url.Userinfo, dst netip.AddrPort) error {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: dst.String()}, Host: dst.String(), Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		req.Header.Set("Proxy-Authorization", basicAuth(user.Username(), password))
	}
	if err := req.Write(conn); err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(byteReader{io.LimitReader(conn, maxHead)}), req) //nolint:bodyclose // The body is the tunnel.
	if err != nil {
		return err
	}
	if resp.StatusCode/100 != 2 {
		return policy.Refusal(fmt.Sprintf("the upstream proxy answered %d", resp.StatusCode))
	}
	return nil
}

// A byteReader keeps a bufio.Reader from reading ahead, here into the greeting
// of a server that speaks first.
type byteReader struct{ io.Reader }

func (r byteReader) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }
