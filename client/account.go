package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
)

// Account returns the key's account, with its plan, limits and balance.
func (c *Client) Account(ctx context.Context) (*apiv1.Account, error) {
	return call[apiv1.Account](ctx, c, http.MethodGet, "/v1/account", nil)
}

// Usage lists metered seconds and cost by sandbox and day, newest first.
func (c *Client) Usage(ctx context.Context, filter apiv1.UsageFilter) iter.Seq2[apiv1.Usage, error] {
	return list[apiv1.Usage](ctx, c, "/v1/usage", filter)
}

// Keys manages the API keys of one account.
type Keys struct {
	c    *Client
	path string
}

// Keys returns the keys of the client's own account.
func (c *Client) Keys() Keys { return Keys{c, "/v1/keys"} }

// Create adds a key. Only this reply holds the key itself.
func (k Keys) Create(ctx context.Context, req apiv1.CreateKey) (*apiv1.Key, error) {
	return call[apiv1.Key](ctx, k.c, http.MethodPost, k.path, req)
}

// List lists the keys, newest first.
func (k Keys) List(ctx context.Context) iter.Seq2[apiv1.Key, error] {
	return list[apiv1.Key](ctx, k.c, k.path, noFilter{})
}

// Delete revokes a key by its id.
func (k Keys) Delete(ctx context.Context, id string) error {
	return k.c.Do(ctx, http.MethodDelete, k.path+route("/%s", id), nil, nil)
}

// Admin manages every account of a server. Its calls need the admin key.
type Admin struct{ c *Client }

// Admin returns the calls that need the admin key.
func (c *Client) Admin() Admin { return Admin{c} }

// CreateAccount adds an account with a default group and no key.
func (a Admin) CreateAccount(ctx context.Context, req apiv1.CreateAccount) (*apiv1.Account, error) {
	return call[apiv1.Account](ctx, a.c, http.MethodPost, "/v1/admin/accounts", req)
}

// Account returns an account by its id.
func (a Admin) Account(ctx context.Context, id string) (*apiv1.Account, error) {
	return call[apiv1.Account](ctx, a.c, http.MethodGet, route("/v1/admin/accounts/%s", id), nil)
}

// Accounts lists all accounts, newest first.
func (a Admin) Accounts(ctx context.Context) iter.Seq2[apiv1.Account, error] {
	return list[apiv1.Account](ctx, a.c, "/v1/admin/accounts", noFilter{})
}

// UpdateAccount changes the fields that req names.
func (a Admin) UpdateAccount(ctx context.Context, id string, req apiv1.UpdateAccount) (*apiv1.Account, error) {
	return call[apiv1.Account](ctx, a.c, http.MethodPatch, route("/v1/admin/accounts/%s", id), req)
}

// AddCredit adds millionths of a unit to an account's balance, or takes them back if negative.
func (a Admin) AddCredit(ctx context.Context, id string, micros int64) (*apiv1.Account, error) {
	return call[apiv1.Account](ctx, a.c, http.MethodPost, route("/v1/admin/accounts/%s/credit", id), apiv1.AddCredit{AmountMicros: micros})
}

// Keys returns the keys of any account.
func (a Admin) Keys(accountID string) Keys {
	return Keys{a.c, route("/v1/admin/accounts/%s/keys", accountID)}
}
