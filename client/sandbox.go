package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
)

// CreateSandbox returns once the sandbox takes commands. If the connection
// breaks, the request is repeated under one idempotency key, so it makes one sandbox.
func (c *Client) CreateSandbox(ctx context.Context, req apiv1.CreateSandbox) (*apiv1.Sandbox, error) {
	return fetch[apiv1.Sandbox](ctx, c, request{method: http.MethodPost, path: "/v1/sandboxes", json: req, idempotencyKey: idempotencyKey(ctx)})
}

// Sandbox returns a sandbox by its id, without waking it.
func (c *Client) Sandbox(ctx context.Context, id string) (*apiv1.Sandbox, error) {
	return call[apiv1.Sandbox](ctx, c, http.MethodGet, route("/v1/sandboxes/%s", id), nil)
}

// Sandboxes lists sandboxes, newest first.
func (c *Client) Sandboxes(ctx context.Context, filter apiv1.SandboxFilter) iter.Seq2[apiv1.Sandbox, error] {
	return list[apiv1.Sandbox](ctx, c, "/v1/sandboxes", filter)
}

// UpdateSandbox changes the fields that req names.
func (c *Client) UpdateSandbox(ctx context.Context, id string, req apiv1.UpdateSandbox) (*apiv1.Sandbox, error) {
	return call[apiv1.Sandbox](ctx, c, http.MethodPatch, route("/v1/sandboxes/%s", id), req)
}

// DeleteSandbox ends a sandbox in any state and removes its disk. Its snapshots stay.
func (c *Client) DeleteSandbox(ctx context.Context, id string) (*apiv1.Sandbox, error) {
	return call[apiv1.Sandbox](ctx, c, http.MethodDelete, route("/v1/sandboxes/%s", id), nil)
}

// Extend moves the runtime limit of a sandbox's present run.
func (c *Client) Extend(ctx context.Context, id string, req apiv1.ExtendSandbox) (*apiv1.Sandbox, error) {
	return call[apiv1.Sandbox](ctx, c, http.MethodPost, route("/v1/sandboxes/%s/extend", id), req)
}

// Suspend writes a sandbox to disk with its processes. Suspending twice succeeds.
func (c *Client) Suspend(ctx context.Context, id string) (*apiv1.Sandbox, error) {
	return call[apiv1.Sandbox](ctx, c, http.MethodPost, route("/v1/sandboxes/%s/suspend", id), nil)
}

// Resume wakes a suspended sandbox. Resuming a running one succeeds.
func (c *Client) Resume(ctx context.Context, id string) (*apiv1.Sandbox, error) {
	return call[apiv1.Sandbox](ctx, c, http.MethodPost, route("/v1/sandboxes/%s/resume", id), nil)
}

// Events lists a sandbox's log, newest first.
func (c *Client) Events(ctx context.Context, id string, filter apiv1.EventFilter) iter.Seq2[apiv1.Event, error] {
	return list[apiv1.Event](ctx, c, route("/v1/sandboxes/%s/events", id), filter)
}

// Metrics returns what a sandbox uses now.
func (c *Client) Metrics(ctx context.Context, id string) (*apiv1.Metrics, error) {
	return call[apiv1.Metrics](ctx, c, http.MethodGet, route("/v1/sandboxes/%s/metrics", id), nil)
}

// SuggestPolicy returns the allow-list that a sandbox's traffic so far would need.
func (c *Client) SuggestPolicy(ctx context.Context, id string) (*apiv1.NetworkPolicy, error) {
	return call[apiv1.NetworkPolicy](ctx, c, http.MethodGet, route("/v1/sandboxes/%s/policy-suggestion", id), nil)
}
