package client

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
)

// fileQuery is the query of the files route. A relative path starts at the home folder.
type fileQuery struct {
	Path      string `query:"path"`
	Mode      string `query:"mode"`
	Stat      bool   `query:"stat"`
	List      bool   `query:"list"`
	Recursive bool   `query:"recursive"`
}

func fileRequest(method, sandboxID string, query fileQuery) request {
	return request{method: method, path: route("/v1/sandboxes/%s/files", sandboxID), query: queryOf(query)}
}

// Upload streams r into a file, which is replaced atomically, and makes its
// parents. A mode of 0 leaves the permissions to the server.
func (c *Client) Upload(ctx context.Context, sandboxID, path string, r io.Reader, mode fs.FileMode) (*apiv1.File, error) {
	query := fileQuery{Path: path}
	if mode != 0 {
		query.Mode = fmt.Sprintf("%o", mode.Perm())
	}
	return c.upload(ctx, sandboxID, query, apiv1.MediaRaw, r)
}

// UploadTar unpacks a tar stream into the folder dir, which it makes if need be.
func (c *Client) UploadTar(ctx context.Context, sandboxID, dir string, r io.Reader) (*apiv1.File, error) {
	return c.upload(ctx, sandboxID, fileQuery{Path: dir}, apiv1.MediaTar, r)
}

func (c *Client) upload(ctx context.Context, sandboxID string, query fileQuery, media string, r io.Reader) (*apiv1.File, error) {
	req := fileRequest(http.MethodPut, sandboxID, query)
	req.stream, req.contentType = r, media
	return fetch[apiv1.File](ctx, c, req)
}

// Download streams a file's content. The caller closes it. A transfer that is
// cut short ends in an error, never in io.EOF.
func (c *Client) Download(ctx context.Context, sandboxID, path string) (io.ReadCloser, error) {
	return c.download(ctx, sandboxID, path, apiv1.MediaRaw)
}

// DownloadTar streams a tar of a folder's contents, or of one file under its
// base name. The sandbox wrote it, so unpack it as untrusted input.
func (c *Client) DownloadTar(ctx context.Context, sandboxID, path string) (io.ReadCloser, error) {
	return c.download(ctx, sandboxID, path, apiv1.MediaTar)
}

func (c *Client) download(ctx context.Context, sandboxID, path, media string) (io.ReadCloser, error) {
	req := fileRequest(http.MethodGet, sandboxID, fileQuery{Path: path})
	req.accept = media
	resp, err := c.send(ctx, req)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// WriteFile is Upload for content in memory.
func (c *Client) WriteFile(ctx context.Context, sandboxID, path string, data []byte) error {
	_, err := c.Upload(ctx, sandboxID, path, bytes.NewReader(data), 0)
	return err
}

// ReadFile is Download into memory.
func (c *Client) ReadFile(ctx context.Context, sandboxID, path string) ([]byte, error) {
	body, err := c.Download(ctx, sandboxID, path)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

// Stat describes a path.
func (c *Client) Stat(ctx context.Context, sandboxID, path string) (*apiv1.File, error) {
	return fetch[apiv1.File](ctx, c, fileRequest(http.MethodGet, sandboxID, fileQuery{Path: path, Stat: true}))
}

// ReadDir lists a folder, or the whole tree under it.
func (c *Client) ReadDir(ctx context.Context, sandboxID, path string, recursive bool) ([]apiv1.Entry, error) {
	dir, err := fetch[apiv1.File](ctx, c, fileRequest(http.MethodGet, sandboxID, fileQuery{Path: path, List: true, Recursive: recursive}))
	if err != nil {
		return nil, err
	}
	return dir.Entries, nil
}

// Remove deletes a file or an empty folder, or a whole tree.
func (c *Client) Remove(ctx context.Context, sandboxID, path string, recursive bool) error {
	return c.do(ctx, fileRequest(http.MethodDelete, sandboxID, fileQuery{Path: path, Recursive: recursive}), nil)
}
