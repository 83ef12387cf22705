package testnet

import (
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
)

// EchoPort sends back what it gets, over UDP and TCP. Over TCP it speaks
// first, with Greeting, and ends when the client has.
const (
	EchoPort = 7
	Greeting = "hello\n"
)

// Host is a mock server with an address of its own.
type Host struct {
	Name string
	Addr netip.Addr

	contacts, received atomic.Int64
}

// Contacts counts the connections and datagrams that reached the host.
func (h *Host) Contacts() int64 { return h.contacts.Load() }

// Received counts the bytes that the host has read.
func (h *Host) Received() int64 { return h.received.Load() }

// Host starts a host that serves handler over HTTPS and HTTP, and EchoPort.
// A nil handler answers with the host's name.
func (w *World) Host(name string, handler http.Handler) (*Host, error) {
	if handler == nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, name) })
	}
	cert, err := w.CA.issue(name)
	if err != nil {
		return nil, err
	}
	h := &Host{Name: name}
	if h.Addr, err = w.NewAddress(); err != nil {
		return nil, err
	}
	web := &http.Server{
		Handler:   handler,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2", "http/1.1"}},
		ErrorLog:  slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	for port, serve := range map[uint16]func(net.Listener) error{
		443:      func(l net.Listener) error { return web.ServeTLS(l, "", "") },
		80:       web.Serve,
		EchoPort: echo,
	} {
		l, err := w.Listen(netip.AddrPortFrom(h.Addr, port))
		if err != nil {
			return nil, err
		}
		go func() { _ = serve(countingListener{l, h}) }()
	}
	udp, err := w.listenUDP(netip.AddrPortFrom(h.Addr, EchoPort))
	if err != nil {
		return nil, err
	}
	go h.echoDatagrams(udp)
	w.onClose(web)
	w.Point(name, h.Addr)
	return h, nil
}

// Listen listens on a TCP address of the world until the world closes.
func (w *World) Listen(addr netip.AddrPort) (l net.Listener, err error) {
	err = w.Do(func() (err error) {
		if l, err = net.Listen("tcp4", addr.String()); err == nil {
			w.onClose(closerFunc(func() error { l.Close(); return nil })) // its server may have closed it
		}
		return err
	})
	return l, err
}

func (w *World) listenUDP(addr netip.AddrPort) (conn net.PacketConn, err error) {
	err = w.Do(func() (err error) {
		if conn, err = net.ListenPacket("udp4", addr.String()); err == nil {
			w.onClose(conn)
		}
		return err
	})
	return conn, err
}

func echo(l net.Listener) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_, _ = io.WriteString(conn, Greeting)
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func (h *Host) echoDatagrams(conn net.PacketConn) {
	buf := make([]byte, 64<<10)
	for {
		n, from, err := conn.ReadFrom(buf)
		if err != nil {
			return
		}
		h.contacts.Add(1)
		h.received.Add(int64(n))
		_, _ = conn.WriteTo(buf[:n], from)
	}
}

type countingListener struct {
	net.Listener
	host *Host
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.host.contacts.Add(1)
	return countingConn{conn, l.host}, nil
}

type countingConn struct {
	net.Conn
	host *Host
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.host.received.Add(int64(n))
	return n, err
}
