// Package layer reads a sandbox's files as its overlay would show them, without
// mounting it. It compares two such views, packs one into an archive's tree,
// and unpacks a tree.
//
// A guest has written those files, or an archive's author. So every path is
// opened beneath its layer by a call that follows no symlink, and nothing but
// folders and regular files is ever opened for reading. What is read must not
// change meanwhile: read snapshots, not disks.
package layer

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/archive"
)

const (
	// maxNameBytes bounds the memory for the names in a folder and in all the
	// folders above it. A name takes its length and nameOverhead.
	maxNameBytes = 64 << 20
	nameOverhead = 16
	// maxXattrBytes bounds the extended attributes of one file.
	maxXattrBytes = 128 << 10
)

// A limitError says why a path is beyond what this package reads.
type limitError string

func (e limitError) Error() string { return string(e) }

const (
	errTooDeep       limitError = "is nested too deeply"
	errTooWide       limitError = "holds too many files"
	errTooManyXattrs limitError = "has too many extended attributes"
)

// A folder is the top of a tree on the host. Its methods take relative paths.
type folder struct{ *os.File }

func openFolder(dir string) (*folder, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	return &folder{f}, nil
}

// with calls use with a descriptor of path. It is the only way into a folder.
func (d *folder) with(path string, flags int, use func(fd int) error) error {
	fd, err := d.descriptor(path, flags)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd)
}

func (d *folder) descriptor(path string, flags int) (int, error) {
	how := unix.OpenHow{
		Flags:   uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	}
	for {
		fd, err := unix.Openat2(int(d.Fd()), path, &how)
		if !errors.Is(err, unix.EINTR) {
			return fd, os.NewSyscallError("openat2", err)
		}
	}
}

// find returns what is at path, or nil if there is nothing.
func (d *folder) find(path string) (*file, error) {
	f := &file{in: d, path: path}
	switch err := d.with(path, unix.O_PATH, func(fd int) error { return unix.Fstat(fd, &f.Stat_t) }); {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENAMETOOLONG):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return f, nil
}

// A listing collects names, within a budget of memory.
type listing struct {
	names []string
	room  int
}

func (l *listing) add(names []string) error {
	for _, name := range names {
		l.room -= len(name) + nameOverhead
	}
	if l.room < 0 {
		return errTooWide
	}
	l.names = append(l.names, names...)
	return nil
}

// read adds the names in the folder at path.
func (l *listing) read(d *folder, path string) error {
	return d.with(path, unix.O_RDONLY|unix.O_DIRECTORY, func(fd int) error {
		for buffer := make([]byte, 8<<10); ; {
			n, err := unix.ReadDirent(fd, buffer)
			if n <= 0 {
				return os.NewSyscallError("getdents", err)
			}
			_, _, names := unix.ParseDirent(buffer[:n], -1, nil)
			if err := l.add(names); err != nil {
				return err
			}
		}
	})
}

func (l *listing) sorted() []string {
	slices.Sort(l.names)
	return slices.Compact(l.names)
}

// A file is an inode of any type, and where it was found.
type file struct {
	unix.Stat_t
	in   *folder
	path string

	// These are set for a folder in a View.
	lower    string // the image's folder that shows through it, if any
	opaque   bool
	redirect string
}

func (f *file) kind() uint32 { return f.Mode & unix.S_IFMT }

func (f *file) isFolder() bool { return f != nil && f.kind() == unix.S_IFDIR }

func (f *file) isWhiteout() bool { return f != nil && f.kind() == unix.S_IFCHR && f.Rdev == 0 }

// open opens a regular file for reading.
func (f *file) open() (*os.File, error) {
	fd, err := f.in.descriptor(f.path, unix.O_RDONLY|unix.O_NOATIME)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.path), nil
}

// target returns where a symlink leads, and nil for any other file.
func (f *file) target() (target []byte, err error) {
	if f.kind() != unix.S_IFLNK {
		return nil, nil
	}
	err = f.in.with(f.path, unix.O_PATH, func(fd int) error {
		target = make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(fd, "", target)
		target = target[:max(n, 0)]
		return err
	})
	return target, err
}

// xattrs returns the attributes that keep admits, in the order of their names.
func (f *file) xattrs(keep func(name string) bool) (xattrs []archive.Xattr, err error) {
	if f.kind() != unix.S_IFREG && !f.isFolder() {
		return nil, nil
	}
	err = f.in.with(f.path, unix.O_RDONLY, func(fd int) error {
		list, err := sized(func(b []byte) (int, error) { return unix.Flistxattr(fd, b) })
		if err != nil {
			return err
		}
		total := 0
		for _, name := range slices.Sorted(strings.SplitSeq(string(list), "\x00")) {
			if !keep(name) {
				continue
			}
			value, err := sized(func(b []byte) (int, error) { return unix.Fgetxattr(fd, name, b) })
			if err != nil {
				return err
			}
			if total += len(name) + len(value); total > maxXattrBytes {
				return errTooManyXattrs
			}
			xattrs = append(xattrs, archive.Xattr{Name: []byte(name), Value: value})
		}
		return nil
	})
	switch {
	case errors.Is(err, unix.ENOTSUP):
		return nil, nil
	case errors.Is(err, unix.E2BIG):
		return nil, errTooManyXattrs
	}
	return xattrs, err
}

// sized makes a call that tells the size of its result when given no buffer.
func sized(call func([]byte) (int, error)) ([]byte, error) {
	n, err := call(nil)
	if n <= 0 {
		return nil, err
	}
	result := make([]byte, n)
	_, err = call(result)
	return result, err
}

func sameXattr(a, b archive.Xattr) bool {
	return bytes.Equal(a.Name, b.Name) && bytes.Equal(a.Value, b.Value)
}

// seek returns the next offset with data, or with a hole, or else size.
func seek(f io.Seeker, offset, size int64, whence int) (int64, error) {
	next, err := f.Seek(offset, whence)
	if errors.Is(err, unix.ENXIO) {
		return size, nil
	}
	return min(next, size), err
}
