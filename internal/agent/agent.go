// Package agent is the host's client of the guest in one sandbox.
//
// The guest shares its kernel with untrusted code, so nothing that it says is
// trusted: every size and count is bounded here, and its errors are confined to
// the few types that a call can really end in. They are returned as fault errors.
package agent

import (
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"strings"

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
	// averageMessage bounds them further in a series that has few.
	averageMessage = 16 << 10
	// partBytes is the memory that an element of a message's list or map takes, however short it is.
	partBytes = 64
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

// Client calls one guest, and is safe for concurrent use.
type Client struct {
	dial  func(context.Context) (net.Conn, error)
	token string
	// idle holds the connection of the last call, which saves the next a handshake.
	// Whoever dials must close all connections when the guest is gone.
	idle     chan link
	defaults Defaults
	disk     Disk   // may be nil
	sent     func() // may be nil
}

// New returns a client of the guest that dial reaches.
func New(dial func(context.Context) (net.Conn, error), token string, defaults Defaults) *Client {
	return &Client{dial: dial, token: token, idle: make(chan link, 1), defaults: defaults}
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

// OnSent returns a copy of c that calls sent once it has no more need of a call's request.
func (c *Client) OnSent(sent func()) *Client {
	with := *c
	with.sent = sent
	return &with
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

// receiveSeries reads at most limit messages, up to an End. Parts counts the
// elements of a message's lists and maps, and is nil if it has none.
func receiveSeries[T any](call *call, limit int, parts func(T) int) ([]T, error) {
	items, room := []T{}, min(maxSeries, limit*averageMessage)
	for total := 0; ; {
		f, err := call.Next()
		if err != nil || f.Kind == wire.End {
			return items, err
		}
		if total += f.Size; total > room || len(items) == limit {
			return nil, fault.New(apiv1.ErrTooLarge, "the list has over %d entries or %d MiB; ask for less", limit, room>>20)
		}
		var item T
		if err := call.Decode(f, maxMessage, &item); err != nil {
			return nil, err
		}
		if items = append(items, item); parts != nil {
			total += parts(item) * partBytes
		}
	}
}

// clip returns at most limit bytes of s, as valid UTF-8.
func clip(s string, limit int) string {
	return strings.ToValidUTF8(s[:min(len(s), limit)], "")
}
