package api

import (
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"math"
	"net/http"
	"sync"

	"github.com/coder/websocket"
	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/tunnel"
)

func (d *door) registerTerminal() {
	o := op("openTerminal", "GET /sandboxes/{id}/terminal", "Start a terminal, or attach to one")
	o.Description = "A WebSocket. Binary frames are keys and output. Text frames are JSON with a type: resize from the client; ready, offset, keep_alive, and then exit or error from the server."
	handle(d, answers(o, http.StatusSwitchingProtocols, content[apiv1.Control](d)), d.openTerminal)
}

type terminalRequest struct {
	ByID
	Raw
	apiv1.OpenTerminal
	apiv1.TerminalSize
}

// A terminal joins a WebSocket to an execution, across the sandbox's runs.
type terminal struct {
	// The request's ExecutionID and Offset keep up with the terminal.
	terminalRequest
	door *door
	line *control.Line
	w    http.ResponseWriter
	// ws is set once the request has been answered, unless that was a refusal.
	ws       *websocket.Conn
	answered bool
	ready    bool
	// sized gives the terminal the request's size, before any that comes later.
	sized sync.Once
}

func (d *door) openTerminal(ctx context.Context, c control.Caller, in *terminalRequest) (*huma.StreamResponse, error) {
	switch {
	case in.ExecutionID != "" && in.Command+in.User+in.Cwd != "":
		return nil, fault.Invalid("command, user and cwd are for a new terminal; leave them out with execution_id")
	case in.ExecutionID == "" && in.Offset != 0:
		return nil, fault.Invalid("offset is for attaching; give execution_id too")
	}
	return d.onLine(ctx, c, in.ID, control.Write, func(w http.ResponseWriter, line *control.Line) error {
		if err := in.needWebSocket(); err != nil {
			return err
		}
		t := &terminal{terminalRequest: *in, door: d, line: line, w: w}
		err := t.follow()
		if !t.answered {
			return err
		}
		if err != nil && t.ws != nil {
			t.fail(err)
		}
		return nil
	}), nil
}

// follow relays the terminal until it ends. A client that comes back for more
// of the output wakes the sandbox only with a key.
func (t *terminal) follow() error {
	if t.Offset == 0 {
		return t.line.Follow(t.relayOutput)
	}
	return t.line.Rejoin(func() error {
		err := t.upgrade()
		if err == nil {
			t.listen()
		}
		return err
	}, t.relayOutput)
}

// open starts the terminal's command or attaches to it.
func (t *terminal) open(use *control.Use) (*agent.Stream, error) {
	ctx := t.line.Context()
	if t.ExecutionID != "" {
		return use.Guest.Attach(ctx, t.ExecutionID, apiv1.Attach{StdoutOffset: t.Offset, Encoding: apiv1.EncodingBase64})
	}
	req := apiv1.Exec{Command: t.Command, User: t.User, Cwd: t.Cwd, Terminal: &t.TerminalSize, Background: true, Encoding: apiv1.EncodingBase64}
	t.ExecutionID = agent.NewExecutionID()
	use.LogCommand(t.ExecutionID, agent.Describe(req))
	return use.Guest.Stream(ctx, t.ExecutionID, req)
}

// relayOutput sends the output of one run of the sandbox.
func (t *terminal) relayOutput(use *control.Use) error {
	isNew := t.ExecutionID == ""
	stream, err := t.open(use)
	if err != nil {
		return err
	}
	defer stream.Close()
	if !t.ready {
		if err := t.begin(use, stream.Execution, isNew); err != nil {
			return err
		}
	}
	use.Done()
	for output, err := range stream.Output() {
		if err == nil {
			use.Touch()
			err = t.show(output)
		}
		if err != nil {
			return err
		}
	}
	t.end(apiv1.Control{Type: apiv1.ControlExit, Execution: new(t.own(stream.Execution))})
	return nil
}

// begin says that the terminal is ready, and answers the request if that is still to do.
func (t *terminal) begin(use *control.Use, e apiv1.Execution, isNew bool) error {
	if !e.Terminal {
		return fault.Invalid("execution %s has no terminal; get its output from …/executions/%[1]s", e.ID)
	}
	t.size(use, isNew)
	if !t.answered {
		if err := t.upgrade(); err != nil {
			if isNew {
				_ = use.Guest.Signal(t.line.Context(), e.ID, "KILL") // Nobody has learnt its id.
			}
			return err
		}
		defer t.listen()
	}
	t.ready = true
	return t.send(apiv1.Control{Type: apiv1.ControlReady, Execution: new(t.own(e))})
}

func (t *terminal) upgrade() error {
	if t.ws, t.answered = t.accept(t.w, t.line), true; t.ws == nil {
		return errors.New("the WebSocket handshake failed")
	}
	return nil
}

func (t *terminal) listen() { go func() { t.fail(t.relayInput(t.ExecutionID)) }() }

func (t *terminal) size(use *control.Use, isNew bool) {
	t.sized.Do(func() {
		if !isNew && t.TerminalSize != (apiv1.TerminalSize{}) {
			_ = use.Guest.Resize(t.line.Context(), t.ExecutionID, t.TerminalSize) // It may have ended.
		}
	})
}

func (t *terminal) show(output apiv1.Output) error {
	data, err := agent.Decode("output", output.Data, apiv1.EncodingBase64)
	if err == nil && output.Offset != t.Offset {
		err = t.send(apiv1.Control{Type: apiv1.ControlOffset, Offset: output.Offset})
	}
	if err != nil {
		return err
	}
	t.Offset = output.NextOffset
	return t.closeOn(t.ws.Write(t.line.Context(), websocket.MessageBinary, data))
}

// relayInput passes on each frame as activity, which wakes the sandbox.
func (t *terminal) relayInput(id string) error {
	ctx := t.line.Context()
	for {
		kind, data, err := t.ws.Read(ctx)
		if err != nil {
			return t.closeOn(err)
		}
		stamp := rand.Text()
		call := func(guest *agent.Client) error { return guest.Type(ctx, id, stamp, data) }
		if kind == websocket.MessageText {
			size, err := readResize(data)
			if err != nil {
				return err
			}
			call = func(guest *agent.Client) error { return guest.Resize(ctx, id, size) }
		}
		err = t.line.Do(func(use *control.Use) error {
			t.size(use, false)
			if err := call(use.Guest); !fault.Is(err, apiv1.ErrInvalidState) {
				return err
			}
			return nil // The command has ended, and its exit is on the way.
		})
		if err != nil {
			return err
		}
	}
}

func readResize(text []byte) (apiv1.TerminalSize, error) {
	var c apiv1.Control
	if json.Unmarshal(text, &c) != nil || c.Type != apiv1.ControlResize || min(c.Rows, c.Cols) < 0 || max(c.Rows, c.Cols) > math.MaxUint16 {
		return c.TerminalSize, fault.Invalid(`a text frame must be like {"type":"resize","rows":24,"cols":80}; send keys in binary frames`)
	}
	return c.TerminalSize, nil
}

func (t *terminal) send(c apiv1.Control) error {
	return t.closeOn(tunnel.Send(t.line.Context(), t.ws, c))
}

// closeOn closes the line after an error of the WebSocket, which means that the client has gone.
func (t *terminal) closeOn(err error) error {
	if err != nil {
		t.line.Close()
	}
	return err
}

func (t *terminal) fail(err error) {
	defer t.line.Close()
	if !interrupted(t.line, err) {
		t.end(apiv1.Control{Type: apiv1.ControlError, Error: t.door.public(err).Cause})
	}
}

func (t *terminal) end(last apiv1.Control) {
	if t.send(last) == nil {
		_ = t.ws.Close(websocket.StatusNormalClosure, "")
	}
}
