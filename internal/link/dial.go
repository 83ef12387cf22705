package link

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/wire"
)

// DialGuest connects to a TCP port of the guest from the gateway's address. It
// holds no thread while it waits, which may be for as long as the guest likes.
func (l *Link) DialGuest(ctx context.Context, port uint16) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Control: l.replaceSocket}
	conn, err := dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, netip.AddrPortFrom(wire.GuestAddr, port))
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// replaceSocket swaps a dialer's unused socket for one made in the namespace.
func (l *Link) replaceSocket(_, _ string, unused syscall.RawConn) error {
	return l.Do(func() error {
		inside, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(inside)
		closed := unused.Control(func(fd uintptr) { err = unix.Dup3(inside, int(fd), unix.O_CLOEXEC) })
		return cmp.Or(closed, err)
	})
}
