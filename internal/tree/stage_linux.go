package tree

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Unpacking can be shared out. A Stager, for which system calls are cheap, writes
// a batch of entries to an empty folder, and an Unpacker merges that into the
// destination, where a new folder takes one rename. The Stager only ever adds
// names and follows no symlink: an entry that needs more starts the next batch.

const (
	// batchBytes is how much content ends a batch.
	batchBytes = 256 << 20
	// replacingBytes is the same for content that may replace a file, and so how
	// much spare room it takes to replace a tree.
	replacingBytes = 2 << 20
	// batchNames bounds the bytes of names in a batch, and so the memory of a Stager.
	batchNames = 2 << 20
)

// Batch is what an Unpacker must know of a staged folder. Names are bytes, since
// they need not be UTF-8.
type Batch struct {
	// Implied are the folders that no entry of the batch describes.
	Implied [][]byte `json:"implied,omitzero"`
	// Links are the hard links, each a name and a target, to files outside the batch.
	Links [][2][]byte `json:"links,omitzero"`
	// Last is set at the end of the archive, and after an error.
	Last bool `json:"last,omitzero"`
}

// errNextBatch is the error of an entry that depends on an earlier one being in place.
var errNextBatch = fs.ErrExist

// A Stager unpacks a tar in batches. It keeps the setuid and setgid bits.
type Stager struct {
	tar     *tar.Reader
	buf     []byte
	next    *tar.Header // read, and not yet staged
	folders int         // made so far
}

// NewStager returns a Stager of the tar in r.
func NewStager(r io.Reader) *Stager {
	return &Stager{tar: tar.NewReader(bufio.NewReaderSize(r, bufferSize)), buf: make([]byte, bufferSize)}
}

// Stage writes the next batch for destination to a new folder of parent, for
// owner. With an error, the batch holds the entries before it.
func (s *Stager) Stage(ctx context.Context, destination, parent Confined, name string, owner Owner) (Batch, error) {
	b := batch{Stager: s, ctx: ctx, owner: owner, destination: destination, made: map[string]*Attrs{".": nil}, linked: map[string]bool{}}
	err := unix.Mkdirat(parent.fd, name, 0o755) // It follows no symlink at the end of a path.
	if err == nil {
		b.top, err = parent.OpenRoot(name)
	}
	if err != nil {
		return Batch{Last: true}, err
	}
	defer b.top.Close()
	defer b.leave()
	err = b.fill()
	if finished := b.finishFolders(); err == nil {
		err = finished
	}
	b.Last = b.Last || err != nil
	return b.Batch, err
}

type batch struct {
	*Stager
	Batch
	ctx   context.Context
	owner Owner

	top, destination Confined

	made   map[string]*Attrs // the folders, with nil for one that is implied
	linked map[string]bool   // the names in Links

	bytes, replacing int64
	names            int

	// The folder of the last entry stays open, unless dirName is empty.
	dir      Confined
	dirName  string
	dirIsNew bool // to the destination
}

func (b *batch) fill() (err error) {
	for first := true; b.bytes < batchBytes && b.replacing < replacingBytes && b.names < batchNames; first = false {
		if b.next == nil {
			if b.next, err = b.tar.Next(); errors.Is(err, io.EOF) {
				b.Last = true
				return nil
			} else if err != nil {
				return archiveError(err)
			}
		}
		switch err := b.entry(b.next); {
		case errors.Is(err, errNextBatch) && !first:
			return nil
		case err != nil:
			return entryError(b.next.Name, err)
		}
		b.next = nil
	}
	return nil
}

func (b *batch) entry(h *tar.Header) error {
	if err := b.ctx.Err(); err != nil || h.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	name, attrs, err := readHeader(h, Options{Owner: &b.owner, Setuid: true})
	if err != nil {
		return err
	}
	if b.linked[name] {
		return errNextBatch
	}
	if h.Typeflag == tar.TypeDir {
		if err = b.enter(name); err == nil {
			b.made[name] = &attrs
		}
		return err
	}
	if err := b.enter(filepath.Dir(name)); err != nil {
		return err
	}
	switch base := filepath.Base(name); h.Typeflag {
	case tar.TypeSymlink:
		if err := unix.Symlinkat(h.Linkname, b.dir.fd, base); err != nil {
			return err
		}
		return b.dir.chown(base, b.owner)
	case tar.TypeLink:
		return b.link(name, h.Linkname)
	default:
		if b.bytes += h.Size; !b.dirIsNew {
			b.replacing += h.Size
		}
		return create(b.dir, base, attrs, b.copy)
	}
}

// copy writes an entry's content. A sparse one reads nothing, so ctx must end it.
func (b *batch) copy(f *os.File) error {
	const step = 16 << 20
	for b.ctx.Err() == nil {
		n, err := io.CopyBuffer(struct{ io.Writer }{f}, io.LimitReader(b.tar, step), b.buf)
		if err != nil || n < step {
			return err
		}
	}
	return b.ctx.Err()
}

// count charges the batch for a name that it remembers.
func (b *batch) count(name string) []byte {
	const overhead = 64
	b.names += len(name) + overhead
	return []byte(name)
}

// enter opens the folder name as b.dir, and makes it if need be.
func (b *batch) enter(name string) error {
	if name == b.dirName {
		return nil
	}
	from, path := b.top, name
	if _, exists := b.made[name]; !exists {
		if err := b.enter(filepath.Dir(name)); err != nil {
			return err
		}
		if b.folders++; b.folders > MaxFolders {
			return errTooManyFolders
		}
		from, path = b.dir, filepath.Base(name)
		if err := unix.Mkdirat(from.fd, path, 0o755); err != nil {
			return err
		}
		b.made[string(b.count(name))] = nil
		if err := from.chown(path, b.owner); err != nil {
			return err
		}
	}
	dir, err := from.OpenRoot(path)
	if b.leave(); err != nil {
		return err
	}
	old, err := b.destination.OpenRoot(name)
	if err == nil {
		_ = old.Close()
	}
	b.dir, b.dirName, b.dirIsNew = dir, name, errors.Is(err, fs.ErrNotExist)
	return nil
}

func (b *batch) leave() {
	if b.dirName != "" {
		_ = b.dir.Close()
		b.dirName = ""
	}
}

func (b *batch) link(name, target string) error {
	target, err := localName(target)
	if err != nil {
		return err
	}
	if !b.linked[target] {
		if from, err := b.top.OpenRoot(filepath.Dir(target)); err == nil {
			defer from.Close()
			if err := unix.Linkat(from.fd, filepath.Base(target), b.dir.fd, filepath.Base(name), 0); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	b.linked[name], b.linked[target] = true, true
	b.Links = append(b.Links, [2][]byte{b.count(name), b.count(target)})
	return nil
}

func (b *batch) finishFolders() error {
	for name, attrs := range b.made {
		if attrs == nil {
			b.Implied = append(b.Implied, []byte(name))
			continue
		}
		err := b.enter(name)
		if err == nil {
			err = errors.Join(b.dir.Chtimes(".", time.Time{}, attrs.ModTime), unix.Fchmod(b.dir.fd, UnixMode(attrs.Mode)))
		}
		if err != nil {
			return fmt.Errorf("finish %.200q: %w", name, err)
		}
	}
	return nil
}
