package tree

import (
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Confined is an open folder that someone else controls. Unlike an os.Root, it
// follows no symlink at all. Only OpenRoot takes a name with slashes.
type Confined struct{ fd int }

// Confine opens the folder at path, which is trusted.
func Confine(path string) (Confined, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return Confined{fd}, err
}

// Close closes the folder.
func (c Confined) Close() error { return unix.Close(c.fd) }

func (c Confined) open(name string, flag int, perm fs.FileMode) (fd int, err error) {
	how := unix.OpenHow{
		Flags: uint64(flag | unix.O_CLOEXEC), Mode: uint64(perm.Perm()),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	}
	return unix.Openat2(c.fd, name, &how)
}

// OpenRoot opens the folder at a path below c, which may be of any length.
func (c Confined) OpenRoot(path string) (Confined, error) {
	at := c
	for name := range strings.SplitSeq(path, "/") {
		fd, err := at.open(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
		if at != c {
			_ = at.Close()
		}
		if err != nil {
			return Confined{-1}, err
		}
		at = Confined{fd}
	}
	return at, nil
}

// OpenFile is os.OpenFile for an entry.
func (c Confined) OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error) {
	fd, err := c.open(name, flag, perm)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Readlink returns the target of a symlink.
func (c Confined) Readlink(name string) (string, error) {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(c.fd, name, target[:])
	return string(target[:max(n, 0)]), err
}

// Lstat describes an entry.
func (c Confined) Lstat(name string) (fs.FileInfo, error) {
	info := &entryInfo{name: name}
	return info, unix.Fstatat(c.fd, name, &info.stat, unix.AT_SYMLINK_NOFOLLOW)
}

type entryInfo struct {
	name string
	stat unix.Stat_t
}

func (i *entryInfo) Name() string       { return i.name }
func (i *entryInfo) Size() int64        { return i.stat.Size }
func (i *entryInfo) ModTime() time.Time { return time.Unix(i.stat.Mtim.Unix()) }
func (i *entryInfo) IsDir() bool        { return i.Mode().IsDir() }
func (i *entryInfo) Sys() any           { return &i.stat }

func (i *entryInfo) Mode() fs.FileMode {
	mode := FileMode(i.stat.Mode)
	switch i.stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return mode
	case unix.S_IFDIR:
		return mode | fs.ModeDir
	case unix.S_IFLNK:
		return mode | fs.ModeSymlink
	}
	return mode | fs.ModeIrregular
}

// Chtimes sets an entry's times, but for one that is zero.
func (c Confined) Chtimes(name string, accessed, modified time.Time) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_OMIT}}
	for i, t := range []time.Time{accessed, modified} {
		if !t.IsZero() {
			times[i] = unix.NsecToTimespec(t.UnixNano())
		}
	}
	return unix.UtimesNanoAt(c.fd, name, times, unix.AT_SYMLINK_NOFOLLOW)
}

// Remove removes an entry that is not a folder.
func (c Confined) Remove(name string) error { return unix.Unlinkat(c.fd, name, 0) }

func (c Confined) chown(name string, owner Owner) error {
	return unix.Fchownat(c.fd, name, owner.UID, owner.GID, unix.AT_SYMLINK_NOFOLLOW)
}
