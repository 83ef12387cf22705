package e2b

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/wire"
)

// exitSignalBase is what the guest adds to the signal that ended a command.
const exitSignalBase = 128

func (d *door) registerProcesses() {
	const service = "/process.Process/"
	keepAlive := &ProcessReply{Event: &ProcessReply_Event{Keepalive: &Empty{}}}
	streaming(d, service+"Start", keepAlive, guest.start)
	streaming(d, service+"Connect", keepAlive, guest.attach)
	unary(d, service+"List", guest.listProcesses)
	unary(d, service+"Update", guest.resize)
	unary(d, service+"SendSignal", guest.signal)
	unary(d, service+"SendInput", guest.sendInput)
	unary(d, service+"CloseStdin", guest.closeStdin)
	d.registerInputStream(service + "StreamInput")
}

// start runs a program until the call's deadline, even if the client goes away before.
func (g guest) start(ctx context.Context, req *StartRequest, send func(*ProcessReply) error) error {
	program := req.GetProcess()
	exec := apiv1.Exec{
		Argv: append([]string{program.GetCmd()}, program.GetArgs()...), Cwd: program.GetCwd(),
		Env:       map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": theirID(g.id)},
		OpenStdin: !isFalse(req.Stdin), Encoding: apiv1.EncodingBase64, Background: true,
	}
	maps.Copy(exec.Env, program.GetEnvs())
	if req.Pty != nil {
		exec.Terminal = new(terminalSize(req.Pty))
	}
	return g.use(control.Write, func(use *control.Use) error {
		if deadline, ok := ctx.Deadline(); ok {
			exec.TimeoutMS = new(max(time.Until(deadline).Milliseconds(), 1))
		}
		id := agent.NewExecutionID()
		use.LogCommand(id, agent.Describe(exec))
		stream, err := use.Guest.StreamTagged(ctx, id, req.GetTag(), exec)
		if err != nil {
			return err
		}
		req.Reset() // A command that runs long must hold neither its request nor a turn.
		exec = apiv1.Exec{}
		g.body.Release()
		return relay(stream, send)
	})
}

func terminalSize(t *Terminal) apiv1.TerminalSize {
	return apiv1.TerminalSize{Rows: int(min(t.GetSize().GetRows(), math.MaxUint16)), Cols: int(min(t.GetSize().GetCols(), math.MaxUint16))}
}

// attach follows a process from now on.
func (g guest) attach(ctx context.Context, req *ProcessRequest, send func(*ProcessReply) error) error {
	return g.onProcess(ctx, control.Read, req.Process, func(c *agent.Client, p wire.Process) error {
		stream, err := c.Attach(ctx, p.Execution, apiv1.Attach{StdoutOffset: p.Offsets[0], StderrOffset: p.Offsets[1], Encoding: apiv1.EncodingBase64})
		if err != nil {
			return err
		}
		return relay(stream, send)
	})
}

// relay sends an execution's events, and closes the stream.
func relay(stream *agent.Stream, send func(*ProcessReply) error) error {
	defer stream.Close()
	if err := send(&ProcessReply{Event: &ProcessReply_Event{Start: &ProcessReply_Start{Pid: uint32(stream.Execution.PID)}}}); err != nil {
		return err
	}
	for output, err := range stream.Output() {
		if err != nil {
			return err
		}
		var data ProcessReply_Data
		field := &data.Stdout
		if stream.Execution.Terminal {
			field = &data.Pty
		} else if output.Stream == apiv1.Stderr {
			field = &data.Stderr
		}
		if *field, err = agent.Decode("output", output.Data, apiv1.EncodingBase64); err != nil {
			return err
		}
		if err := send(&ProcessReply{Event: &ProcessReply_Event{Data: &data}}); err != nil {
			return err
		}
	}
	result := stream.Execution
	if result.Status == apiv1.ExecTimeout {
		return context.DeadlineExceeded
	} else if result.ExitCode == nil {
		return fault.New(apiv1.ErrRuntime, "the sandbox gave no result of the command")
	}
	end := &ProcessReply_End{ExitCode: int32(*result.ExitCode), Exited: true, Status: fmt.Sprint("exit status ", *result.ExitCode)}
	if result.Status == apiv1.ExecKilled {
		end = &ProcessReply_End{ExitCode: -1, Status: fmt.Sprint("signal: ", syscall.Signal(*result.ExitCode-exitSignalBase))}
	}
	if end.ExitCode != 0 {
		end.Error = &end.Status
	}
	return send(&ProcessReply{Event: &ProcessReply_Event{End: end}})
}

func (g guest) listProcesses(ctx context.Context, _ *Empty) (*ProcessList, error) {
	all, err := ask(g, control.Read, func(c *agent.Client) ([]wire.Process, error) { return c.Processes(ctx) })
	list := &ProcessList{}
	for _, p := range all {
		view := &ProcessList_Process{Pid: uint32(p.PID), Tag: optional(p.Tag), Config: &Program{Cwd: optional(p.Cwd)}}
		if len(p.Argv) > 0 {
			view.Config.Cmd, view.Config.Args = p.Argv[0], p.Argv[1:]
		}
		list.Processes = append(list.Processes, view)
	}
	return list, err
}

// optional is nil for an empty string.
func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// onProcess calls f with the running process that is selected.
func (g guest) onProcess(ctx context.Context, access control.Access, s *Selector, f func(*agent.Client, wire.Process) error) error {
	return g.use(access, func(use *control.Use) error {
		all, err := use.Guest.Processes(ctx)
		if err != nil {
			return err
		}
		tag := s.GetTag()
		i := slices.IndexFunc(all, func(p wire.Process) bool { return tag == "" && p.PID == int(s.GetPid()) || tag != "" && p.Tag == tag })
		if i >= 0 {
			return f(use.Guest, all[i])
		} else if tag != "" {
			return fault.NotFound("process with tag %.100q not found; it may have ended", tag)
		}
		return fault.NotFound("process with pid %d not found; it may have ended", s.GetPid())
	})
}

func (g guest) resize(ctx context.Context, req *ResizeRequest) (*Empty, error) {
	return &Empty{}, g.onProcess(ctx, control.Write, req.Process, func(c *agent.Client, p wire.Process) error {
		if req.Pty == nil {
			return nil
		}
		return c.Resize(ctx, p.Execution, terminalSize(req.Pty))
	})
}

func (g guest) signal(ctx context.Context, req *SignalRequest) (*Empty, error) {
	return &Empty{}, g.onProcess(ctx, control.Write, req.Process, func(c *agent.Client, p wire.Process) error {
		err := c.Signal(ctx, p.Execution, fmt.Sprint(req.Signal.Number()))
		if fault.Is(err, apiv1.ErrInvalidState) {
			return fault.NotFound("process with pid %d has just ended", p.PID)
		}
		return err
	})
}
