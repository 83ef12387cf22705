package tree

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// Attrs are the attributes of a file that is to be written.
type Attrs struct {
	Mode fs.FileMode
	// Owner is the calling process if it is nil.
	Owner *Owner
	// ModTime is the present if it is zero.
	ModTime time.Time
}

// WriteFile atomically replaces the entry name of dir with a file that write
// fills. If it fails, dir holds what it did before.
func WriteFile(dir *os.Root, name string, attrs Attrs, write func(*os.File) error) error {
	return replace(dir, name, func(temp string) error { return create(dir, temp, attrs, write) })
}

// TempPrefix starts the name that a file has while it is being written.
const TempPrefix = ".amberbox-"

// replace renames what build makes over the entry name of dir.
func replace(dir *os.Root, name string, build func(temp string) error) error {
	temp := filepath.Join(filepath.Dir(name), TempPrefix+rand.Text()[:12])
	err := build(temp)
	if err == nil {
		err = dir.Rename(temp, name)
	}
	if err != nil {
		_ = dir.Remove(temp)
	}
	return err
}

// files is the part of os.Root that makes files.
type files interface {
	OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error)
	Chtimes(name string, accessed, modified time.Time) error
	Remove(name string) error
}

// create makes a file that must not exist yet, and leaves none if it fails.
func create(dir files, name string, attrs Attrs, write func(*os.File) error) error {
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|neverWait, 0o600)
	if err != nil {
		return err
	}
	err = write(f)
	if err == nil && attrs.Owner != nil {
		err = f.Chown(attrs.Owner.UID, attrs.Owner.GID)
	}
	if err == nil {
		// The mode comes last, as writing and a change of owner clear setuid.
		err = f.Chmod(attrs.Mode)
	}
	err = errors.Join(err, f.Close())
	if err == nil && !attrs.ModTime.IsZero() {
		err = dir.Chtimes(name, time.Time{}, attrs.ModTime)
	}
	if err != nil {
		_ = dir.Remove(name)
	}
	return err
}

// MkdirAll makes the folder at path and its parents, gives those that it made to
// owner, and reports whether it made any.
func MkdirAll(path string, owner *Owner) (made bool, err error) {
	return mkdirAll(host{}, path, owner)
}

// folders is the part of os.Root that makes folders.
type folders interface {
	Mkdir(name string, perm fs.FileMode) error
	Lchown(name string, uid, gid int) error
}

// host is the whole file system, as folders.
type host struct{}

func (host) Mkdir(name string, perm fs.FileMode) error { return os.Mkdir(name, perm) }
func (host) Lchown(name string, uid, gid int) error    { return os.Lchown(name, uid, gid) }

func mkdirAll(in folders, path string, owner *Owner) (made bool, err error) {
	parent := filepath.Dir(path)
	if parent == path {
		return false, nil
	}
	err = in.Mkdir(path, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err = mkdirAll(in, parent, owner); err == nil {
			err = in.Mkdir(path, 0o755)
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return false, nil
	case err == nil && owner != nil:
		err = in.Lchown(path, owner.UID, owner.GID)
	}
	return err == nil, err
}

// UnixMode returns the permissions in m as chmod(1) numbers them.
func UnixMode(m fs.FileMode) uint32 {
	bits := uint32(m.Perm())
	for i, special := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if m&special != 0 {
			bits |= 0o1000 << i
		}
	}
	return bits
}

// FileMode is the inverse of UnixMode.
func FileMode(bits uint32) fs.FileMode {
	return (&tar.Header{Mode: int64(bits & 0o7777)}).FileInfo().Mode()
}
