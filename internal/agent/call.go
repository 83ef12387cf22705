package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/wire"
)

// A link is a connection to the guest.
type link struct {
	*wire.Conn
	socket net.Conn
}

// A call is a request in progress.
type call struct {
	link
	ctx    context.Context
	detach func() bool
	idle   chan<- link
	// whole is set once all of the reply has been read, so that the link can take another call.
	whole, closed atomic.Bool
}

// open sends a request. The caller must close the call.
func (c *Client) open(ctx context.Context, req wire.Request) (*call, error) {
	if c.sent != nil {
		defer c.sent()
	}
	req.User = cmp.Or(req.User, c.defaults.User)
	call := &call{ctx: ctx, idle: c.idle}
	select {
	case call.link = <-c.idle:
		// A request that was not sent whole has had no effect.
		if err := call.begin(req); !errors.Is(err, ErrDisconnected) {
			return call, err
		}
	default:
	}
	socket, err := c.dial(ctx)
	if err != nil {
		return nil, call.explain(fmt.Errorf("%w: %w", ErrDisconnected, err))
	}
	if tcp, ok := socket.(interface{ SetLinger(int) error }); ok {
		// A reset overtakes unsent data, so a cancel is prompt, and it leaves
		// neither side a socket in TIME_WAIT.
		_ = tcp.SetLinger(0)
	}
	call.link = link{wire.NewConn(socket), socket}
	_ = call.Send(wire.Hello, wire.Version, []byte(c.token)) // It is only queued.
	return call, call.begin(req)
}

// begin sends a request, and closes the call if it cannot.
func (c *call) begin(req wire.Request) error {
	socket := c.socket
	c.closed.Store(false)
	c.detach = context.AfterFunc(c.ctx, func() { socket.Close() })
	err := context.Cause(c.ctx)
	if err == nil {
		err = errors.Join(c.SendJSON(wire.Message, req), c.Flush())
	}
	if err != nil {
		c.Close()
	}
	return c.explain(err)
}

// do makes a whole call, of which receive reads the whole reply.
func (c *Client) do(ctx context.Context, req wire.Request, receive func(*call) error) error {
	call, err := c.open(ctx, req)
	if err != nil {
		return err
	}
	defer call.Close()
	err = receive(call)
	call.whole.Store(err == nil)
	return call.explain(err)
}

// sendBody returns the send of an upload that takes a body.
func sendBody(body io.Reader) func(*call) error {
	return func(call *call) error {
		if _, err := wire.Copy(call.BodyWriter(), body); err != nil {
			return err
		}
		return call.SendEnd()
	}
}

// upload is do for a call that has more to send. If that fails, as by reading a
// body, the call is cancelled and that error is returned.
func (c *Client) upload(ctx context.Context, req wire.Request, send, receive func(*call) error) error {
	return c.do(ctx, req, func(call *call) error { return call.exchange(send, receive) })
}

func (c *call) exchange(send, receive func(*call) error) error {
	// The guest may refuse at any point, which must stop the sending.
	var reply error
	var receiving sync.WaitGroup
	receiving.Go(func() {
		if reply = receive(c); reply != nil {
			c.socket.Close()
		}
	})
	err := send(c)
	if err == nil {
		err = c.Flush()
	}
	if err == nil || errors.Is(err, wire.ErrBroken) {
		receiving.Wait()
		return reply
	}
	c.socket.Close()
	receiving.Wait()
	return err
}

// Close ends the call, and cancels it if it is not over.
func (c *call) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	if c.detach() && c.whole.Load() {
		select {
		case c.idle <- c.link:
			return nil
		default:
		}
	}
	return c.socket.Close()
}

// explain turns an error of the protocol into the one that callers are promised.
func (c *call) explain(err error) error {
	if failure, ok := errors.AsType[*wire.Failure](err); ok {
		if !slices.Contains(guestErrors, failure.Type) {
			failure.Type = apiv1.ErrRuntime
		}
		return fault.New(failure.Type, "%s", clip(failure.Message, maxText))
	}
	switch {
	case errors.Is(err, wire.ErrBroken) && c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case errors.Is(err, wire.ErrTooLarge):
		return fault.New(apiv1.ErrTooLarge, "the command, its env and its stdin are over %d MiB together", (wire.MaxFrame+1)>>20)
	case errors.Is(err, wire.ErrProtocol):
		return fault.New(apiv1.ErrRuntime, "the sandbox gave an invalid reply (%v)", err)
	}
	return err
}
