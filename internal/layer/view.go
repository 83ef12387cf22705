package layer

import (
	"context"
	"errors"
	"path"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/fault"
)

// The attributes with which overlayfs marks a folder of the upper layer.
const (
	opaqueXattr   = "trusted.overlay.opaque"
	redirectXattr = "trusted.overlay.redirect"
)

// View is an image with what a sandbox has written over it.
type View struct {
	// Any of these may be nil, but not both layers.
	lower, upper, index *folder
	// copies names the index's copy of each of the image's files that has one.
	copies map[string]string
	// leads has, for a folder of the image, the names that lead to such a file.
	leads map[string][]string
	pool  string // see Stamp
}

// Open returns the view of an overlay on the image, given the overlay's upper
// and work folders. With neither, it is the bare image. The caller closes it.
func (img *Image) Open(ctx context.Context, upper, work string) (_ *View, err error) {
	v := &View{}
	if v.lower, err = openFolder(img.root); err != nil || upper == "" {
		return v, err
	}
	if v.upper, err = openFolder(upper); err == nil {
		err = v.readIndex(ctx, img, work)
	}
	if err != nil {
		v.Close()
	}
	return v, err
}

// Close releases the view's descriptors.
func (v *View) Close() {
	for _, d := range []*folder{v.lower, v.upper, v.index} {
		if d != nil {
			d.Close()
		}
	}
}

func (v *View) root() (*file, error) {
	top := v.upper
	if top == nil {
		top = v.lower
	}
	root, err := top.find(".")
	if root != nil && v.lower != nil {
		root.lower = "."
	}
	return root, err
}

// lookup returns what has a name in dir, which may be a whiteout, or nil.
func (v *View) lookup(dir *file, name string) (*file, error) {
	if !dir.isFolder() {
		return nil, nil
	}
	if dir.in == v.upper {
		f, err := v.upper.find(path.Join(dir.path, name))
		if f.isFolder() {
			err = v.merge(dir, f, name)
		}
		if f != nil || err != nil {
			return f, err
		}
	}
	if dir.lower == "" {
		return nil, nil
	}
	at := path.Join(dir.lower, name)
	if copied, ok := v.copies[at]; ok {
		return v.index.find(copied)
	}
	f, err := v.lower.find(at)
	if f.isFolder() {
		f.lower = at
	}
	return f, err
}

// merge finds the image's folder that shows through f, an upper folder in dir.
func (v *View) merge(dir, f *file, name string) error {
	if v.lower == nil {
		return nil
	}
	marks, err := f.xattrs(func(name string) bool { return name == opaqueXattr || name == redirectXattr })
	for _, mark := range marks {
		if string(mark.Name) == opaqueXattr {
			f.opaque = string(mark.Value) == "y"
		} else {
			name, f.redirect = string(mark.Value), string(mark.Value)
		}
	}
	at, absolute := strings.CutPrefix(name, "/")
	if err != nil || f.opaque || !absolute && dir.lower == "" {
		return err
	}
	if !absolute {
		at = path.Join(dir.lower, name)
	}
	below, err := v.lower.find(at)
	if below.isFolder() {
		f.lower = at
	}
	return err
}

// listWritten adds the names in dir at or below which the view may differ from
// the image's folder that shows through it.
func (v *View) listWritten(l *listing, dir *file) error {
	if dir.in == v.upper {
		if err := l.read(v.upper, dir.path); err != nil {
			return err
		}
	}
	return l.add(v.leads[dir.lower])
}

// listAll adds all the names in dir, if it is a folder.
func (v *View) listAll(l *listing, dir *file) error {
	if !dir.isFolder() {
		return nil
	}
	if dir.lower != "" {
		if err := l.read(v.lower, dir.lower); err != nil {
			return err
		}
	}
	return v.listWritten(l, dir)
}

// walk calls enter for each written file, in the order of an archive, and leave
// after the last in each folder. Paths are relative.
func (v *View) walk(ctx context.Context, enter func(at string, f *file) error, leave func() error) error {
	var visit func(at string, f *file, room int) error
	visit = func(at string, f *file, room int) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := enter(at, f); err != nil || !f.isFolder() {
			return blame(at, err)
		}
		if len(at) > archive.MaxFolderPath {
			return blame(at, errTooDeep)
		}
		l := listing{room: room}
		if err := v.listWritten(&l, f); err != nil {
			return blame(at, err)
		}
		for _, name := range l.sorted() {
			child, err := v.lookup(f, name)
			if err != nil {
				return blame(path.Join(at, name), err)
			}
			if child == nil {
				return errVanished
			}
			if err := visit(path.Join(at, name), child, l.room); err != nil {
				return err
			}
		}
		return leave()
	}
	root, err := v.root()
	if err != nil {
		return err
	}
	return visit(".", root, maxNameBytes)
}

var errVanished = errors.New("a file was removed while it was being read")

// blame makes a fault of a limit that was passed at a path.
func blame(at string, err error) error {
	if limit, ok := errors.AsType[limitError](err); ok {
		return fault.New(apiv1.ErrTooLarge, "%.200q %s; remove it and take a new snapshot", path.Join("/", at), limit)
	}
	return err
}
