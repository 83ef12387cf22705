package agent

import (
	"context"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/wire"
)

// Resize changes the size of the terminal that an execution was started with.
func (c *Client) Resize(ctx context.Context, id string, size apiv1.TerminalSize) error {
	return c.do(ctx, wire.Request{Op: wire.OpResize, Execution: id, Size: size}, (*call).ReceiveEnd)
}

// Type sends keys to an execution's terminal. A call that was disconnected may
// be repeated with the same stamp, if that is not empty: the keys arrive once.
func (c *Client) Type(ctx context.Context, id, stamp string, keys []byte) error {
	return c.do(ctx, wire.Request{Op: wire.OpType, Execution: id, Stamp: stamp, Keys: keys}, (*call).ReceiveEnd)
}
