package agent

import (
	"context"
	"errors"
	"io"
	"path"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

// A file takes several system calls, which are dear in a sandbox. So the host
// packs a folder that the guest has found, and unpacks into one that the guest
// has made for that and then merges.

// shortcutTreeBytes is the size of a tar from which that pays.
const shortcutTreeBytes = 32 << 10

// packing bounds how many folders the host packs at once, since a deep one takes
// hundreds of descriptors for as long as its reader likes. The guests pack the rest.
var packing = semaphore.NewWeighted(16)

// untilDiskEnds returns a context that also ends with the sandbox, and a pipe that breaks with it.
func (c *Client) untilDiskEnds(ctx context.Context) (_ context.Context, _ *io.PipeReader, _ *io.PipeWriter, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	stop := context.AfterFunc(c.disk.Context(), func() { cancel(ErrDisconnected) })
	return ctx, r, w, func() {
		stop()
		cancel(nil)
	}
}

// packOnDisk ends a download's call, and reports whether it reads the folder from the disk instead.
func (c *Client) packOnDisk(d *Download, folder string) bool {
	d.call.whole.Store(true)
	d.call.Close()
	if !packing.TryAcquire(1) {
		return false
	}
	root, err := c.disk.OpenFolder(folder)
	if err != nil {
		packing.Release(1)
		return false
	}
	_, r, w, release := c.untilDiskEnds(d.call.ctx)
	d.source, d.body = r, r
	go func() {
		defer packing.Release(1)
		defer release()
		defer root.Close()
		w.CloseWithError(diskFailure(tree.PackFolder(w, root)))
	}()
	return true
}

// diskFailure gives work on the disk the error that the guest would.
func diskFailure(err error) error {
	if err == nil {
		return nil
	}
	return wire.FailureOf(err, errors.Is(err, tree.ErrInvalid))
}

// unpackOnDisk makes a Direct OpUnpack, and leaves its last reply to receive.
func (c *Client) unpackOnDisk(ctx context.Context, folder string, archive io.Reader, receive func(*call) error) error {
	// A hang-up has the guest clear its stage, so ctx causes none while the host writes there.
	talk, hangUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer hangUp(nil)
	await := func(guest func() error) error {
		defer context.AfterFunc(ctx, func() { hangUp(context.Cause(ctx)) })()
		return guest()
	}
	return c.do(talk, wire.Request{Op: wire.OpUnpack, Path: folder, Direct: true}, func(call *call) error {
		var stage wire.Stage
		nextStage := func() error { return call.Receive(maxMessage, &stage) }
		if err := await(nextStage); err != nil {
			return err
		}
		if stage.DiskPath == "" {
			return await(func() error { return call.exchange(sendBody(archive), receive) })
		}
		return c.consume(ctx, archive, func(ctx context.Context, archive io.Reader) error {
			for stager := tree.NewStager(archive); ; {
				batch, failed := c.stage(ctx, stager, stage)
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				reply := nextStage
				if batch.Last {
					reply = func() error { return receive(call) }
				}
				err := errors.Join(call.SendJSON(wire.Message, batch), call.Flush())
				if err == nil {
					err = await(reply)
				}
				if failed != nil {
					return failed
				} else if err != nil || batch.Last {
					return err
				}
			}
		})
	})
}

func (c *Client) stage(ctx context.Context, stager *tree.Stager, at wire.Stage) (tree.Batch, error) {
	var folders [2]tree.Confined
	for i, name := range []string{at.Destination, path.Dir(at.DiskPath)} {
		var err error
		if folders[i], err = c.disk.OpenFolder(name); err != nil {
			return tree.Batch{Last: true}, fault.New(apiv1.ErrConflict, "%.200s was moved or removed during the upload", name)
		}
		defer folders[i].Close()
	}
	batch, err := stager.Stage(ctx, folders[0], folders[1], path.Base(at.DiskPath), tree.Owner{UID: int(at.UID), GID: int(at.GID)})
	return batch, diskFailure(err)
}

// consume has use read body. Use ends with the sandbox even if body has stalled,
// and so lets go of the disk. What it leaves, such as a tar's padding, is dropped.
func (c *Client) consume(ctx context.Context, body io.Reader, use func(context.Context, io.Reader) error) (err error) {
	ctx, r, w, release := c.untilDiskEnds(ctx)
	defer release()
	var using sync.WaitGroup
	using.Go(func() {
		defer r.Close()
		if err = use(ctx, r); err == nil {
			_, err = io.Copy(io.Discard, r)
		}
	})
	_, unread := wire.Copy(w, body)
	w.CloseWithError(unread)
	using.Wait()
	if unread != nil && !errors.Is(unread, io.ErrClosedPipe) {
		return unread
	}
	return err
}
