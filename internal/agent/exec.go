package agent

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/wire"
)

const (
	// DefaultTimeout limits a command that names no timeout and is not in the background.
	DefaultTimeout = 10 * time.Minute
	// MaxStdin is how much stdin may come with a command. WriteStdin has no limit.
	MaxStdin = 8 << 20
	// maxID bounds the id of an execution.
	maxID = 64
)

var execStatuses = []string{apiv1.ExecRunning, apiv1.ExecCompleted, apiv1.ExecTimeout, apiv1.ExecKilled}

// NewExecutionID returns an id for Start, Run or Stream.
func NewExecutionID() string { return ids.New("exe") }

// Describe returns what the Command of a request's execution will be.
func Describe(req apiv1.Exec) string { return wire.Describe(req.Command, req.Argv) }

// Start starts a command in the background, whatever req.Background says. Like
// every execution that this package returns, the result has no SandboxID.
func (c *Client) Start(ctx context.Context, id string, req apiv1.Exec) (apiv1.Execution, error) {
	req.Background = true
	return c.Run(ctx, id, req)
}

// Run runs a command and returns its result, at once if req.Background is set.
// Cancelling ctx does not end the command.
func (c *Client) Run(ctx context.Context, id string, req apiv1.Exec) (apiv1.Execution, error) {
	request, err := c.execRequest(id, req)
	if err != nil {
		return apiv1.Execution{}, err
	}
	if !req.Background {
		request.Watch = wire.WatchEnd
	}
	return c.collect(ctx, request, req.Encoding)
}

// Rehearse makes a new guest's first command as quick as its later ones. It runs
// nothing from the sandbox's disk.
func (c *Client) Rehearse(ctx context.Context) error {
	request, err := c.execRequest(NewExecutionID(), apiv1.Exec{Command: ":"})
	if err != nil {
		return err
	}
	request.Op, request.Watch = wire.OpRehearse, wire.WatchEnd
	e, err := c.collect(ctx, request, "")
	if err == nil && e.Status != apiv1.ExecKilled {
		err = fmt.Errorf("the shell was not loaded: %.200q", e.Stderr)
	}
	return err
}

// Execution returns an execution and the output that it has kept.
func (c *Client) Execution(ctx context.Context, id string, from apiv1.Attach) (apiv1.Execution, error) {
	return c.collect(ctx, attachRequest(id, from), from.Encoding)
}

// Executions returns the running and the remembered executions, newest first
// and without their output.
func (c *Client) Executions(ctx context.Context) (list []apiv1.Execution, err error) {
	err = c.do(ctx, wire.Request{Op: wire.OpExecutions}, func(call *call) error {
		if list, err = receiveSeries[apiv1.Execution](call, wire.MaxRunning+wire.MaxFinished, nil); err != nil {
			return err
		}
		for i, e := range list {
			if list[i], err = checkExecution(e, clip(e.ID, maxID), ""); err != nil {
				return err
			}
		}
		return nil
	})
	return list, err
}

// WriteStdin copies body to an execution's stdin, and closes that if asked to.
// It waits for as long as the command does not read.
func (c *Client) WriteStdin(ctx context.Context, id string, body io.Reader, thenClose bool) error {
	return c.upload(ctx, wire.Request{Op: wire.OpStdin, Execution: id, CloseStdin: thenClose}, sendBody(body), (*call).ReceiveEnd)
}

// Signal sends a signal, by name or number, to an execution's process group.
// KILL ends everything that the execution started, even after it has ended itself.
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	return c.do(ctx, wire.Request{Op: wire.OpSignal, Execution: id, Signal: signal}, (*call).ReceiveEnd)
}

func (c *Client) execRequest(id string, req apiv1.Exec) (wire.Request, error) {
	if err := CheckExec(req); err != nil {
		return wire.Request{}, err
	}
	stdin, err := Decode("stdin", req.Stdin, req.Encoding)
	if err != nil {
		return wire.Request{}, err
	}
	if len(stdin) > MaxStdin {
		return wire.Request{}, fault.New(apiv1.ErrTooLarge,
			"stdin is over %d MiB; set open_stdin and write to the execution's stdin instead", MaxStdin>>20)
	}
	command := &wire.Command{
		Script: req.Command, Argv: req.Argv, Env: c.WithEnv(req.Env).defaults.Env,
		Cwd: req.Cwd, WorkDir: c.defaults.WorkDir, Stdin: stdin, OpenStdin: req.OpenStdin, Terminal: req.Terminal,
	}
	if req.TimeoutMS != nil {
		command.TimeoutMS = *req.TimeoutMS
	} else if !req.Background {
		command.TimeoutMS = DefaultTimeout.Milliseconds()
	}
	return wire.Request{Op: wire.OpExec, Execution: id, User: req.User, Command: command}, nil
}

// CheckExec refuses a command that no sandbox could run.
func CheckExec(req apiv1.Exec) error {
	hasNUL := func(s string) bool { return strings.Contains(s, "\x00") }
	switch {
	case req.Command != "" && len(req.Argv) > 0, req.Command == "" && len(req.Argv) == 0 && req.Terminal == nil:
		return fault.Invalid("give either command or argv")
	case hasNUL(req.Command) || hasNUL(req.Cwd) || slices.ContainsFunc(req.Argv, hasNUL):
		return fault.Invalid("command, argv and cwd cannot hold a NUL character")
	}
	for name, value := range req.Env {
		if name == "" || strings.Contains(name, "=") || hasNUL(name) || hasNUL(value) {
			return fault.Invalid("an env name cannot be empty or hold '=', and neither a name nor a value can hold a NUL character")
		}
	}
	return nil
}

func attachRequest(id string, from apiv1.Attach) wire.Request {
	req := wire.Request{Op: wire.OpAttach, Execution: id, Offsets: [2]int64{from.StdoutOffset, from.StderrOffset}}
	if from.Wait {
		req.Watch = wire.WatchEnd
	}
	return req
}

// collect makes a call that reports an execution, and gathers its output.
func (c *Client) collect(ctx context.Context, req wire.Request, encoding string) (result apiv1.Execution, err error) {
	var output [2][]byte
	id := req.Execution // so that the rest need not be kept
	err = c.do(ctx, req, func(call *call) error {
		for {
			f, err := call.Next()
			if err != nil {
				return err
			}
			if f.Kind != wire.Stdout && f.Kind != wire.Stderr {
				result, err = call.decodeExecution(f, id, encoding)
				return err
			}
			stream := &output[f.Kind-wire.Stdout]
			if *stream, err = call.Payload(*stream, f, wire.OutputHead+wire.OutputTail-len(*stream)); err != nil {
				return err
			}
		}
	})
	if err != nil {
		return apiv1.Execution{}, err
	}
	result.Stdout, result.Stderr = Encode(output[0], encoding), Encode(output[1], encoding)
	return result, nil
}

func (c *call) decodeExecution(f wire.Frame, id, encoding string) (e apiv1.Execution, err error) {
	if err := c.Decode(f, maxMessage, &e); err != nil {
		return e, err
	}
	return checkExecution(e, id, encoding)
}

// checkExecution returns the fields of e that are the guest's to give.
func checkExecution(e apiv1.Execution, id, encoding string) (apiv1.Execution, error) {
	if !slices.Contains(execStatuses, e.Status) || (e.Status == apiv1.ExecRunning) != (e.ExitCode == nil) {
		return apiv1.Execution{}, fmt.Errorf("%w: impossible status of an execution", wire.ErrProtocol)
	}
	if encoding == "" {
		encoding = apiv1.EncodingUTF8
	}
	return apiv1.Execution{
		Object: "execution", ID: id, Command: clip(e.Command, wire.MaxCommand), PID: e.PID, Terminal: e.Terminal,
		Status: e.Status, ExitCode: e.ExitCode, Encoding: encoding, Truncated: e.Truncated,
		DurationMS: e.DurationMS, CreatedAt: e.CreatedAt.UTC(),
	}, nil
}
