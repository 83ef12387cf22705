package image

import (
	"archive/tar"
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	xattrPrefix    = "SCHILY.xattr."

	// maxSymlinks is how many links one path may pass through, as in Linux.
	maxSymlinks = 40
)

// entryErrnos are the failures that a layer brings on itself.
var entryErrnos = []unix.Errno{
	unix.E2BIG, unix.EEXIST, unix.EFBIG, unix.EINVAL, unix.EISDIR, unix.ELOOP, unix.EMLINK,
	unix.ENAMETOOLONG, unix.ENOENT, unix.ENOTDIR, unix.EPERM, unix.ERANGE,
}

// An unpacker applies untrusted layers, one over the other, to a folder that
// nobody else touches.
//
// It resolves the symlinks in each entry's parent as the guest would, and
// never follows the last element. So every path that it acts on is free of
// links and lies within the folder, which os.Root enforces besides.
type unpacker struct {
	root        *os.Root
	used, limit limits

	// written holds what the present layer has made or entered, which its own
	// whiteouts spare. Hashes stand in for the paths to bound memory.
	written map[uint64]bool
	seed    maphash.Seed

	// parent is the folder of the last entry, and most likely of the next.
	parent *folder
}

// A folder is open for adding and removing entries.
type folder struct {
	*os.Root
	name     string // As the layer spells it.
	resolved string
	modTime  time.Time // To be put back afterwards.
}

func newUnpacker(dir string, limit limits) (*unpacker, error) {
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	return &unpacker{root: root, limit: limit, seed: maphash.MakeSeed()}, err
}

func (u *unpacker) close() { u.root.Close() }

// apply unpacks one uncompressed layer.
func (u *unpacker) apply(layer io.Reader) error {
	u.written = map[uint64]bool{}
	defer u.leave()
	for entries := tar.NewReader(layer); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := u.applyEntry(header, entries); err != nil {
			if errno, _ := errors.AsType[unix.Errno](err); slices.Contains(entryErrnos, errno) {
				return fault.Invalid("cannot unpack %.200q from the image: %v", header.Name, errno)
			}
			return err
		}
	}
}

func (u *unpacker) applyEntry(header *tar.Header, content io.Reader) error {
	if err := u.count(max(header.Size, 0)); err != nil {
		return err
	}
	name, err := localName(header.Name)
	if err != nil || name == "." || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	if err := u.enter(path.Dir(name)); err != nil {
		return err
	}
	base := path.Base(name)
	hidden, isWhiteout := strings.CutPrefix(base, whiteoutPrefix)
	switch {
	case !isWhiteout:
		return u.create(base, header, content)
	case base == opaqueMarker:
		return u.hideChildren(u.parent.resolved)
	case hidden == "", hidden == ".", hidden == "..":
		return unix.EINVAL
	}
	return u.hide(path.Join(u.parent.resolved, hidden))
}

// localName returns a name in a layer relative to the image's root.
func localName(name string) (string, error) {
	local := path.Clean(strings.TrimLeft(name, "/"))
	if !filepath.IsLocal(local) {
		return "", fault.Invalid("the image holds the path %.200q, which leads outside it", name)
	}
	return local, nil
}

// count charges one entry of the given size to the image's limits.
func (u *unpacker) count(size int64) error {
	if size > u.limit.bytes-u.used.bytes {
		return tooManyBytes(u.limit.bytes)
	}
	u.used.bytes += size
	if u.used.entries++; u.used.entries > u.limit.entries {
		return fault.New(apiv1.ErrTooLarge, "the image holds more than the limit of %d files", u.limit.entries)
	}
	return nil
}

// enter makes the named folder u.parent.
func (u *unpacker) enter(name string) error {
	if u.parent != nil && u.parent.name == name {
		return nil
	}
	u.leave()
	resolved, err := u.resolve(name)
	if err != nil {
		return err
	}
	info, err := os.Lstat(u.hostPath(resolved))
	if err != nil {
		return err
	}
	dir, err := u.root.OpenRoot(resolved)
	if err != nil {
		return err
	}
	u.parent = &folder{Root: dir, name: name, resolved: resolved, modTime: info.ModTime()}
	for ; resolved != "."; resolved = path.Dir(resolved) {
		u.written[maphash.String(u.seed, resolved)] = true
	}
	return nil
}

func (u *unpacker) leave() {
	if u.parent != nil {
		_ = u.parent.Chtimes(".", time.Time{}, u.parent.modTime) // A folder's time is not worth failing for.
		u.parent.Close()
		u.parent = nil
	}
}

// resolve returns the path, free of symlinks, of the folder that the guest
// would reach by name. It makes the folders that are missing on the way.
func (u *unpacker) resolve(name string) (string, error) {
	resolved, links := ".", 0
	for name != "" {
		var element string
		element, name, _ = strings.Cut(name, "/")
		next := path.Join(".", path.Join("/", resolved, element)) // ".." stops at the root.
		info, err := os.Lstat(u.hostPath(next))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			if err := errors.Join(u.count(0), u.root.Mkdir(next, 0o755), u.root.Chmod(next, 0o755)); err != nil {
				return "", err
			}
		case err != nil:
			return "", err
		case info.Mode().Type() == fs.ModeSymlink:
			if links++; links > maxSymlinks {
				return "", unix.ELOOP
			}
			target, err := u.root.Readlink(next)
			if err != nil {
				return "", err
			}
			if name, next = target+"/"+name, resolved; path.IsAbs(target) {
				next = "."
			}
		case !info.IsDir():
			return "", unix.ENOTDIR
		}
		resolved = next
	}
	return resolved, nil
}

func (u *unpacker) hostPath(resolved string) string { return filepath.Join(u.root.Name(), resolved) }

// hide removes what the layers below have at a path.
func (u *unpacker) hide(resolved string) error {
	if !u.written[maphash.String(u.seed, resolved)] {
		return u.root.RemoveAll(resolved)
	}
	if err := u.count(0); err != nil { // Or repeated whiteouts could walk a tree without end.
		return err
	}
	if info, err := u.root.Lstat(resolved); err == nil && info.IsDir() {
		return u.hideChildren(resolved)
	}
	return nil
}

func (u *unpacker) hideChildren(resolved string) error {
	children, err := os.ReadDir(u.hostPath(resolved))
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := u.hide(path.Join(resolved, child.Name())); err != nil {
			return err
		}
	}
	return nil
}

// create makes base in u.parent. A folder merges with an existing one, and
// anything else replaces what is there.
func (u *unpacker) create(base string, header *tar.Header, content io.Reader) error {
	resolved := path.Join(u.parent.resolved, base)
	u.written[maphash.String(u.seed, resolved)] = true
	if old, err := u.parent.Lstat(base); err == nil {
		if old.IsDir() && header.Typeflag == tar.TypeDir {
			return u.setAttributes(base, header)
		}
		if err := u.parent.RemoveAll(base); err != nil {
			return err
		}
	}

	var err error
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		err = u.writeFile(base, content)
	case tar.TypeDir:
		err = u.parent.Mkdir(base, 0o700)
	case tar.TypeSymlink:
		err = u.parent.Symlink(header.Linkname, base)
	case tar.TypeFifo:
		err = unix.Mkfifo(u.hostPath(resolved), 0o600)
	case tar.TypeLink:
		return u.link(header.Linkname, resolved)
	case tar.TypeChar, tar.TypeBlock:
		return nil // A sandbox brings its own /dev.
	default:
		return fault.Invalid("%.200q in the image has the unknown tar type %q", header.Name, header.Typeflag)
	}
	if err != nil {
		return err
	}
	return u.setAttributes(base, header)
}

func (u *unpacker) writeFile(base string, content io.Reader) error {
	file, err := u.parent.OpenFile(base, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func (u *unpacker) link(target, resolved string) error {
	target, err := localName(target)
	if err != nil {
		return err
	}
	dir, err := u.resolve(path.Dir(target))
	if err != nil {
		return err
	}
	return u.root.Link(path.Join(dir, path.Base(target)), resolved)
}

// setAttributes sets the owner first, since that clears setuid and capabilities.
func (u *unpacker) setAttributes(base string, header *tar.Header) error {
	if min(header.Uid, header.Gid) < 0 || max(header.Uid, header.Gid) >= math.MaxUint32 {
		return unix.EINVAL
	}
	if err := u.parent.Lchown(base, header.Uid, header.Gid); err != nil {
		return err
	}
	if header.Typeflag != tar.TypeSymlink {
		if err := u.parent.Chmod(base, header.FileInfo().Mode()); err != nil {
			return err
		}
	}
	hostPath := u.hostPath(path.Join(u.parent.resolved, base))
	for key, value := range header.PAXRecords {
		if name, ok := strings.CutPrefix(key, xattrPrefix); ok && archive.KeepsXattr(name) {
			// Links and FIFOs take no attributes, nor do some filesystems.
			err := unix.Lsetxattr(hostPath, name, []byte(value), 0)
			if err != nil && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.ENOTSUP) {
				return err
			}
		}
	}
	modTime := unix.Timespec{Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, hostPath, []unix.Timespec{modTime, modTime}, unix.AT_SYMLINK_NOFOLLOW)
}
