// Package agent is the host's client of the guest in one sandbox.
//
// The guest shares its kernel with untrusted code, so nothing that it says is
// trusted: every size and count is bounded here, and its errors are confined to
// the few types that a call can really end in. They are returned as fault errors.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/wire"
)

// ErrDisconnected matches the error of a call whose connection could not be
// made, or broke. A command that had started may still be running.
var ErrDisconnected = wire.ErrBroken

const (
	// maxMessage bounds one message from the guest, which at most holds three paths.
	maxMessage = 96 << 10
	// maxSeries bounds the bytes of all the messages in a series.
	maxSeries = 64 << 20
	// maxText bounds a description or the message of an error.
	maxText = 1024
)

// guestErrors are the types of error that a guest may report. Any other could
// pass for the server's word on a key, credit or capacity.
var guestErrors = []string{
	apiv1.ErrInvalidRequest, apiv1.ErrNotFound, apiv1.ErrInvalidState, apiv1.ErrConflict,
	apiv1.ErrTooLarge, apiv1.ErrLimitExceeded, apiv1.ErrDiskFull,
}

// Defaults are the settings of a sandbox's image.
type Defaults struct {
	User    string
	WorkDir string
	// Env holds NAME=value pairs.
	Env []string
}

// Client calls one guest. It holds no connection, and is safe for concurrent use.
type Client struct {
	dial     func(context.Context) (net.Conn, error)
	token    string
	defaults Defaults
	disk     Disk // may be nil
}

// New returns a client of the guest that dial reaches.
func New(dial func(context.Context) (net.Conn, error), token string, defaults Defaults) *Client {
	return &Client{dial: dial, token: token, defaults: defaults}
}

// WithEnv returns a copy of c whose commands get env on top of what c gives them.
func (c *Client) WithEnv(env map[string]string) *Client {
	with := *c
	with.defaults.Env = slices.Clip(c.defaults.Env)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		with.defaults.Env = append(with.defaults.Env, name+"="+env[name])
	}
	return &with
}

// WithDefaults returns a copy of c with d laid over its defaults.
func (c *Client) WithDefaults(d apiv1.Defaults) *Client {
	with := c.WithEnv(d.Env)
	with.defaults.User, with.defaults.WorkDir = cmp.Or(d.User, c.defaults.User), cmp.Or(d.Cwd, c.defaults.WorkDir)
	return with
}

// Ping makes one round trip.
func (c *Client) Ping(ctx context.Context) error {
	return c.do(ctx, wire.Request{Op: wire.OpPing}, (*call).ReceiveEnd)
}

// KillLargest kills the user process with the most resident memory, and
// describes it. With no such process the error is a not-found fault.
func (c *Client) KillLargest(ctx context.Context) (description string, err error) {
	err = c.do(ctx, wire.Request{Op: wire.OpKillLargest}, func(call *call) error {
		return call.Receive(maxMessage, &description)
	})
	return clip(description, maxText), err
}

// A call is a request in progress.
type call struct {
	*wire.Conn
	ctx    context.Context
	socket net.Conn
	detach func() bool
}

// open sends a request. The caller must close the call.
func (c *Client) open(ctx context.Context, req wire.Request) (*call, error) {
	call := &call{ctx: ctx}
	socket, err := c.dial(ctx)
	if err != nil {
		return nil, call.explain(fmt.Errorf("%w: %w", ErrDisconnected, err))
	}
	if tcp, ok := socket.(interface{ SetLinger(int) error }); ok {
		// A reset overtakes unsent data, so a cancel is prompt, and it leaves
		// neither side a socket in TIME_WAIT.
		_ = tcp.SetLinger(0)
	}
	call.Conn, call.socket = wire.NewConn(socket), socket
	call.detach = context.AfterFunc(ctx, func() { socket.Close() })

	if req.User == "" {
		req.User = c.defaults.User
	}
	err = errors.Join(call.Send(wire.Hello, wire.Version, []byte(c.token)), call.SendJSON(wire.Message, req), call.Flush())
	if err != nil {
		call.Close()
		return nil, call.explain(err)
	}
	return call, nil
}

// do makes a whole call, of which receive reads the reply.
func (c *Client) do(ctx context.Context, req wire.Request, receive func(*call) error) error {
	call, err := c.open(ctx, req)
	if err != nil {
		return err
	}
	defer call.Close()
	return call.explain(receive(call))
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
	return c.do(ctx, req, func(call *call) error {
		// The guest may refuse at any point, which must stop the sending.
		var reply error
		var receiving sync.WaitGroup
		receiving.Go(func() {
			reply = receive(call)
			call.socket.Close()
		})
		err := send(call)
		if err == nil {
			err = call.Flush()
		}
		if err == nil || errors.Is(err, wire.ErrBroken) {
			receiving.Wait()
			return reply
		}
		call.socket.Close()
		receiving.Wait()
		return err
	})
}

// Close ends the call, and cancels it if it is not over.
func (c *call) Close() error {
	c.detach()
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

// receiveSeries reads at most limit messages, up to an End.
func receiveSeries[T any](call *call, limit int) ([]T, error) {
	items := []T{}
	for total := 0; ; {
		f, err := call.Next()
		if err != nil || f.Kind == wire.End {
			return items, err
		}
		if total += f.Size; total > maxSeries || len(items) == limit {
			return nil, fault.New(apiv1.ErrTooLarge, "the list has over %d entries or %d MiB; ask for less", limit, maxSeries>>20)
		}
		var item T
		if err := call.Decode(f, maxMessage, &item); err != nil {
			return nil, err
		}
		items = append(items, item)
	}
}

// clip returns at most limit bytes of s, as valid UTF-8.
func clip(s string, limit int) string {
	return strings.ToValidUTF8(s[:min(len(s), limit)], "")
}
