package guest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

// maxSymlinks is how many symlinks Linux follows in a row.
const maxSymlinks = 40

// A fileCall is a call about a path. It is served as root, for the user.
type fileCall struct {
	*call
	user account
	path string // absolute
}

func onPath(c *call, serve func(fileCall) error) error {
	user, err := lookupAccount(c.User)
	if err != nil {
		return err
	}
	f := fileCall{call: c, user: user, path: user.abs(c.Path)}
	err = serve(f)
	// The system's own words would name a call and perhaps a temporary file.
	if pathErr, ok := err.(*fs.PathError); ok { //nolint:errorlint // A wrapped one has its context already.
		return fmt.Errorf("%s: %w", f.path, pathErr.Err)
	}
	return err
}

func (f fileCall) stat() error { return f.describe(os.Lstat) }

// describe sends what stat says of the path.
func (f fileCall) describe(stat func(string) (fs.FileInfo, error)) error {
	info, err := stat(f.path)
	if err != nil {
		return err
	}
	return f.SendJSON(wire.Message, f.file(info))
}

func (f fileCall) file(info fs.FileInfo) apiv1.File {
	entry := describeFile(filepath.Base(f.path), info, func() (string, error) { return os.Readlink(f.path) })
	return apiv1.File{Path: f.path, Entry: entry}
}

func describeFile(name string, info fs.FileInfo, readlink func() (string, error)) apiv1.Entry {
	e := apiv1.Entry{
		Name: name, Type: apiv1.TypeOther, SizeBytes: info.Size(),
		Mode: strconv.FormatUint(uint64(tree.UnixMode(info.Mode())), 8), ModifiedAt: info.ModTime().UTC(),
	}
	if year := e.ModifiedAt.Year(); year < 0 || year > 9999 {
		e.ModifiedAt = time.Time{} // RFC 3339 cannot say it.
	}
	switch info.Mode().Type() {
	case 0:
		e.Type = apiv1.TypeFile
	case fs.ModeDir:
		e.Type = apiv1.TypeDirectory
	case fs.ModeSymlink:
		e.Type = apiv1.TypeSymlink
		e.Target, _ = readlink()
	}
	return e
}

func (f fileCall) openFolder() (*os.Root, fs.FileInfo, error) {
	info, err := os.Stat(f.path)
	if err != nil {
		return nil, nil, err
	}
	if !info.IsDir() {
		return nil, nil, invalid("%s is not a folder", f.path)
	}
	root, err := os.OpenRoot(f.path)
	return root, info, err
}

// walk is tree.Walk, up to the most entries that a listing may have.
func (f fileCall) walk(root *os.Root, visit tree.Visitor[*os.Root]) error {
	count := 0
	return tree.Walk(root, func(dir *os.Root, name string, info fs.FileInfo) error {
		if count++; count > wire.MaxEntries {
			return refuse(apiv1.ErrTooLarge, "%s holds over %d entries; list a smaller folder", f.path, wire.MaxEntries)
		}
		return visit(dir, name, info)
	})
}

func (f fileCall) list() error {
	root, info, err := f.openFolder()
	if err != nil {
		return err
	}
	defer root.Close()
	if err := f.SendJSON(wire.Message, f.file(info)); err != nil {
		return err
	}
	err = f.walk(root, func(dir *os.Root, name string, info fs.FileInfo) error {
		entry := describeFile(name, info, func() (string, error) { return dir.Readlink(info.Name()) })
		if err := f.SendJSON(wire.Message, entry); err != nil || f.Recursive {
			return err
		}
		return fs.SkipDir
	})
	if err != nil {
		return err
	}
	return f.SendEnd()
}

// checkRegular refuses anything but a regular file.
func checkRegular(path string, info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return invalid("%s is a folder; list it, or transfer it as a tar", path)
	case !info.Mode().IsRegular():
		return invalid("%s is a FIFO, socket or device, not a regular file", path)
	}
	return nil
}

// openRegular opens a regular file for reading, and never waits for a FIFO.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	// Merely opening a FIFO or a device has effects, so look first.
	info, err := os.Stat(path)
	if err == nil {
		err = checkRegular(path, info)
	}
	if err != nil {
		return nil, nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	if info, err = file.Stat(); err == nil {
		err = checkRegular(path, info)
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func (f fileCall) read() error {
	file, info, err := openRegular(f.path)
	if err != nil {
		return err
	}
	defer file.Close()
	described := wire.File{File: f.file(info)}
	if info.Size() >= wire.ShortcutBytes {
		described.DiskPath = diskPath(file)
	}
	if err := f.SendJSON(wire.Message, described); err != nil {
		return err
	}
	var content io.Reader = file
	if info.Size() > 0 { // The files in /proc claim to be empty.
		content = io.LimitReader(file, info.Size())
	}
	if _, err := wire.Copy(f.BodyWriter(), content); err != nil {
		return err
	}
	return f.SendEnd()
}

func (f fileCall) write() error {
	if strings.HasSuffix(f.Path, "/") {
		return invalid("%s names a folder; give the path of the file", f.Path)
	}
	target, old, err := followSymlinks(f.path)
	if err != nil {
		return err
	}
	attrs := tree.Attrs{Mode: 0o644, Owner: &f.user.Owner}
	if old != nil {
		if err := checkRegular(f.path, old); err != nil {
			return err
		}
		attrs = tree.Attrs{Mode: old.Mode(), Owner: tree.OwnerOf(old)}
	}
	if f.Mode != nil {
		attrs.Mode = tree.FileMode(*f.Mode)
	}
	if err := replaceFile(target, &f.user.Owner, attrs, f.fill); err != nil {
		return err
	}
	return f.describe(os.Stat)
}

// fill gives a draft its content, of which the host may write the end itself.
func (f fileCall) fill(draft *os.File) error {
	body := f.BodyReader()
	received, err := wire.Copy(draft, io.LimitReader(body, wire.ShortcutBytes))
	if err == nil && received == wire.ShortcutBytes {
		var more int64
		if err = errors.Join(f.SendJSON(wire.Message, diskPath(draft)), f.Flush()); err == nil {
			more, err = wire.Copy(draft, body)
		}
		received += more
	} else if err == nil {
		err = f.SendJSON(wire.Message, "")
	}
	if err != nil {
		return err
	}
	var added int64
	if err := f.Receive(maxMessage, &added); err != nil {
		return err
	}
	if added > 0 { // The sandbox's kernel remembers the size, and has not seen them.
		if err := draft.Truncate(received + added); err != nil {
			return err
		}
	}
	return setAttributes(draft, f.Attributes)
}

// diskPath returns where the host finds an open file, or nothing if it is not on the root disk.
func diskPath(file *os.File) (path string) {
	_ = withFD(file, func(fd int) (err error) {
		var own, root syscall.Stat_t
		if syscall.Fstat(fd, &own) == nil && syscall.Stat("/", &root) == nil && own.Dev == root.Dev {
			path, err = os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
		}
		return err
	})
	return path
}

// followSymlinks returns where a write to path lands, and what is there, if anything.
func followSymlinks(path string) (string, fs.FileInfo, error) {
	for range maxSymlinks + 1 {
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			return path, nil, nil
		}
		if err != nil || info.Mode().Type() != fs.ModeSymlink {
			return path, info, err
		}
		target, err := os.Readlink(path)
		if err != nil {
			return "", nil, err
		}
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			return "", nil, err
		}
		path = absFrom(dir, target)
	}
	return "", nil, &fs.PathError{Op: "open", Path: path, Err: syscall.ELOOP}
}

// replaceFile atomically puts what fill writes at path, and makes its parents for owner.
func replaceFile(path string, owner *tree.Owner, attrs tree.Attrs, fill func(*os.File) error) error {
	if _, err := tree.MkdirAll(filepath.Dir(path), owner); err != nil {
		return err
	}
	dir, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return tree.WriteFile(dir, filepath.Base(path), attrs, fill)
}

func (f fileCall) remove() error {
	if f.path == "/" {
		return invalid("the root folder cannot be removed")
	}
	info, err := os.Lstat(f.path)
	if err != nil {
		return err
	}
	removed, remove := f.file(info), os.Remove
	if f.Recursive {
		remove = os.RemoveAll
	}
	switch err := remove(f.path); {
	case errors.Is(err, syscall.ENOTEMPTY):
		return refuse(apiv1.ErrConflict, "%s is not empty; pass recursive=true to remove all of it", f.path)
	case err != nil:
		return err
	}
	return f.SendJSON(wire.Message, removed)
}
