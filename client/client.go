// Package client is the Go SDK for Amberbox.
//
//	c, err := client.FromEnv()
//	box, err := c.CreateSandbox(ctx, apiv1.CreateSandbox{})
//	result, err := c.Exec(ctx, box.ID, apiv1.Exec{Command: "uname -a"})
//
// A request that the server refuses returns an [*apiv1.Error]. No call has a
// time limit but that of its context.
package client

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/amberbox/amberbox/apiv1"
)

// DefaultRetryFor is how long a client waits for a server that restarts or limits its rate.
const DefaultRetryFor = time.Minute

// idleConnections is enough for a burst of concurrent calls to reuse its connections.
const idleConnections = 1024

// Client calls one server with one key. It is safe for concurrent use.
type Client struct {
	url      string
	key      string
	http     *http.Client
	retryFor time.Duration
}

// Option changes a default of New.
type Option func(*Client)

// WithTransport sends requests through t, for instance to trust a private CA.
func WithTransport(t http.RoundTripper) Option {
	return func(c *Client) { c.http.Transport = t }
}

// WithRetryFor replaces DefaultRetryFor. With 0, nothing is tried twice.
func WithRetryFor(d time.Duration) Option {
	return func(c *Client) { c.retryFor = d }
}

// New returns a client for the server at cfg.URL. It does not contact the server.
func New(cfg Config, options ...Option) (*Client, error) {
	base, err := normalizeURL(cfg.URL)
	if err != nil {
		return nil, err
	}
	c := &Client{url: base, key: cfg.APIKey, retryFor: DefaultRetryFor, http: &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			MaxIdleConnsPerHost: idleConnections,
			IdleConnTimeout:     time.Minute,
			TLSHandshakeTimeout: 10 * time.Second,
		},
		// The API never redirects, and the key must not go anywhere else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	for _, option := range options {
		option(c)
	}
	return c, nil
}

// FromEnv returns a client for the server and key that LoadConfig finds.
func FromEnv(options ...Option) (*Client, error) {
	cfg, err := LoadConfig()
	if err != nil {
		return nil, err
	}
	return New(cfg, options...)
}

// URL returns the server's address, with no trailing slash.
func (c *Client) URL() string { return c.url }

// Health returns nil once the server can create sandboxes. Until then it
// returns an [*apiv1.Error] that says what the server is doing. It needs no key.
func (c *Client) Health(ctx context.Context) error {
	return c.do(ctx, request{method: http.MethodGet, path: "/healthz", retry: never}, nil)
}

// Do calls a route by hand. The path starts with /v1 and may have a query. In is
// sent as JSON and the reply is decoded into out, unless they are nil.
func (c *Client) Do(ctx context.Context, method, path string, in, out any) error {
	return c.do(ctx, request{method: method, path: path, json: in}, out)
}

// IsType reports whether err is a refusal of the given type, such as apiv1.ErrNotFound.
func IsType(err error, errType string) bool {
	refusal, ok := errors.AsType[*apiv1.Error](err)
	return ok && refusal.Type == errType
}
