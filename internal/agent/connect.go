package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/wire"
)

// ErrClosedPort is in the error of a Connect that failed because no server has the port.
var ErrClosedPort = errors.New("closed port")

// Conn is a TCP connection to a port in the sandbox. It reads io.EOF only if
// the server there has closed its side, and never because it was cut.
type Conn struct {
	net.Conn
	call *call
	body io.Reader
}

// Connect connects to a port on the sandbox's loopback, over IPv4 or else IPv6.
// The connection is closed when ctx ends.
func (c *Client) Connect(ctx context.Context, port uint16) (*Conn, error) {
	call, err := c.open(ctx, wire.Request{Op: wire.OpConnect, Port: port})
	if err != nil {
		return nil, err
	}
	if err := call.explain(call.ReceiveEnd()); err != nil {
		call.Close()
		if fault.Is(err, apiv1.ErrNotFound) {
			err = fault.New(apiv1.ErrRuntime, "nothing listens on port %d in the sandbox; start a server there, on localhost or on all addresses", port)
			err = fmt.Errorf("%w: %w", ErrClosedPort, err)
		}
		return nil, err
	}
	return &Conn{Conn: call.socket, call: call, body: call.BodyReader()}, nil
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.body.Read(p)
	return n, c.call.explain(err)
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.call.BodyWriter().Write(p)
	return n, c.call.explain(err)
}

// CloseWrite tells the server that no more will come. What was written is then
// delivered even after Close.
func (c *Conn) CloseWrite() error {
	if tcp, ok := c.Conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(-1)
	}
	return c.call.explain(errors.Join(c.call.SendEnd(), c.call.Flush()))
}

// Close ends the connection.
func (c *Conn) Close() error { return c.call.Close() }
