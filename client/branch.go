package client

import (
	"context"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
)

// Fork starts copies of a sandbox from one capture, processes included: all of
// them, or none. They come in the order of req.Each.
func (c *Client) Fork(ctx context.Context, id string, req apiv1.Fork) ([]apiv1.Sandbox, error) {
	copies, err := fetch[apiv1.List[apiv1.Sandbox]](ctx, c, request{
		method: http.MethodPost, path: route("/v1/sandboxes/%s/fork", id), json: req, idempotencyKey: idempotencyKey(ctx),
	})
	if err != nil {
		return nil, err
	}
	return copies.Data, nil
}

// Rollback returns a sandbox to a snapshot's state. If it fails, the sandbox is as it was.
func (c *Client) Rollback(ctx context.Context, id string, req apiv1.Rollback) (*apiv1.Sandbox, error) {
	return call[apiv1.Sandbox](ctx, c, http.MethodPost, route("/v1/sandboxes/%s/rollback", id), req)
}
