package agent

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

// The guest finds, makes and renames every file, but the bulk of a large one
// goes straight between the host and the disk: through the sandbox's network
// stack, it would cost several times the CPU.

// Disk is the host's way to a sandbox's files. It must not trust a path.
type Disk interface {
	// OpenFile opens a regular file at an offset, and returns its size.
	OpenFile(path string, flag int, offset int64) (_ io.ReadWriteCloser, size int64, _ error)
	// OpenFolder opens a folder, which must be closed soon after Context has ended.
	OpenFolder(path string) (tree.Confined, error)
	Context() context.Context
}

// WithDisk returns a copy of c that moves large files and trees by way of disk.
func (c *Client) WithDisk(disk Disk) *Client {
	with := *c
	with.disk = disk
	return &with
}

// openOnDisk returns nil for a file that only the guest can reach.
func (c *Client) openOnDisk(path string, flag int, offset int64) (io.ReadWriteCloser, int64) {
	if c.disk == nil || path == "" {
		return nil, 0
	}
	f, size, err := c.disk.OpenFile(path, flag, offset)
	if err != nil {
		return nil, 0
	}
	return f, size
}

// takeShortcut has a download read from the disk, if the file there is as the guest described it.
func (c *Client) takeShortcut(d *Download, path string) {
	switch f, size := c.openOnDisk(path, os.O_RDONLY, 0); {
	case f == nil:
	case size != d.File.SizeBytes:
		_ = f.Close()
	default:
		_ = d.source.Close()
		d.source, d.body = f, &exactly{io.LimitedReader{R: diskFile{f}, N: size}}
	}
}

// exactly is a LimitedReader that must reach its limit.
type exactly struct{ io.LimitedReader }

func (r *exactly) Read(p []byte) (int, error) {
	n, err := r.LimitedReader.Read(p)
	if errors.Is(err, io.EOF) && r.N > 0 {
		err = fault.New(apiv1.ErrConflict, "the file shrank while it was being read")
	}
	return n, err
}

// put makes an OpWrite.
func (c *Client) put(ctx context.Context, req wire.Request, content io.Reader) (file apiv1.File, err error) {
	if err := CheckPath(req.Path); err != nil {
		return file, err
	}
	draft := make(chan string, 1)
	err = c.upload(ctx, req, func(call *call) error {
		sent, err := wire.Copy(call.BodyWriter(), io.LimitReader(content, wire.ShortcutBytes))
		var written int64
		if err == nil && sent == wire.ShortcutBytes {
			if f, _ := c.openOnDisk(<-draft, os.O_WRONLY, sent); f != nil {
				written, err = wire.Copy(diskFile{f}, content)
				_ = f.Close()
			} else {
				_, err = wire.Copy(call.BodyWriter(), content)
			}
		}
		if err != nil {
			return err
		}
		return errors.Join(call.SendEnd(), call.SendJSON(wire.Message, written))
	}, func(call *call) error {
		var path string
		err := call.Receive(maxMessage, &path)
		if draft <- path; err == nil {
			file, _, err = call.receiveFile()
		}
		return err
	})
	return file, err
}

// diskFile gives a file on the disk the errors that the guest would.
type diskFile struct{ file io.ReadWriter }

func (f diskFile) Read(p []byte) (int, error)  { return explainDisk(f.file.Read(p)) }
func (f diskFile) Write(p []byte) (int, error) { return explainDisk(f.file.Write(p)) }

func explainDisk(n int, err error) (int, error) {
	switch {
	case errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.ENOSPC):
		err = fault.New(apiv1.ErrDiskFull, wire.DiskFull)
	case errors.Is(err, os.ErrClosed): // The machine has ended, and so has the call.
		err = ErrDisconnected
	}
	return n, err
}
