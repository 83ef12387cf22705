package layer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/archive"
)

// Diff returns the first limit paths that differ between two views of one
// image, whose upper layers are on one filesystem. A folder comes before what
// is in it, in the order of the names. If after is not empty, the paths up to
// that one are passed over.
//
// A path differs by type, mode, owner, extended attributes or content, and
// never by its times or links alone.
func Diff(ctx context.Context, from, to *View, after string, limit int) ([]apiv1.Change, error) {
	a, errA := from.root()
	b, errB := to.root()
	if err := cmp.Or(errA, errB); err != nil {
		return nil, err
	}
	var passed []string
	if after != "" {
		passed = strings.Split(strings.TrimSuffix(after, "/"), "/")
	}
	d := &differ{from: from, to: to, limit: limit}
	err := d.visit(ctx, "/", a, b, passed, maxNameBytes)
	return d.changes, err
}

type differ struct {
	from, to *View
	limit    int
	changes  []apiv1.Change
	buffers  [2][compareBytes]byte
}

// visit compares a and b, of which one may be nil, and what is below them.
// Unless it is empty, passed is the rest of a path to pass over, from their name on.
func (d *differ) visit(ctx context.Context, at string, a, b *file, passed []string, room int) error {
	l := listing{room: room}
	var change string
	err := cmp.Or(ctx.Err(), d.list(&l, at, a, b))
	if err == nil && len(passed) == 0 {
		change, err = d.compare(ctx, a, b)
	}
	if _, beyond := errors.AsType[limitError](err); beyond {
		change, l.names = apiv1.ChangeSkipped, nil
	} else if err != nil {
		return err
	}
	if len(passed) > 0 {
		passed = passed[1:]
	} else if change != "" {
		d.changes = append(d.changes, describe(at, change, cmp.Or(b, a)))
	}

	for _, name := range l.sorted() {
		if len(d.changes) == d.limit {
			break
		}
		if len(passed) > 0 && name < passed[0] {
			continue
		}
		if len(passed) > 0 && name > passed[0] {
			passed = nil
		}
		childA, errA := visible(d.from.lookup(a, name))
		childB, errB := visible(d.to.lookup(b, name))
		if err = cmp.Or(errA, errB); err == nil && (childA != nil || childB != nil) {
			err = d.visit(ctx, path.Join(at, name), childA, childB, passed, l.room)
		}
		if err != nil {
			return blame(path.Join(at, name), err)
		}
	}
	return nil
}

func visible(f *file, err error) (*file, error) {
	if f.isWhiteout() {
		return nil, err
	}
	return f, err
}

// list adds the names in a and b that may differ. Where the same folder of the
// image shows through both, that folder is not read.
func (d *differ) list(l *listing, at string, a, b *file) error {
	switch {
	case !a.isFolder() && !b.isFolder():
		return nil
	case len(at) > len("/")+archive.MaxFolderPath:
		return errTooDeep
	case a.isFolder() && b.isFolder() && a.lower == b.lower:
		return cmp.Or(d.from.listWritten(l, a), d.to.listWritten(l, b))
	}
	return cmp.Or(d.from.listAll(l, a), d.to.listAll(l, b))
}

// compare returns how a became b, or "" if they are the same.
func (d *differ) compare(ctx context.Context, a, b *file) (string, error) {
	switch {
	case a == nil:
		return apiv1.ChangeAdded, nil
	case b == nil:
		return apiv1.ChangeRemoved, nil
	}
	if same, err := d.same(ctx, a, b); err != nil || same {
		return "", err
	}
	return apiv1.ChangeChanged, nil
}

func (d *differ) same(ctx context.Context, a, b *file) (bool, error) {
	if a.in == d.from.lower && b.in == d.to.lower && a.Ino == b.Ino {
		return true, nil
	}
	if a.Mode != b.Mode || a.Uid != b.Uid || a.Gid != b.Gid {
		return false, nil
	}
	xattrsA, errA := a.xattrs(archive.KeepsXattr)
	xattrsB, errB := b.xattrs(archive.KeepsXattr)
	if err := cmp.Or(errA, errB); err != nil || !slices.EqualFunc(xattrsA, xattrsB, sameXattr) {
		return false, err
	}
	if a.kind() != unix.S_IFREG {
		targetA, errA := a.target()
		targetB, errB := b.target()
		return bytes.Equal(targetA, targetB), cmp.Or(errA, errB)
	}
	if a.Size != b.Size {
		return false, nil
	}
	return d.sameContent(ctx, a, b)
}

var fileTypes = map[uint32]string{unix.S_IFREG: apiv1.TypeFile, unix.S_IFDIR: apiv1.TypeDirectory, unix.S_IFLNK: apiv1.TypeSymlink}

func describe(at, change string, f *file) apiv1.Change {
	c := apiv1.Change{Path: strings.ToValidUTF8(at, "\uFFFD"), Change: change, Type: cmp.Or(fileTypes[f.kind()], apiv1.TypeOther)}
	if !utf8.ValidString(at) {
		c.PathBase64 = []byte(at)
	}
	if f.kind() == unix.S_IFREG {
		c.SizeBytes = f.Size
	}
	return c
}
