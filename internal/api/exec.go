package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

// maxExecBytes bounds a command's request, which may bring stdin as base64.
const maxExecBytes = 2 * agent.MaxStdin

func (d *door) registerExec() {
	const execution = "/sandboxes/{id}/executions/{execution_id}"
	const streams = "With Accept: text/event-stream, the reply is output events and then exit or error."

	exec := op("exec", "POST /sandboxes/{id}/exec", "Run a command")
	exec.Description, exec.MaxBodyBytes = streams, maxExecBytes
	handle(d, answers(exec, http.StatusOK, content[apiv1.Execution](d, apiv1.MediaEventStream)), d.exec)

	list := op("listExecutions", "GET /sandboxes/{id}/executions", "List running and recent commands, without their output")
	handle(d, answers(list, http.StatusOK, content[apiv1.List[apiv1.Execution]](d)), d.listExecutions)

	get := op("getExecution", "GET "+execution, "Get a command's state and output, or reattach to it")
	get.Description = streams
	handle(d, answers(get, http.StatusOK, content[apiv1.Execution](d, apiv1.MediaEventStream)), d.getExecution)

	stdin := op("writeStdin", "POST "+execution+"/stdin", "Write to a command that was started with open_stdin")
	handle(d, answers(stdin, http.StatusNoContent, nil), d.writeStdin)
	d.registered(stdin).RequestBody = &huma.RequestBody{Content: binary(apiv1.MediaRaw)}

	signal := op("signalExecution", "POST "+execution+"/signal", "Send a signal to a command")
	handle(d, answers(signal, http.StatusNoContent, nil), d.signalExecution)
}

// ByExecution is the {id} and {execution_id} of a path.
type ByExecution struct {
	ByID
	ExecutionID string `path:"execution_id"`
}

func (d *door) exec(ctx context.Context, c control.Caller, in *struct {
	ByID
	Raw
	Body apiv1.Exec
}) (*huma.StreamResponse, error) {
	if err := agent.CheckExec(in.Body); err != nil {
		return nil, err
	}
	return d.using(c, in.ID, control.Write, func(w http.ResponseWriter, use *control.Use) error {
		started := apiv1.Execution{
			ID: agent.NewExecutionID(), Command: agent.Describe(in.Body), Encoding: in.Body.Encoding, CreatedAt: time.Now().UTC(),
		}
		use.LogCommand(started.ID, started.Command)
		w.Header().Set(apiv1.HeaderExecutionID, started.ID)
		guest := use.Guest.OnSent(func() { // A command that runs long must hold neither its request nor a turn.
			in.Body = apiv1.Exec{}
			ctx.Value(bodyKey{}).(*control.HeldBody).Release()
		})
		if !in.accepts(apiv1.MediaEventStream) {
			e, err := guest.Run(ctx, started.ID, in.Body)
			if isLost(use, err) {
				e, err = lost(started), nil
			}
			return answer(w, in.own(e), err)
		}
		stream, err := guest.Stream(ctx, started.ID, in.Body)
		if err == nil {
			d.relay(ctx, w, use, stream)
		}
		return err
	}), nil
}

func (d *door) getExecution(ctx context.Context, c control.Caller, in *struct {
	ByExecution
	Raw
	apiv1.Attach
}) (*huma.StreamResponse, error) {
	return d.using(c, in.ID, control.Read, func(w http.ResponseWriter, use *control.Use) error {
		if !in.accepts(apiv1.MediaEventStream) {
			e, err := use.Guest.Execution(ctx, in.ExecutionID, in.Attach)
			if err != nil {
				e, err = recall(use, in.ExecutionID, err)
			}
			return answer(w, in.own(e), err)
		}
		w.Header().Set(apiv1.HeaderExecutionID, in.ExecutionID)
		stream, err := use.Guest.Attach(ctx, in.ExecutionID, in.Attach)
		if err == nil {
			d.relay(ctx, w, use, stream)
			return nil
		}
		e, err := recall(use, in.ExecutionID, err)
		if err == nil {
			beginEvents(w)
			_ = sendEvent(w, apiv1.SSEExit, e)
		}
		return err
	}), nil
}

// own marks an execution as the sandbox's.
func (sandbox ByID) own(e apiv1.Execution) apiv1.Execution {
	e.SandboxID = sandbox.ID
	return e
}

// isLost reports whether err means that the sandbox's processes are gone.
func isLost(use *control.Use, err error) bool {
	return errors.Is(err, agent.ErrDisconnected) && use.Suspended() == nil
}

// lost returns the result of a command whose sandbox died.
func lost(e apiv1.Execution) apiv1.Execution {
	e.Object, e.Status, e.ExitCode = "execution", apiv1.ExecLost, nil
	e.Encoding, e.DurationMS = cmp.Or(e.Encoding, apiv1.EncodingUTF8), time.Since(e.CreatedAt).Milliseconds()
	return e
}

// recall stands in for an execution that the guest failed to report, if it is
// known to be lost. Otherwise it returns err.
func recall(use *control.Use, id string, err error) (apiv1.Execution, error) {
	dying := isLost(use, err)
	if dying || fault.Is(err, apiv1.ErrNotFound) {
		if e, wasLost := use.LoggedCommand(id); wasLost || dying && e.ID != "" {
			return e, nil
		}
	}
	return apiv1.Execution{}, err
}

func (d *door) listExecutions(ctx context.Context, c control.Caller, in *struct {
	ByID
	apiv1.Page
}) (*huma.StreamResponse, error) {
	return d.using(c, in.ID, control.Read, func(w http.ResponseWriter, use *control.Use) error {
		all, err := use.Guest.Executions(ctx)
		if err != nil {
			return err
		}
		if in.StartingAfter != "" {
			i := slices.IndexFunc(all, func(e apiv1.Execution) bool { return e.ID == in.StartingAfter })
			if i < 0 {
				return fault.Invalid("starting_after is not an execution that the sandbox remembers; list from the start")
			}
			all = all[i+1:]
		}
		page := apiv1.List[apiv1.Execution]{Object: "list", Data: all[:min(len(all), in.Limit)], HasMore: len(all) > in.Limit}
		for i, e := range page.Data {
			page.Data[i] = in.own(e)
		}
		if page.HasMore {
			page.NextCursor = &page.Data[in.Limit-1].ID
		}
		return answer(w, page, nil)
	}), nil
}

func (d *door) writeStdin(ctx context.Context, c control.Caller, in *struct {
	ByExecution
	Raw
	Close bool `query:"close" doc:"Closes stdin after the body."`
}) (*huma.StreamResponse, error) {
	return d.using(c, in.ID, control.Write, func(w http.ResponseWriter, use *control.Use) error {
		return confirm(w, use.Guest.WriteStdin(ctx, in.ExecutionID, requestBody{in.r.Body}, in.Close))
	}), nil
}

func (d *door) signalExecution(ctx context.Context, c control.Caller, in *struct {
	ByExecution
	Body apiv1.Signal
}) (*huma.StreamResponse, error) {
	return d.using(c, in.ID, control.Write, func(w http.ResponseWriter, use *control.Use) error {
		return confirm(w, use.Guest.Signal(ctx, in.ExecutionID, in.Body.Signal))
	}), nil
}
