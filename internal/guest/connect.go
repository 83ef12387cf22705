package guest

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/amberbox/amberbox/apiv1"
)

// connectTimeout bounds the wait for a server whose backlog is full.
const connectTimeout = 30 * time.Second

// connect joins a call to a port on the sandbox's loopback.
func connect(c *call) error {
	local, err := dialLoopback(c.Port)
	if err != nil {
		return err
	}
	defer local.Close()
	if err := errors.Join(c.SendEnd(), c.Flush()); err != nil {
		return err
	}
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		// A server that has stopped reading may still have a reply to deliver.
		if _, err := io.Copy(local, c.BodyReader()); err == nil {
			_ = local.CloseWrite()
		}
		c.awaitHangUp()
		local.Close()
	}()
	if _, err := io.Copy(c.BodyWriter(), local); err != nil {
		return err
	}
	err = errors.Join(c.SendEnd(), c.Flush())
	<-hungUp
	return err
}

func dialLoopback(port uint16) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: connectTimeout, KeepAlive: -1}
	for _, addr := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		if conn, err := dialer.DialTCP(context.Background(), "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr, port)); err == nil {
			return conn, nil
		}
	}
	return nil, refuse(apiv1.ErrNotFound, "nothing listens on port %d", port)
}
