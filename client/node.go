package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
)

// Nodes lists a cluster's nodes, newest first.
func (a Admin) Nodes(ctx context.Context) iter.Seq2[apiv1.Node, error] {
	return list[apiv1.Node](ctx, a.c, "/v1/admin/nodes", noFilter{})
}

// DrainNode closes a node, given by id or name, and returns once its sandboxes have moved away.
func (a Admin) DrainNode(ctx context.Context, node string) (*apiv1.Node, error) {
	return call[apiv1.Node](ctx, a.c, http.MethodPost, route("/v1/admin/nodes/%s/drain", node), nil)
}

// UndrainNode opens a drained node again.
func (a Admin) UndrainNode(ctx context.Context, node string) (*apiv1.Node, error) {
	return call[apiv1.Node](ctx, a.c, http.MethodPost, route("/v1/admin/nodes/%s/undrain", node), nil)
}

// DeleteNode forgets a lost node, and gives up the files that only it has.
func (a Admin) DeleteNode(ctx context.Context, node string) error {
	return a.c.Do(ctx, http.MethodDelete, route("/v1/admin/nodes/%s", node), nil, nil)
}
