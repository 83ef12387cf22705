package layer

import (
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/fault"
)

// entryErrnos are the failures that an archive brings on itself.
var entryErrnos = []unix.Errno{unix.E2BIG, unix.EEXIST, unix.EFBIG, unix.EINVAL, unix.EMLINK, unix.ENAMETOOLONG, unix.ENOENT, unix.EPERM, unix.ERANGE}

// Trees is an archive.Reader or an archive.Decoder.
type Trees interface {
	ReadTree(tree archive.Tree, sink archive.Sink, charge func(bytes int64) error) error
}

// Unpack reads the next tree of r into dir, an empty folder that nobody else
// touches, and passes charge on to ReadTree. It keeps temporary files in the
// folder that holds dir. After an error, the caller removes dir.
func Unpack(r Trees, tree archive.Tree, dir string, charge func(bytes int64) error) (err error) {
	var u unpacker
	if u.top, err = openFolder(dir); err != nil {
		return err
	}
	defer u.top.Close()
	inodes, err := os.MkdirTemp(path.Dir(dir), "inodes-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(inodes)) }()
	if u.inodes, err = openFolder(inodes); err != nil {
		return err
	}
	defer u.inodes.Close()
	return r.ReadTree(tree, u, charge)
}

// unpacker is the archive.Sink that makes files. It never replaces one.
type unpacker struct {
	top *folder
	// inodes has a link, named by its number, to each file that may get more
	// names. So a hard link needs no path from the archive, and no memory.
	inodes *folder
}

func (u unpacker) Create(at string, e *archive.Entry, content func(io.WriterAt) error) error {
	return u.inParent(at, func(parent int, name string) error {
		inodes, inode := int(u.inodes.Fd()), strconv.FormatInt(e.Inode, 10)
		var err error
		switch e.Type {
		case archive.Link:
			return unix.Linkat(inodes, inode, parent, name, 0)
		case archive.Whiteout:
			return unix.Mknodat(parent, name, unix.S_IFCHR, 0)
		case archive.File:
			err = u.writeFile(at, e.Size, content)
		case archive.Symlink:
			err = unix.Symlinkat(string(e.Target), parent, name)
		case archive.FIFO:
			err = unix.Mkfifoat(parent, name, 0)
		case archive.Folder:
			if at != "." {
				err = unix.Mkdirat(parent, name, 0)
			}
		}
		if err == nil && e.Inode != 0 {
			err = unix.Linkat(parent, name, inodes, inode, 0)
		}
		if err != nil {
			return err
		}
		return u.setAttributes(at, parent, e)
	})
}

func (u unpacker) Leave(at string, seconds, nanos int64) error {
	return u.inParent(at, func(parent int, name string) error { return setTime(parent, name, seconds, nanos) })
}

func (u unpacker) inParent(at string, act func(parent int, name string) error) error {
	err := u.top.with(path.Dir(at), unix.O_PATH|unix.O_DIRECTORY, func(parent int) error { return act(parent, path.Base(at)) })
	if errno, _ := errors.AsType[unix.Errno](err); slices.Contains(entryErrnos, errno) {
		return fault.Invalid("the archive is refused: %.200q cannot be unpacked: %v", at, errno)
	}
	return err
}

func (u unpacker) writeFile(at string, size int64, content func(io.WriterAt) error) error {
	fd, err := u.top.descriptor(at, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), at)
	if err = content(f); err == nil {
		err = f.Truncate(size)
	}
	return errors.Join(err, f.Close())
}

// setAttributes sets the owner first, since that clears setuid and capabilities.
func (u unpacker) setAttributes(at string, parent int, e *archive.Entry) error {
	name := path.Base(at)
	if err := unix.Fchownat(parent, name, int(e.UID), int(e.GID), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if e.Type != archive.Symlink {
		if err := unix.Fchmodat(parent, name, e.Mode, 0); err != nil {
			return err
		}
	}
	xattrs := e.Xattrs
	if e.Opaque {
		xattrs = append(xattrs, archive.Xattr{Name: []byte(opaqueXattr), Value: []byte("y")})
	}
	if len(e.Redirect) > 0 {
		xattrs = append(xattrs, archive.Xattr{Name: []byte(redirectXattr), Value: e.Redirect})
	}
	for _, x := range xattrs {
		if err := u.top.with(at, unix.O_RDONLY, func(fd int) error { return unix.Fsetxattr(fd, string(x.Name), x.Value, 0) }); err != nil {
			return err
		}
	}
	return setTime(parent, name, e.Seconds, e.Nanos)
}

func setTime(parent int, name string, seconds, nanos int64) error {
	at := unix.Timespec{Sec: seconds, Nsec: nanos}
	return unix.UtimesNanoAt(parent, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}
