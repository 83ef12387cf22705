package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
)

// Exec runs a command and returns its result with the output buffered, or at
// once if req.Background is set. An exit code other than 0 is not an error.
func (c *Client) Exec(ctx context.Context, sandboxID string, req apiv1.Exec) (*apiv1.Execution, error) {
	return call[apiv1.Execution](ctx, c, http.MethodPost, route("/v1/sandboxes/%s/exec", sandboxID), req)
}

// Execution returns a command with its output so far, or all of it if options.Wait is set.
func (c *Client) Execution(ctx context.Context, sandboxID, id string, options apiv1.Attach) (*apiv1.Execution, error) {
	return fetch[apiv1.Execution](ctx, c, request{method: http.MethodGet, path: executionPath(sandboxID, id), query: queryOf(options)})
}

// Executions lists a sandbox's commands without their output, newest first.
func (c *Client) Executions(ctx context.Context, sandboxID string) iter.Seq2[apiv1.Execution, error] {
	return list[apiv1.Execution](ctx, c, route("/v1/sandboxes/%s/executions", sandboxID), noFilter{})
}

// Signal sends a signal, such as TERM, to a command's process group. KILL ends all that it started.
func (c *Client) Signal(ctx context.Context, sandboxID, id, signal string) error {
	return c.Do(ctx, http.MethodPost, executionPath(sandboxID, id)+"/signal", apiv1.Signal{Signal: signal}, nil)
}

// WriteStdin writes to a command that was started with OpenStdin, and then closes its stdin if eof is set.
func (c *Client) WriteStdin(ctx context.Context, sandboxID, id string, data []byte, eof bool) error {
	return c.do(ctx, stdinRequest(executionPath(sandboxID, id), data, eof), nil)
}

func executionPath(sandboxID, id string) string {
	return route("/v1/sandboxes/%s/executions/%s", sandboxID, id)
}
