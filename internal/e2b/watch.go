package e2b

import (
	"context"
	"path"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/tree"
)

var changeTypes = map[string]Change_Type{
	apiv1.FileCreate: Change_EVENT_TYPE_CREATE, apiv1.FileWrite: Change_EVENT_TYPE_WRITE, apiv1.FileRemove: Change_EVENT_TYPE_REMOVE,
	apiv1.FileRename: Change_EVENT_TYPE_RENAME, apiv1.FileChmod: Change_EVENT_TYPE_CHMOD,
}

var errOverflow = fault.New(apiv1.ErrLimitExceeded, "changes came faster than they were read; list the folder, and watch it again")

// A watch turns the guest's events into E2B's.
type watch struct {
	*WatchRequest
	send func(*WatchReply) error
	// root is the folder's absolute path, once the watch has started.
	root string
	// uploaded is set when the last event renamed an upload's temporary file.
	uploaded bool
}

// watchDir lets the sandbox idle, and goes on after a pause.
func (g guest) watchDir(ctx context.Context, req *WatchRequest, send func(*WatchReply) error) error {
	line, err := g.m.OpenLine(ctx, g.caller, g.id, control.Read)
	if err != nil {
		return g.notRunning(err)
	}
	defer line.Close()
	w := watch{WatchRequest: req, send: send}
	err = line.Follow(func(use *control.Use) error {
		ctx, c := line.Context(), use.Guest.As(g.user)
		describe := func(path string) *Entry {
			if info, err := c.Inspect(ctx, path); err == nil {
				return viewEntry(info)
			}
			return nil // It has gone again.
		}
		return c.Watch(ctx, orHome(req.Path), req.Recursive, func(event apiv1.FileEvent) error {
			use.Done()
			return w.handle(event, describe)
		})
	})
	if fault.Is(err, apiv1.ErrInvalidState) {
		return errNotRunning(g.id)
	}
	return err
}

func (w *watch) handle(event apiv1.FileEvent, describe func(path string) *Entry) error {
	switch {
	case event.Type == apiv1.FileOverflow:
		return errOverflow
	case event.Type == apiv1.FileReady && !event.Directory:
		return fault.Invalid("%.200s is not a folder; watch the folder that holds it", w.Path)
	case event.Type == apiv1.FileReady && w.root != "":
		return nil // after a resume
	case event.Type == apiv1.FileReady:
		w.root = event.Path
		return w.send(&WatchReply{Start: &Empty{}})
	case strings.HasPrefix(path.Base(event.Path), tree.TempPrefix):
		w.uploaded = event.Type == apiv1.FileRename
		return nil
	}
	types := []Change_Type{changeTypes[event.Type]}
	// Clients wait for a write, which an upload makes under another name.
	if w.uploaded && event.Type == apiv1.FileCreate {
		types, w.uploaded = append(types, Change_EVENT_TYPE_WRITE), false
	}
	var entry *Entry
	if w.IncludeEntry && event.Type != apiv1.FileRemove && event.Type != apiv1.FileRename {
		entry = describe(event.Path)
	}
	name := path.Clean(strings.TrimPrefix(strings.TrimPrefix(event.Path, w.root), "/"))
	for _, t := range types {
		if err := w.send(&WatchReply{Filesystem: &Change{Name: name, Type: t, Entry: entry}}); err != nil {
			return err
		}
	}
	return nil
}
