package client

import (
	"context"
	"io"
	"iter"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
)

// DiffSnapshot yields the paths in which a snapshot differs from against: a
// snapshot, a sandbox's id, apiv1.AgainstImage, or if it is empty, its parent.
func (c *Client) DiffSnapshot(ctx context.Context, ref, against string) iter.Seq2[apiv1.Change, error] {
	return c.diff(ctx, route("/v1/snapshots/%s/diff", ref), against)
}

// DiffSandbox is DiffSnapshot for a sandbox's disk as it is now. It compares
// with the sandbox's last snapshot by default, and wakes nothing.
func (c *Client) DiffSandbox(ctx context.Context, id, against string) iter.Seq2[apiv1.Change, error] {
	return c.diff(ctx, route("/v1/sandboxes/%s/diff", id), against)
}

func (c *Client) diff(ctx context.Context, path, against string) iter.Seq2[apiv1.Change, error] {
	return func(yield func(apiv1.Change, error) bool) {
		for q := (apiv1.DiffQuery{Against: against, Limit: apiv1.MaxDiffLimit}); ; {
			page, err := fetch[apiv1.Diff](ctx, c, request{method: http.MethodGet, path: path, query: queryOf(q)})
			if err != nil {
				yield(apiv1.Change{}, err)
				return
			}
			for _, change := range page.Data {
				if !yield(change, nil) {
					return
				}
			}
			if page.NextCursor == nil {
				return
			}
			// By id from here on, in case a newer snapshot is taken meanwhile.
			q.Against, q.StartingAfter = page.Against, *page.NextCursor
		}
	}
}

// ExportSnapshot streams a snapshot as an archive, which the caller closes. If
// the export fails on the way, so does a read.
func (c *Client) ExportSnapshot(ctx context.Context, ref string) (io.ReadCloser, error) {
	resp, err := c.send(ctx, request{method: http.MethodGet, path: route("/v1/snapshots/%s/export", ref), accept: apiv1.MediaRaw})
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// ImportSnapshot streams an archive to the server, and returns the available snapshot.
func (c *Client) ImportSnapshot(ctx context.Context, archive io.Reader, req apiv1.ImportSnapshot) (*apiv1.Snapshot, error) {
	return fetch[apiv1.Snapshot](ctx, c, request{
		method: http.MethodPost, path: "/v1/snapshots/import", query: queryOf(req), stream: archive, contentType: apiv1.MediaRaw,
	})
}
