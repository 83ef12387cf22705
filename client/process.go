package client

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
)

// Streams connects a command to the caller, byte for byte. A nil Stdin is
// empty, and output for a nil writer is dropped.
type Streams struct {
	// Stdin is read on another goroutine, whose last Read may outlast the command.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Process is a command whose output is being streamed. The caller must call Wait.
type Process struct {
	SandboxID string
	// ID names the execution, for Signal and Attach.
	ID string

	done   chan struct{}
	result *apiv1.Execution
	err    error
}

// Wait returns once the command has ended and its output is written. An exit
// code other than 0 is not an error. The result's Truncated is set if the
// sandbox had dropped some output before it could be fetched.
func (p *Process) Wait() (*apiv1.Execution, error) {
	<-p.done
	return p.result, p.err
}

// Run is Start and then Wait.
func (c *Client) Run(ctx context.Context, sandboxID string, req apiv1.Exec, streams Streams) (*apiv1.Execution, error) {
	p, err := c.Start(ctx, sandboxID, req, streams)
	if err != nil {
		return nil, err
	}
	return p.Wait()
}

// Start starts a command and streams its input and output. If the connection
// breaks or the server restarts, the output goes on from where it stopped.
// Cancelling ctx stops the streaming, not the command.
func (c *Client) Start(ctx context.Context, sandboxID string, req apiv1.Exec, streams Streams) (*Process, error) {
	if req.Encoding != apiv1.EncodingBase64 {
		req.Encoding, req.Stdin = apiv1.EncodingBase64, base64.StdEncoding.EncodeToString([]byte(req.Stdin))
	}
	req.OpenStdin = req.OpenStdin || streams.Stdin != nil
	return c.stream(ctx, sandboxID, "", request{
		method: http.MethodPost, path: route("/v1/sandboxes/%s/exec", sandboxID), json: req, accept: apiv1.MediaEventStream,
	}, streams)
}

// Attach streams a command that was started earlier, from the start of its output.
func (c *Client) Attach(ctx context.Context, sandboxID, id string, streams Streams) (*Process, error) {
	return c.stream(ctx, sandboxID, id, attachRequest(executionPath(sandboxID, id), apiv1.Attach{}), streams)
}

func attachRequest(path string, from apiv1.Attach) request {
	from.Encoding = apiv1.EncodingBase64
	return request{method: http.MethodGet, path: path, query: queryOf(from), accept: apiv1.MediaEventStream}
}

// stream sends the request that opens an execution's stream, and follows it in
// the background. The id is empty if the request starts the command.
func (c *Client) stream(ctx context.Context, sandboxID, id string, first request, streams Streams) (*Process, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	resp, err := c.send(ctx, first) //nolint:bodyclose // follow closes it.
	if err != nil {
		cancel(nil)
		return nil, err
	}
	if id == "" {
		id = resp.Header.Get(apiv1.HeaderExecutionID)
	}
	path := executionPath(sandboxID, id)
	if streams.Stdin != nil {
		go func() {
			if err := c.feed(ctx, path, streams.Stdin); err != nil {
				cancel(err)
			}
		}()
	}
	p := &Process{SandboxID: sandboxID, ID: id, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer cancel(nil)
		p.result, p.err = c.follow(ctx, path, resp.Body, &outputs{streams: streams})
		if p.err != nil && ctx.Err() != nil {
			p.err = context.Cause(ctx)
		}
	}()
	return p, nil
}

// follow copies a stream to out until the command ends, reattaching whenever the stream breaks.
func (c *Client) follow(ctx context.Context, path string, body io.ReadCloser, out *outputs) (*apiv1.Execution, error) {
	pace := backoff{limit: c.retryFor}
	for {
		counted := &countingReader{Reader: body}
		result, err := readEvents[apiv1.Execution](counted, apiv1.SSEOutput, out.write, apiv1.SSEExit)
		if err == nil {
			_, _ = io.Copy(io.Discard, body) // Lets the connection be reused.
			result.Truncated = result.Truncated || out.gap
		}
		_ = body.Close()
		if !errors.Is(err, errStreamBroken) {
			return result, err
		}
		if counted.n > 0 {
			pace = backoff{limit: c.retryFor}
		}
		if !pace.wait(ctx, 0) {
			return nil, err
		}
		again := attachRequest(path, out.next)
		again.retry = always
		resp, err := c.send(ctx, again) //nolint:bodyclose // The next round closes it.
		if err != nil {
			return nil, fmt.Errorf("reattach to the command: %w", err)
		}
		body = resp.Body
	}
}

// outputs writes a command's output and remembers how far it has come.
type outputs struct {
	streams Streams
	next    apiv1.Attach
	gap     bool
	decoded []byte
}

func (o *outputs) write(event apiv1.Output) error {
	w, next := o.streams.Stdout, &o.next.StdoutOffset
	if event.Stream == apiv1.Stderr {
		w, next = o.streams.Stderr, &o.next.StderrOffset
	}
	var err error
	if o.decoded, err = base64.StdEncoding.AppendDecode(o.decoded[:0], []byte(event.Data)); err != nil {
		return fmt.Errorf("decode the command's output: %w", err)
	}
	o.gap = o.gap || event.Offset > *next
	*next = event.NextOffset
	if w != nil {
		_, err = w.Write(o.decoded)
	}
	return err
}

// countingReader tells a stream that worked for a while from one that broke at once.
type countingReader struct {
	io.Reader
	n int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.n += int64(n)
	return n, err
}
