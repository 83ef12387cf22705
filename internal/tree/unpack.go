package tree

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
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
	made, err := MkdirAll(filepath.Clean(dir), opts.Owner)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := unpacker{
		Options: opts, root: root, tar: tar.NewReader(bufio.NewReaderSize(r, bufferSize)),
		made: map[string]bool{".": made}, buf: make([]byte, bufferSize),
	}
	defer u.leave()
	for {
		h, err := u.tar.Next()
		if errors.Is(err, io.EOF) {
			return u.finishFolders()
		}
		if err != nil {
			return archiveError(err)
		}
		if err := u.entry(h); err != nil {
			return fmt.Errorf("unpack %.200q: %w", h.Name, archiveError(err))
		}
	}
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

type unpacker struct {
	Options
	root *os.Root
	tar  *tar.Reader
	buf  []byte

	made    map[string]bool // the folders that were not there before
	folders []folder        // those of them that the archive describes

	// The folder of the last entry stays open, as the next is mostly in it too.
	dir     *os.Root
	dirName string
}

type folder struct {
	name string
	Attrs
}

func (u *unpacker) entry(h *tar.Header) error {
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name, err := localName(h.Name)
	if err != nil {
		return err
	}
	attrs := Attrs{Mode: FileMode(uint32(h.Mode)), Owner: u.Owner, ModTime: h.ModTime}
	if !u.Setuid {
		attrs.Mode &^= fs.ModeSetuid | fs.ModeSetgid
	}
	if h.Typeflag == tar.TypeDir {
		return u.folder(name, attrs)
	}
	if err := u.enter(filepath.Dir(name)); err != nil {
		return err
	}
	switch base := filepath.Base(name); h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.file(base, attrs)
	case tar.TypeSymlink:
		return u.symlink(base, h.Linkname)
	case tar.TypeLink:
		return u.link(name, h.Linkname)
	}
	return fmt.Errorf("%w: only files, folders and links can be unpacked", ErrInvalid)
}

// localName returns an archive's name for a file as a path within the folder.
func localName(name string) (string, error) {
	local := filepath.FromSlash(path.Clean(name))
	if !filepath.IsLocal(local) {
		return "", fmt.Errorf("%w: a name leads outside the folder", ErrInvalid)
	}
	if strings.Count(local, string(filepath.Separator)) > MaxDepth {
		return "", fmt.Errorf("%w: folders nest more than %d deep", ErrInvalid, MaxDepth)
	}
	return local, nil
}

// Mkdir and Lchown make the unpacker the folders of mkdirAll.
func (u *unpacker) Mkdir(name string, perm fs.FileMode) error {
	if len(u.made) > MaxFolders {
		return fmt.Errorf("%w: more than %d folders", ErrInvalid, MaxFolders)
	}
	err := u.root.Mkdir(name, perm)
	if err == nil {
		u.made[name] = true
	}
	return err
}

func (u *unpacker) Lchown(name string, uid, gid int) error { return u.root.Lchown(name, uid, gid) }

// enter opens the folder name as u.dir, and makes it if need be.
func (u *unpacker) enter(name string) (err error) {
	if u.dir != nil && u.dirName == name {
		return nil
	}
	u.leave()
	if !u.made[name] {
		if _, err := mkdirAll(u, name, u.Owner); err != nil {
			return err
		}
	}
	u.dirName = name
	u.dir, err = u.root.OpenRoot(name)
	return err
}

func (u *unpacker) leave() {
	if u.dir != nil {
		u.dir.Close()
		u.dir = nil
	}
}

func (u *unpacker) folder(name string, attrs Attrs) error {
	if err := u.enter(name); err != nil {
		return err
	}
	if u.made[name] && len(u.folders) <= MaxFolders {
		u.folders = append(u.folders, folder{name, attrs})
	}
	return nil
}

// finishFolders sets what had to wait: filling a folder changes its time, and
// its mode may forbid filling it.
func (u *unpacker) finishFolders() error {
	for _, f := range slices.Backward(u.folders) {
		if err := errors.Join(u.root.Chtimes(f.name, time.Time{}, f.ModTime), u.root.Chmod(f.name, f.Mode)); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) file(name string, attrs Attrs) error {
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

func (u *unpacker) symlink(name, target string) error {
	return replace(u.dir, name, func(temp string) error {
		if err := u.dir.Symlink(filepath.FromSlash(target), temp); err != nil || u.Owner == nil {
			return err
		}
		return u.dir.Lchown(temp, u.Owner.UID, u.Owner.GID)
	})
}

func (u *unpacker) link(name, target string) error {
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
