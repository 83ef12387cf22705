// Package tunnel carries a TCP connection over a WebSocket. Binary frames are
// its bytes, and an eof control closes one direction.
package tunnel

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/coder/websocket"

	"github.com/amberbox/amberbox/apiv1"
)

// ErrCut matches the error of a tunnel that ended without an eof.
var ErrCut = errors.New("the connection was cut")

// Stream is a connection whose directions end separately, such as a *net.TCPConn.
type Stream interface {
	io.ReadWriter
	CloseWrite() error
}

// Splice copies each stream to the other until both have ended or one fails.
// The caller must then close both.
func Splice(a, b Stream) error {
	ended := make(chan error, 2)
	relay := func(dst, src Stream) {
		_, err := io.Copy(dst, src)
		if err == nil {
			err = dst.CloseWrite()
		}
		ended <- err
	}
	go relay(a, b)
	go relay(b, a)
	if err := <-ended; err != nil {
		return err
	}
	return <-ended
}

// Conn is one end of a tunnel. One goroutine may read while another writes.
type Conn struct {
	ctx      context.Context
	ws       *websocket.Conn
	incoming *io.PipeReader
	// readAll and wroteAll are set by an eof in each direction.
	readAll, wroteAll atomic.Bool
	done              chan struct{}
}

// New returns the tunnel that ws carries until ctx ends.
func New(ctx context.Context, ws *websocket.Conn) *Conn {
	ws.SetReadLimit(apiv1.MaxFrameBytes)
	r, w := io.Pipe()
	c := &Conn{ctx: ctx, ws: ws, incoming: r, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		defer context.AfterFunc(ctx, func() { w.CloseWithError(ErrCut) })()
		w.CloseWithError(fmt.Errorf("%w: %s", ErrCut, c.receive(w).Error()))
	}()
	return c
}

// receive reads frames until the WebSocket ends, which may be long after an eof.
func (c *Conn) receive(w *io.PipeWriter) error {
	for {
		kind, data, err := c.ws.Read(c.ctx)
		if err != nil {
			return err
		}
		var control apiv1.Control
		if kind == websocket.MessageBinary {
			_, err = w.Write(data)
		} else if err = json.Unmarshal(data, &control); control.Type == apiv1.ControlEOF {
			c.readAll.Store(true)
			w.Close()
		}
		if err != nil {
			return err
		}
	}
}

func (c *Conn) Read(p []byte) (int, error) { return c.incoming.Read(p) }

func (c *Conn) Write(p []byte) (n int, _ error) {
	for frame := range slices.Chunk(p, apiv1.MaxFrameBytes) {
		if err := c.ws.Write(c.ctx, websocket.MessageBinary, frame); err != nil {
			return n, err
		}
		n += len(frame)
	}
	return n, nil
}

// CloseWrite tells the peer that no more will come.
func (c *Conn) CloseWrite() error {
	c.wroteAll.Store(true)
	return Send(c.ctx, c.ws, apiv1.Control{Type: apiv1.ControlEOF})
}

// Close ends a client's tunnel. If both directions have ended, it first waits
// for the server to hang up, which it does when it has delivered everything.
func (c *Conn) Close() error {
	if c.readAll.Load() && c.wroteAll.Load() {
		<-c.done
	}
	_ = c.ws.CloseNow() // It fails if the server was first.
	return c.incoming.Close()
}

// Send sends a control as a text frame.
func Send(ctx context.Context, ws *websocket.Conn, control apiv1.Control) error {
	text, err := json.Marshal(control)
	if err != nil {
		return err
	}
	return ws.Write(ctx, websocket.MessageText, text)
}
