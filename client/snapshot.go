package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/amberbox/amberbox/apiv1"
)

// CreateSnapshot captures a sandbox and returns once the snapshot is available.
// Like CreateSandbox, it survives a broken connection.
func (c *Client) CreateSnapshot(ctx context.Context, sandboxID string, req apiv1.CreateSnapshot) (*apiv1.Snapshot, error) {
	return fetch[apiv1.Snapshot](ctx, c, request{
		method: http.MethodPost, path: route("/v1/sandboxes/%s/snapshots", sandboxID), query: url.Values{"wait": {"true"}},
		json: req, idempotencyKey: idempotencyKey(ctx),
	})
}

// Snapshot returns a snapshot by its id, or the newest one of a name.
func (c *Client) Snapshot(ctx context.Context, ref string) (*apiv1.Snapshot, error) {
	return call[apiv1.Snapshot](ctx, c, http.MethodGet, route("/v1/snapshots/%s", ref), nil)
}

// Snapshots lists snapshots, newest first.
func (c *Client) Snapshots(ctx context.Context, filter apiv1.SnapshotFilter) iter.Seq2[apiv1.Snapshot, error] {
	return list[apiv1.Snapshot](ctx, c, "/v1/snapshots", filter)
}

// UpdateSnapshot changes the fields that req names.
func (c *Client) UpdateSnapshot(ctx context.Context, ref string, req apiv1.UpdateSnapshot) (*apiv1.Snapshot, error) {
	return call[apiv1.Snapshot](ctx, c, http.MethodPatch, route("/v1/snapshots/%s", ref), req)
}

// DeleteSnapshot removes a snapshot. Sandboxes made from it are untouched.
func (c *Client) DeleteSnapshot(ctx context.Context, ref string) (*apiv1.Snapshot, error) {
	return call[apiv1.Snapshot](ctx, c, http.MethodDelete, route("/v1/snapshots/%s", ref), nil)
}
