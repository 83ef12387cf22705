package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/wire"
)

const (
	// maxPath is Linux's limit on a path.
	maxPath = 4096
	// maxDownload is more than any sandbox's disk holds.
	maxDownload = 1 << 40
)

var entryTypes = []string{apiv1.TypeFile, apiv1.TypeDirectory, apiv1.TypeSymlink}

// Stat describes a path, and does not follow a symlink at its end. As in every
// file call, a relative path starts at the home folder of the image's user.
func (c *Client) Stat(ctx context.Context, path string) (apiv1.File, error) {
	return c.describe(ctx, wire.Request{Op: wire.OpStat, Path: path})
}

// Remove removes a path, and returns what was there.
func (c *Client) Remove(ctx context.Context, path string, recursive bool) (apiv1.File, error) {
	return c.describe(ctx, wire.Request{Op: wire.OpRemove, Path: path, Recursive: recursive})
}

// List describes a folder and its entries, of which there may be wire.MaxEntries.
func (c *Client) List(ctx context.Context, path string, recursive bool) (folder apiv1.File, err error) {
	if err := CheckPath(path); err != nil {
		return folder, err
	}
	err = c.do(ctx, wire.Request{Op: wire.OpList, Path: path, Recursive: recursive}, func(call *call) error {
		if folder, _, err = call.receiveFile(); err != nil {
			return err
		}
		folder.Entries, err = receiveSeries[apiv1.Entry](call, wire.MaxEntries, nil)
		for i, entry := range folder.Entries {
			folder.Entries[i] = checkEntry(entry)
		}
		return err
	})
	return folder, err
}

// WriteFile makes the parents of path and replaces the file atomically. Mode is
// octal; if it is empty, a replaced file keeps its mode and a new one gets 644.
func (c *Client) WriteFile(ctx context.Context, path, mode string, content io.Reader) (apiv1.File, error) {
	req := wire.Request{Op: wire.OpWrite, Path: path}
	if mode != "" {
		bits, err := parseMode(mode)
		if err != nil {
			return apiv1.File{}, fault.Invalid("mode must be octal permissions, such as 644 or 0755")
		}
		req.Mode = new(uint32(bits))
	}
	return c.put(ctx, req, content)
}

// WriteTree unpacks a tar into the folder at path, which it makes if need be.
func (c *Client) WriteTree(ctx context.Context, path string, archive io.Reader) (folder apiv1.File, err error) {
	if err := CheckPath(path); err != nil {
		return folder, err
	}
	receive := func(call *call) (err error) {
		folder, _, err = call.receiveFile()
		return err
	}
	start, err := io.ReadAll(io.LimitReader(archive, shortcutTreeBytes))
	switch whole := io.MultiReader(bytes.NewReader(start), archive); {
	case err != nil:
	case c.disk != nil && len(start) == shortcutTreeBytes:
		err = c.unpackOnDisk(ctx, path, whole, receive)
	default:
		err = c.upload(ctx, wire.Request{Op: wire.OpUnpack, Path: path}, sendBody(whole), receive)
	}
	return folder, err
}

// Download is the content of a file, or a tar. Read gives io.EOF only if all of
// it has arrived.
type Download struct {
	File apiv1.File

	call   *call
	source io.Closer
	body   io.Reader
	read   int64
}

// ReadFile opens a regular file, following symlinks. A file that grows meanwhile
// is read up to the size it had. The caller must close the download.
func (c *Client) ReadFile(ctx context.Context, path string) (*Download, error) {
	return c.get(ctx, wire.Request{Op: wire.OpRead, Path: path})
}

// ReadTree opens a tar of a folder's contents, or of one file. The caller must
// close the download.
func (c *Client) ReadTree(ctx context.Context, path string) (*Download, error) {
	return c.get(ctx, wire.Request{Op: wire.OpPack, Path: path, Direct: c.disk != nil})
}

func (d *Download) Read(p []byte) (int, error) {
	n, err := d.body.Read(p)
	if d.read += int64(n); d.read > maxDownload {
		return 0, fault.New(apiv1.ErrTooLarge, "a download can be at most %d GiB", maxDownload>>30)
	}
	if err == nil || errors.Is(err, io.EOF) {
		d.call.whole.Store(err != nil)
		return n, err
	}
	return n, d.call.explain(err)
}

// WriteTo copies the download to w in large pieces.
func (d *Download) WriteTo(w io.Writer) (int64, error) { return wire.Copy(w, d) }

// Close ends the download.
func (d *Download) Close() error { return d.source.Close() }

// CheckPath refuses a path that no sandbox could have.
func CheckPath(path string) error {
	if path == "" || len(path) > maxPath || strings.Contains(path, "\x00") {
		return fault.Invalid("path must be 1 to %d bytes long and cannot hold a NUL character", maxPath)
	}
	return nil
}

func (c *Client) describe(ctx context.Context, req wire.Request) (file apiv1.File, err error) {
	if err := CheckPath(req.Path); err != nil {
		return file, err
	}
	err = c.do(ctx, req, func(call *call) (err error) {
		file, _, err = call.receiveFile()
		return err
	})
	return file, err
}

func (c *Client) get(ctx context.Context, req wire.Request) (*Download, error) {
	if err := CheckPath(req.Path); err != nil {
		return nil, err
	}
	call, err := c.open(ctx, req)
	if err != nil {
		return nil, err
	}
	file, diskPath, err := call.receiveFile()
	if err != nil {
		call.Close()
		return nil, call.explain(err)
	}
	d := &Download{File: file, call: call, source: call, body: call.BodyReader()}
	switch {
	case req.Op == wire.OpRead:
		c.takeShortcut(d, diskPath)
	case req.Direct && diskPath != "" && !c.packOnDisk(d, diskPath):
		req.Direct = false
		return c.get(ctx, req)
	}
	return d, nil
}

// receiveFile reads a file's description, and keeps the fields that are the guest's to give.
func (c *call) receiveFile() (_ apiv1.File, diskPath string, _ error) {
	var f wire.File
	if err := c.Receive(maxMessage, &f); err != nil {
		return apiv1.File{}, "", err
	}
	path := clip(f.Path, maxPath)
	return apiv1.File{Object: "file", ID: path, Path: path, Entry: checkEntry(f.Entry)}, f.DiskPath, nil
}

func checkEntry(e apiv1.Entry) apiv1.Entry {
	if !slices.Contains(entryTypes, e.Type) {
		e.Type = apiv1.TypeOther
	}
	if _, err := parseMode(e.Mode); err != nil {
		e.Mode = "0"
	}
	e.Name, e.Target = clip(e.Name, maxPath), clip(e.Target, maxPath)
	e.SizeBytes, e.ModifiedAt = max(e.SizeBytes, 0), e.ModifiedAt.UTC()
	return e
}

func parseMode(octal string) (uint64, error) { return strconv.ParseUint(octal, 8, 12) }
