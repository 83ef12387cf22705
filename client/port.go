package client

import (
	"context"
	"io"
	"iter"
	"net/http"
	"strconv"

	"github.com/coder/websocket"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/tunnel"
)

// ExposePort returns the URL of a port in a sandbox, and makes one if it has none.
func (c *Client) ExposePort(ctx context.Context, sandboxID string, port int) (*apiv1.Port, error) {
	return call[apiv1.Port](ctx, c, http.MethodPost, route("/v1/sandboxes/%s/ports", sandboxID), apiv1.ExposePort{Port: port})
}

// Ports lists the ports of a sandbox that have a URL.
func (c *Client) Ports(ctx context.Context, sandboxID string) iter.Seq2[apiv1.Port, error] {
	return list[apiv1.Port](ctx, c, route("/v1/sandboxes/%s/ports", sandboxID), noFilter{})
}

// DeletePort ends a port's URL, and the connections made through it.
func (c *Client) DeletePort(ctx context.Context, sandboxID string, port int) error {
	return c.Do(ctx, http.MethodDelete, portPath(sandboxID, port), nil, nil)
}

// Conn is a TCP connection to a port in a sandbox. It reads io.EOF only if the
// server there has closed its side.
type Conn interface {
	io.ReadWriteCloser
	// CloseWrite tells the server that no more will come.
	CloseWrite() error
}

// Dial connects to a port in a sandbox, which need not be exposed. The
// connection lasts until ctx ends or the sandbox suspends, and must be closed.
func (c *Client) Dial(ctx context.Context, sandboxID string, port int) (Conn, error) {
	ws, err := c.upgrade(ctx, request{path: portPath(sandboxID, port) + "/tunnel"})
	if err != nil {
		return nil, err
	}
	return tunnel.New(ctx, ws), nil
}

func portPath(sandboxID string, port int) string {
	return route("/v1/sandboxes/%s/ports/%s", sandboxID, strconv.Itoa(port))
}

// upgrade is send for a WebSocket.
func (c *Client) upgrade(ctx context.Context, r request) (*websocket.Conn, error) {
	r.method = http.MethodGet
	retries := newRetrier(r, c.retryFor)
	for {
		req, err := c.newRequest(ctx, r)
		if err != nil {
			return nil, err
		}
		ws, resp, err := websocket.Dial(ctx, req.URL.String(), &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: req.Header})
		if err == nil {
			ws.SetReadLimit(apiv1.MaxFrameBytes)
			return ws, nil
		}
		if resp != nil && resp.StatusCode != http.StatusSwitchingProtocols {
			err = readError(resp)
		}
		if !retries.again(ctx, resp, err) {
			return nil, err
		}
	}
}
