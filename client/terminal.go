package client

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/coder/websocket"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/tunnel"
)

// Terminal is a command on a terminal in a sandbox. It reconnects by itself, and
// the output goes on where it stopped. It must be read, and must be closed.
type Terminal struct {
	SandboxID string
	// ID names the execution, for AttachTerminal and Signal.
	ID string

	client *Client
	ctx    context.Context
	stop   context.CancelCauseFunc
	output *io.PipeReader
	offset atomic.Int64
	result atomic.Pointer[apiv1.Execution]

	// mu is held while the WebSocket is replaced.
	mu   sync.Mutex
	ws   *websocket.Conn
	size apiv1.TerminalSize
}

// StartTerminal runs a command on a new terminal: with none, the user's login
// shell. Cancelling ctx detaches, and leaves the command running.
func (c *Client) StartTerminal(ctx context.Context, sandboxID string, req apiv1.Exec) (*Terminal, error) {
	req.Terminal, req.Background = cmp.Or(req.Terminal, &apiv1.TerminalSize{}), true
	started, err := c.Exec(ctx, sandboxID, req)
	if err != nil {
		return nil, err
	}
	return c.AttachTerminal(ctx, sandboxID, started.ID, 0)
}

// AttachTerminal attaches to a terminal, and skips offset bytes of its output.
// With an offset, it leaves a suspended sandbox asleep until a key is typed.
func (c *Client) AttachTerminal(ctx context.Context, sandboxID, id string, offset int64) (*Terminal, error) {
	t := &Terminal{SandboxID: sandboxID, ID: id, client: c}
	t.ctx, t.stop = context.WithCancelCause(ctx)
	t.offset.Store(offset)
	if err := t.connect(0); err != nil {
		t.stop(err)
		return nil, err
	}
	var screen *io.PipeWriter
	t.output, screen = io.Pipe()
	context.AfterFunc(t.ctx, func() { screen.CloseWithError(context.Cause(t.ctx)) })
	go func() { t.stop(t.follow(screen)) }()
	return t, nil
}

func (t *Terminal) connect(rule retryRule) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	query := queryOf(apiv1.OpenTerminal{ExecutionID: t.ID, Offset: t.offset.Load()})
	for name, values := range queryOf(t.size) {
		query[name] = values
	}
	ws, err := t.client.upgrade(t.ctx, request{path: route("/v1/sandboxes/%s/terminal", t.SandboxID), query: query, retry: rule})
	if err == nil {
		t.ws = ws
	}
	return err
}

// follow copies the output to screen, and returns io.EOF when the command has ended.
func (t *Terminal) follow(screen io.Writer) error {
	for pace := (backoff{limit: t.client.retryFor}); ; {
		err := t.receive(screen, func() { pace = backoff{limit: t.client.retryFor} })
		if !errors.Is(err, errStreamBroken) || !pace.wait(t.ctx, 0) {
			return err
		}
		if err := t.connect(always); err != nil {
			return fmt.Errorf("reattach to the terminal: %w", err)
		}
	}
}

// receive reads the present WebSocket to its end.
func (t *Terminal) receive(screen io.Writer, connected func()) error {
	defer func() { _ = t.ws.CloseNow() }()
	for {
		kind, data, err := t.ws.Read(t.ctx)
		if err != nil {
			return fmt.Errorf("%w: %s", errStreamBroken, err.Error())
		}
		if kind == websocket.MessageBinary {
			if _, err := screen.Write(data); err != nil {
				return err
			}
			t.offset.Add(int64(len(data)))
			continue
		}
		var control apiv1.Control
		if err := json.Unmarshal(data, &control); err != nil {
			return fmt.Errorf("decode the server's control: %w", err)
		}
		switch {
		case control.Type == apiv1.ControlReady, control.Type == apiv1.ControlKeepAlive: // Ready waits for a suspended sandbox.
			connected()
		case control.Type == apiv1.ControlOffset:
			t.offset.Store(control.Offset)
		case control.Type == apiv1.ControlExit:
			t.result.Store(control.Execution)
			return io.EOF
		case control.Error != nil:
			return control.Error
		}
	}
}

// Read reads the terminal's output. It returns io.EOF when the command has ended.
func (t *Terminal) Read(p []byte) (int, error) { return t.output.Read(p) }

// Write types keys, which wakes the sandbox. While the server is away it waits;
// only keys that were in flight when the connection broke can be lost.
func (t *Terminal) Write(p []byte) (n int, _ error) {
	for keys := range slices.Chunk(p, apiv1.MaxFrameBytes) {
		if err := t.send(func() error { return t.ws.Write(t.ctx, websocket.MessageBinary, keys) }); err != nil {
			return n, err
		}
		n += len(keys)
	}
	return n, nil
}

// Resize changes the terminal's size.
func (t *Terminal) Resize(size apiv1.TerminalSize) error {
	return t.send(func() error {
		t.size = size
		return tunnel.Send(t.ctx, t.ws, apiv1.Control{Type: apiv1.ControlResize, TerminalSize: size})
	})
}

// send calls write, with the lock held, until it meets a WebSocket that works.
func (t *Terminal) send(write func() error) error {
	for pace := (backoff{limit: t.client.retryFor}); ; {
		t.mu.Lock()
		err := write()
		t.mu.Unlock()
		if err == nil || !pace.wait(t.ctx, 0) {
			return err
		}
	}
}

// Offset returns where in the output a later AttachTerminal would go on, once
// Read has returned an error.
func (t *Terminal) Offset() int64 { return t.offset.Load() }

// Result returns how the command ended, once Read has returned io.EOF, and nil until then.
func (t *Terminal) Result() *apiv1.Execution { return t.result.Load() }

// Close detaches, and leaves the command running.
func (t *Terminal) Close() error {
	t.stop(nil)
	return nil
}
