package tree

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// MaxFolders is how many folders one archive may make.
const MaxFolders = 1_000_000

var errTooManyFolders = fmt.Errorf("%w: more than %d folders", ErrInvalid, MaxFolders)

// Options adjust Unpack. The zero value suits an archive that is not trusted.
type Options struct {
	// Owner gets what is new, while a replaced file keeps the owner it had.
	// If it is nil, everything belongs to the calling process.
	Owner *Owner
	// Setuid keeps the setuid and setgid bits.
	Setuid bool
}

// Unpack unpacks the tar in r into the folder dir, which it makes if need be.
//
// Each file is replaced atomically, but the tree is not: after an error the
// entries before it stay. Folders that were there keep their mode. A name that
// leads outside dir, a device and a FIFO are errors.
func Unpack(r io.Reader, dir string, opts Options) error {
	u, err := NewUnpacker(dir, opts)
	if err != nil {
		return err
	}
	defer u.Close()
	return u.Unpack(r)
}

// NewUnpacker returns an Unpacker of one archive into dir, which it makes if need be.
func NewUnpacker(dir string, opts Options) (*Unpacker, error) {
	made, err := MkdirAll(filepath.Clean(dir), opts.Owner)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	return &Unpacker{Options: opts, root: root, made: map[string]bool{".": made}, folders: map[string]Attrs{}}, err
}

// Close releases the folder.
func (u *Unpacker) Close() error {
	u.leave()
	return u.root.Close()
}

// Unpack is the function of that name.
func (u *Unpacker) Unpack(r io.Reader) error {
	u.tar, u.buf = tar.NewReader(bufio.NewReaderSize(r, bufferSize)), make([]byte, bufferSize)
	for {
		h, err := u.tar.Next()
		if errors.Is(err, io.EOF) {
			return u.finishFolders()
		}
		if err != nil {
			return archiveError(err)
		}
		if err := u.entry(h); err != nil {
			return entryError(h.Name, err)
		}
	}
}

func entryError(name string, err error) error {
	return fmt.Errorf("unpack %.200q: %w", name, archiveError(err))
}

// archiveError marks the errors that the archive is to blame for.
func archiveError(err error) error {
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, tar.ErrFieldTooLong) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: not a whole, uncompressed tar: %w", ErrInvalid, err)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		// os.Root's own refusals, which it does not export, have no errno.
		if _, fromSystem := errors.AsType[syscall.Errno](pathErr); !fromSystem {
			return fmt.Errorf("%w: %w", ErrInvalid, pathErr.Err)
		}
	}
	return err
}

// An Unpacker fills one folder.
type Unpacker struct {
	Options
	root *os.Root
	tar  *tar.Reader
	buf  []byte

	made    map[string]bool  // the folders that were not there before
	folders map[string]Attrs // those of them that the archive describes

	// The folder of the last entry stays open, as the next is mostly in it too.
	dir     *os.Root
	dirName string
}

func (u *Unpacker) entry(h *tar.Header) error {
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name, attrs, err := readHeader(h, u.Options)
	if err != nil {
		return err
	}
	if h.Typeflag == tar.TypeDir {
		return u.folder(name, attrs)
	}
	if err := u.enter(filepath.Dir(name)); err != nil {
		return err
	}
	switch base := filepath.Base(name); h.Typeflag {
	case tar.TypeSymlink:
		return u.symlink(base, h.Linkname)
	case tar.TypeLink:
		return u.link(name, h.Linkname)
	default:
		return u.file(base, attrs)
	}
}

// readHeader returns where an entry goes and what it gets, if it can be unpacked.
func readHeader(h *tar.Header, opts Options) (name string, attrs Attrs, err error) {
	if !slices.Contains([]byte{tar.TypeReg, tar.TypeGNUSparse, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}, h.Typeflag) {
		return "", attrs, fmt.Errorf("%w: only files, folders and links can be unpacked", ErrInvalid)
	}
	attrs = Attrs{Mode: FileMode(uint32(h.Mode)), Owner: opts.Owner, ModTime: h.ModTime}
	if !opts.Setuid {
		attrs.Mode &^= fs.ModeSetuid | fs.ModeSetgid
	}
	name, err = localName(h.Name)
	return name, attrs, err
}

// localName returns an archive's name for a file as a path within the folder.
func localName(name string) (string, error) {
	local := filepath.FromSlash(path.Clean(name))
	if !filepath.IsLocal(local) {
		return "", fmt.Errorf("%w: a name leads outside the folder", ErrInvalid)
	}
	if depth(local) > MaxDepth {
		return "", fmt.Errorf("%w: folders nest more than %d deep", ErrInvalid, MaxDepth)
	}
	return local, nil
}

// noting is an Unpacker as the folders of mkdirAll.
type noting struct{ *Unpacker }

func (u noting) Mkdir(name string, perm fs.FileMode) error {
	if len(u.made) > MaxFolders {
		return errTooManyFolders
	}
	err := u.root.Mkdir(name, perm)
	if err == nil {
		u.made[name] = true
	}
	return err
}

func (u noting) Lchown(name string, uid, gid int) error { return u.root.Lchown(name, uid, gid) }

// enter opens the folder name as u.dir, and makes it if need be.
func (u *Unpacker) enter(name string) (err error) {
	if u.dir != nil && u.dirName == name {
		return nil
	}
	u.leave()
	if !u.made[name] {
		if _, err := mkdirAll(noting{u}, name, u.Owner); err != nil {
			return err
		}
	}
	u.dirName = name
	u.dir, err = u.root.OpenRoot(name)
	return err
}

func (u *Unpacker) leave() {
	if u.dir != nil {
		u.dir.Close()
		u.dir = nil
	}
}

func (u *Unpacker) folder(name string, attrs Attrs) error {
	if err := u.enter(name); err != nil {
		return err
	}
	if u.made[name] {
		u.folders[name] = attrs
	}
	return nil
}

// finishFolders sets what had to wait: filling a folder changes its time, and
// its mode may forbid filling it.
func (u *Unpacker) finishFolders() error {
	// Each folder comes after those in it.
	for _, name := range slices.SortedFunc(maps.Keys(u.folders), func(a, b string) int { return depth(b) - depth(a) }) {
		f := u.folders[name]
		if err := errors.Join(u.root.Chtimes(name, time.Time{}, f.ModTime), u.root.Chmod(name, f.Mode)); err != nil {
			return err
		}
	}
	return nil
}

func depth(name string) int {
	if name == "." {
		return -1
	}
	return strings.Count(name, string(filepath.Separator))
}

func (u *Unpacker) file(name string, attrs Attrs) error {
	write := func(w *os.File) error {
		_, err := io.CopyBuffer(struct{ io.Writer }{w}, u.tar, u.buf)
		return err
	}
	if u.made[u.dirName] {
		// A new folder holds nothing to replace, which saves the rename.
		if err := create(u.dir, name, attrs, write); !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if u.Owner != nil {
		if old, err := u.dir.Lstat(name); err == nil {
			attrs.Owner = OwnerOf(old)
		}
	}
	return WriteFile(u.dir, name, attrs, write)
}

func (u *Unpacker) symlink(name, target string) error {
	return replace(u.dir, name, func(temp string) error {
		if err := u.dir.Symlink(filepath.FromSlash(target), temp); err != nil || u.Owner == nil {
			return err
		}
		return u.dir.Lchown(temp, u.Owner.UID, u.Owner.GID)
	})
}

func (u *Unpacker) link(name, target string) error {
	target, err := localName(target)
	if err != nil {
		return err
	}
	existing, err := u.root.Lstat(target)
	if err != nil {
		return fmt.Errorf("%w: the target of a hard link is missing", ErrInvalid)
	}
	if old, err := u.root.Lstat(name); err == nil && os.SameFile(old, existing) {
		return nil // Renaming a file over itself would leave both names.
	}
	return replace(u.root, name, func(temp string) error { return u.root.Link(target, temp) })
}
