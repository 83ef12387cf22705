package api

import (
	"context"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

func (d *door) registerNodes() {
	handleList(d, op("listNodes", "GET /admin/nodes", "List a cluster's nodes"), d.m.ListNodes)
	handleID(d, op("deleteNode", "DELETE /admin/nodes/{id}", "Forget a lost node"), d.m.DeleteNode)
	cordon := func(id, route, summary string, f func(context.Context, control.Caller, string) (apiv1.Node, error)) {
		handleStatus(d, op(id, route, summary), []int{http.StatusOK}, func(ctx context.Context, c control.Caller, in *ByID) (apiv1.Node, int, error) {
			n, err := f(ctx, c, in.ID)
			return n, http.StatusOK, err
		})
	}
	cordon("drainNode", "POST /admin/nodes/{id}/drain", "Close a node, and move its sandboxes away", d.m.DrainNode)
	cordon("undrainNode", "POST /admin/nodes/{id}/undrain", "Open a drained node again", d.m.UndrainNode)
}
