package client

import (
	"context"
	"io"
	"iter"
	"net/http"
	"net/url"

	"github.com/amberbox/amberbox/apiv1"
)

// PullImage has the server fetch an image from a registry. It reports to progress, unless that is nil.
func (c *Client) PullImage(ctx context.Context, req apiv1.PullImage, progress func(apiv1.Progress)) (*apiv1.Image, error) {
	if progress == nil {
		return call[apiv1.Image](ctx, c, http.MethodPost, "/v1/images", req)
	}
	resp, err := c.send(ctx, request{method: http.MethodPost, path: "/v1/images", json: req, accept: apiv1.MediaEventStream})
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return readEvents[apiv1.Image](resp.Body, apiv1.SSEProgress, func(p apiv1.Progress) error {
		progress(p)
		return nil
	}, apiv1.SSEImage)
}

// LoadImage streams a docker or OCI archive to the server, which stores it under name.
func (c *Client) LoadImage(ctx context.Context, name string, archive io.Reader) (*apiv1.Image, error) {
	return fetch[apiv1.Image](ctx, c, request{
		method: http.MethodPut, path: "/v1/images", query: url.Values{"name": {name}}, stream: archive, contentType: apiv1.MediaTar,
	})
}

// Image returns an image by its id or name.
func (c *Client) Image(ctx context.Context, ref string) (*apiv1.Image, error) {
	return call[apiv1.Image](ctx, c, http.MethodGet, route("/v1/images/%s", ref), nil)
}

// Images lists the images that the account can use, newest first.
func (c *Client) Images(ctx context.Context) iter.Seq2[apiv1.Image, error] {
	return list[apiv1.Image](ctx, c, "/v1/images", noFilter{})
}

// DeleteImage removes an image by its id or name.
func (c *Client) DeleteImage(ctx context.Context, ref string) error {
	return c.Do(ctx, http.MethodDelete, route("/v1/images/%s", ref), nil, nil)
}
