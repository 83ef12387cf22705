package e2b

import (
	"cmp"
	"context"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

const (
	// metadataAttribute starts the extended attributes that hold a file's metadata.
	metadataAttribute = "user.e2b."
	// folderBytes is the size of an empty folder on the filesystems that clients know.
	folderBytes = 4096
)

func (d *door) registerFilesystem() {
	const service = "/filesystem.Filesystem/"
	unary(d, service+"Stat", guest.stat)
	unary(d, service+"MakeDir", guest.makeDir)
	unary(d, service+"Move", guest.move)
	unary(d, service+"ListDir", guest.listDir)
	unary(d, service+"Remove", guest.remove)
	streaming(d, service+"WatchDir", &WatchReply{Keepalive: &Empty{}}, guest.watchDir)
	unary(d, service+"CreateWatcher", guest.createWatcher)
	unary(d, service+"GetWatcherEvents", guest.pollWatcher)
	unary(d, service+"RemoveWatcher", guest.removeWatcher)
}

// orHome makes an empty path the home folder, where relative paths start.
func orHome(path string) string { return cmp.Or(path, ".") }

func (g guest) stat(ctx context.Context, req *PathRequest) (*EntryReply, error) {
	return entryReply(ask(g, control.Read, func(c *agent.Client) (wire.Info, error) { return c.Inspect(ctx, orHome(req.Path)) }))
}

func (g guest) makeDir(ctx context.Context, req *PathRequest) (*EntryReply, error) {
	return entryReply(ask(g, control.Write, func(c *agent.Client) (wire.Info, error) { return c.MakeDir(ctx, orHome(req.Path)) }))
}

func (g guest) move(ctx context.Context, req *MoveRequest) (*EntryReply, error) {
	return entryReply(ask(g, control.Write, func(c *agent.Client) (wire.Info, error) { return c.Move(ctx, req.Source, req.Destination) }))
}

// listTimeout is how long a guest may keep one of its account's turns.
const listTimeout = 5 * time.Minute

func (g guest) listDir(ctx context.Context, req *PathRequest) (*EntryList, error) {
	g.body.Release()
	endTurn, err := g.m.AwaitBuffer(ctx, g.caller)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	all, err := ask(g, control.Read, func(c *agent.Client) ([]wire.Info, error) {
		return c.InspectFolder(ctx, orHome(req.Path), int(req.Depth))
	})
	list := &EntryList{}
	for _, info := range all {
		list.Entries = append(list.Entries, viewEntry(info))
	}
	return list, err
}

// remove succeeds if there is nothing to remove.
func (g guest) remove(ctx context.Context, req *PathRequest) (*Empty, error) {
	_, err := ask(g, control.Write, func(c *agent.Client) (apiv1.File, error) { return c.Remove(ctx, req.Path, true) })
	if fault.Is(err, apiv1.ErrNotFound) {
		err = nil
	}
	return &Empty{}, err
}

func entryReply(info wire.Info, err error) (*EntryReply, error) {
	return &EntryReply{Entry: viewEntry(info)}, err
}

var (
	entryTypes = map[string]Entry_Type{
		apiv1.TypeFile: Entry_FILE_TYPE_FILE, apiv1.TypeDirectory: Entry_FILE_TYPE_DIRECTORY, apiv1.TypeSymlink: Entry_FILE_TYPE_SYMLINK,
	}
	typeBits = map[string]fs.FileMode{apiv1.TypeDirectory: fs.ModeDir, apiv1.TypeSymlink: fs.ModeSymlink}
)

// viewEntry gives a symlink the type and mode of what it leads to.
func viewEntry(info wire.Info) *Entry {
	target := *cmp.Or(info.Resolved, &info.Entry)
	e := &Entry{
		Name: info.Name, Path: info.Path, Size: info.SizeBytes, Owner: info.Owner, Group: info.Group,
		Type: entryTypes[target.Type], Mode: uint32(modeOf(target).Perm()), Permissions: modeOf(info.Entry).String(),
		ModifiedTime: timestamppb.New(info.ModifiedAt), IsSymlink: info.Type == apiv1.TypeSymlink, Metadata: metadataOf(info.Attributes),
	}
	switch {
	case info.Resolved != nil:
		e.SymlinkTarget = &target.Name
	case e.IsSymlink:
		e.SymlinkTarget = &info.Target
	case info.Type == apiv1.TypeDirectory:
		e.Size = max(e.Size, folderBytes)
	}
	return e
}

func modeOf(e apiv1.Entry) fs.FileMode {
	bits, _ := strconv.ParseUint(e.Mode, 8, 32) // Package agent has checked it.
	return tree.FileMode(uint32(bits)) | typeBits[e.Type]
}

func metadataOf(attributes map[string]string) map[string]string {
	metadata := map[string]string{}
	for name, value := range attributes {
		if key, ok := strings.CutPrefix(name, metadataAttribute); ok {
			metadata[key] = value
		}
	}
	return metadata
}
