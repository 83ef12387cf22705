package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
)

// CreateGroup adds a group.
func (c *Client) CreateGroup(ctx context.Context, req apiv1.GroupFields) (*apiv1.Group, error) {
	return call[apiv1.Group](ctx, c, http.MethodPost, "/v1/groups", req)
}

// Group returns a group. Here and below, a group is given by its id or name.
func (c *Client) Group(ctx context.Context, group string) (*apiv1.Group, error) {
	return call[apiv1.Group](ctx, c, http.MethodGet, route("/v1/groups/%s", group), nil)
}

// Groups lists the account's groups, newest first.
func (c *Client) Groups(ctx context.Context) iter.Seq2[apiv1.Group, error] {
	return list[apiv1.Group](ctx, c, "/v1/groups", noFilter{})
}

// UpdateGroup changes the fields that req names.
func (c *Client) UpdateGroup(ctx context.Context, group string, req apiv1.GroupFields) (*apiv1.Group, error) {
	return call[apiv1.Group](ctx, c, http.MethodPatch, route("/v1/groups/%s", group), req)
}

// DeleteGroup removes a group.
func (c *Client) DeleteGroup(ctx context.Context, group string) error {
	return c.Do(ctx, http.MethodDelete, route("/v1/groups/%s", group), nil, nil)
}

// PutSecret creates a secret in a group, or replaces the one of that name.
func (c *Client) PutSecret(ctx context.Context, group string, req apiv1.PutSecret) (*apiv1.Secret, error) {
	return call[apiv1.Secret](ctx, c, http.MethodPost, route("/v1/groups/%s/secrets", group), req)
}

// Secrets lists a group's secrets without their values, newest first.
func (c *Client) Secrets(ctx context.Context, group string) iter.Seq2[apiv1.Secret, error] {
	return list[apiv1.Secret](ctx, c, route("/v1/groups/%s/secrets", group), noFilter{})
}

// DeleteSecret removes a secret from a group.
func (c *Client) DeleteSecret(ctx context.Context, group, name string) error {
	return c.Do(ctx, http.MethodDelete, route("/v1/groups/%s/secrets/%s", group, name), nil, nil)
}
