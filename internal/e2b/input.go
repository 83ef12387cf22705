package e2b

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"connectrpc.com/connect"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/wire"
)

func (g guest) sendInput(ctx context.Context, req *InputRequest) (*Empty, error) {
	return &Empty{}, g.onProcess(ctx, control.Write, req.Process, func(c *agent.Client, p wire.Process) error {
		return writeInput(ctx, c, p, req.Input)
	})
}

func (g guest) closeStdin(ctx context.Context, req *ProcessRequest) (*Empty, error) {
	return &Empty{}, g.onProcess(ctx, control.Write, req.Process, func(c *agent.Client, p wire.Process) error {
		if p.Terminal {
			return fault.Invalid("process %d has a terminal, which cannot be closed; send it Ctrl-D", p.PID)
		}
		err := c.WriteStdin(ctx, p.Execution, http.NoBody, true)
		if fault.Is(err, apiv1.ErrInvalidState) { // It is closed already.
			return nil
		}
		return err
	})
}

func writeInput(ctx context.Context, c *agent.Client, p wire.Process, in *Input) error {
	data := in.GetStdin()
	if p.Terminal {
		data = in.GetPty()
	}
	if _, isKeys := in.GetTo().(*Input_Pty); isKeys != p.Terminal {
		return fault.Invalid("process %d takes the other kind of input; use pty for a terminal, and stdin for a command", p.PID)
	}
	err := c.WriteStdin(ctx, p.Execution, bytes.NewReader(data), false)
	if fault.Is(err, apiv1.ErrInvalidState) {
		return fault.New(apiv1.ErrInvalidState, "process %d has ended, or its stdin is closed; start it with stdin set to true to write to it", p.PID)
	}
	return err
}

func (d *door) registerInputStream(procedure string) {
	handler := connect.NewClientStreamHandlerSimple(procedure, func(ctx context.Context, stream *connect.ClientStream[InputPiece]) (*Empty, error) {
		return &Empty{}, d.rpcError(guestIn(ctx).streamInput(ctx, stream))
	}, rpcOptions)
	d.serveRPC(procedure, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Otherwise an error would wait for the end of the input.
		_ = http.NewResponseController(w).EnableFullDuplex()
		r.Body = io.NopCloser(r.Body)
		handler.ServeHTTP(w, r)
	}))
}

// streamInput holds the sandbox only while it writes.
func (g guest) streamInput(ctx context.Context, stream *connect.ClientStream[InputPiece]) (err error) {
	var process *wire.Process
	for err == nil && stream.Receive() {
		switch piece := stream.Msg(); {
		case piece.Start != nil:
			err = g.onProcess(ctx, control.Write, piece.Start.Process, func(_ *agent.Client, p wire.Process) error {
				process = &p
				return nil
			})
		case process == nil:
			err = fault.Invalid("a stream of input must start by selecting a process")
		case piece.Data != nil:
			err = g.use(control.Write, func(use *control.Use) error { return writeInput(ctx, use.Guest, *process, piece.Data.Input) })
		}
		g.body.Release()
	}
	if err != nil {
		return err
	}
	return stream.Err()
}
