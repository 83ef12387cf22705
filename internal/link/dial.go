package link

import (
	"context"
	"net"
	"net/netip"

	"github.com/amberbox/amberbox/internal/wire"
)

// DialGuest connects to a TCP port of the guest from the gateway's address.
func (l *Link) DialGuest(ctx context.Context, port uint16) (net.Conn, error) {
	var conn *net.TCPConn
	err := l.Do(func() (err error) {
		dialer := net.Dialer{KeepAlive: -1}
		conn, err = dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, netip.AddrPortFrom(wire.GuestAddr, port))
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn, nil
}
