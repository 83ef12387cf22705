package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/amberbox/amberbox/internal/policy"
)

var errHelloRead = errors.New("the ClientHello is read")

// serverName reads a ClientHello and returns its server name, or "". Of an
// encrypted ClientHello it is the outer name: the real thing cannot be told
// from the decoy that browsers always send.
func serverName(r io.Reader) (name string) {
	_ = tls.Server(readOnlyConn{r: io.LimitReader(r, maxHead)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = policy.Name(hello.ServerName)
			return nil, errHelloRead
		},
	}).Handshake()
	return name
}

// requestName reads the header of a plain HTTP request and returns its host, or "".
func requestName(r io.Reader) string {
	req, err := http.ReadRequest(bufio.NewReader(&fewLines{r: io.LimitReader(r, maxHead)}))
	if err != nil {
		return ""
	}
	return hostName(req.Host, policy.PortHTTP)
}

// fewLines ends after as many lines as an http.Server would read of a header.
// Parsed, short lines take twenty times their size.
type fewLines struct {
	r    io.Reader
	seen int
}

func (l *fewLines) Read(p []byte) (int, error) {
	if l.seen > 1+http.DefaultMaxHeaderValueCount {
		return 0, io.EOF
	}
	n, err := l.r.Read(p)
	l.seen += bytes.Count(p[:n], []byte("\n"))
	return n, err
}

// hostName returns the name in a Host header, or "" if it has none or names another port.
func hostName(header string, port uint16) string {
	return policy.Name(strings.TrimSuffix(header, ":"+strconv.Itoa(int(port))))
}

// readHello returns the server name that the guest sends in time, and the
// bytes that it took to learn it.
func readHello(guest net.Conn, timeout time.Duration) (name string, head []byte) {
	var read bytes.Buffer
	name = within(guest, timeout, func() string { return serverName(io.TeeReader(guest, &read)) })
	return name, read.Bytes()
}

// within gives read only so long to read from conn.
func within(conn net.Conn, timeout time.Duration, read func() string) string {
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	return read()
}

// A readOnlyConn lends crypto/tls its input, and drops the alerts.
type readOnlyConn struct {
	net.Conn
	r io.Reader
}

func (c readOnlyConn) Read(p []byte) (int, error)  { return c.r.Read(p) }
func (c readOnlyConn) Write(p []byte) (int, error) { return len(p), nil }

// A replayConn is a connection whose first bytes are read again.
type replayConn struct {
	net.Conn
	r io.Reader
}

func replay(conn net.Conn, head []byte) net.Conn {
	return replayConn{conn, io.MultiReader(bytes.NewReader(head), conn)}
}

func (c replayConn) Read(p []byte) (int, error) { return c.r.Read(p) }
