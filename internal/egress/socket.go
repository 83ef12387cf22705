package egress

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// transparent lets a socket in a link take any address as its own, and report
// the address that each datagram was sent to.
func transparent(_, _ string, raw syscall.RawConn) error {
	var err error
	closed := raw.Control(func(fd uintptr) {
		err = errors.Join(
			unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
			unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1),
			unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_RECVORIGDSTADDR, 1),
		)
	})
	return errors.Join(closed, err)
}

// destination is the address that the guest dialled.
func destination(guest *net.TCPConn) netip.AddrPort {
	return guest.LocalAddr().(*net.TCPAddr).AddrPort()
}

// reset closes conns and drops what they have not sent, so that no peer takes
// the end for a clean one. That holds even if closing one makes a goroutine
// close the next.
func reset(conns ...net.Conn) {
	for _, conn := range conns {
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
	}
	for _, conn := range conns {
		conn.Close()
	}
}

// A datagram's payload is valid only during the call that it is passed to.
type datagram struct {
	payload  []byte
	from, to netip.AddrPort // to is known only on a transparent socket
}

type datagramBuffer struct {
	payload [64 << 10]byte
	control [64]byte
}

var datagramBuffers = sync.Pool{New: func() any { return new(datagramBuffer) }}

// receive passes the next datagram to handle. It holds no buffer while it waits.
func receive(conn *net.UDPConn, handle func(datagram)) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var (
		buf         *datagramBuffer
		n, controlN int
		from        unix.Sockaddr
	)
	if closed := raw.Read(func(fd uintptr) bool {
		buf = datagramBuffers.Get().(*datagramBuffer)
		n, controlN, _, from, err = unix.Recvmsg(int(fd), buf.payload[:], buf.control[:], 0)
		if errors.Is(err, unix.EAGAIN) {
			datagramBuffers.Put(buf)
			buf = nil
		}
		return buf != nil
	}); closed != nil {
		return closed
	}
	defer datagramBuffers.Put(buf)
	if err != nil {
		return err
	}
	d := datagram{payload: buf.payload[:n], from: addrPort(from)}
	if messages, _ := unix.ParseSocketControlMessage(buf.control[:controlN]); len(messages) > 0 {
		to, _ := unix.ParseOrigDstAddr(&messages[0])
		d.to = addrPort(to)
	}
	handle(d)
	return nil
}

func addrPort(sa unix.Sockaddr) netip.AddrPort {
	if sa, ok := sa.(*unix.SockaddrInet4); ok {
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	}
	return netip.AddrPort{}
}
