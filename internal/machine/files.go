package machine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/tree"
)

// OpenFile opens a regular file on the machine's disk at an offset, by a path
// that its guest gave. The path can lead through no symlink and off no mount.
// The file is closed when the machine's context ends, so that its root can go.
func (m *Machine) OpenFile(path string, flag int, offset int64) (io.ReadWriteCloser, int64, error) {
	root, err := os.OpenFile(m.path(rootDir), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, 0, err
	}
	defer root.Close()
	// Merely opening a FIFO or a device has effects, so look first.
	handle, err := unix.Openat2(int(root.Fd()), "./"+path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		return nil, 0, err
	}
	defer unix.Close(handle)
	var st unix.Stat_t
	if err := unix.Fstat(handle, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, 0, errors.Join(errors.New("not a regular file"), err)
	}
	f, err := os.OpenFile(fmt.Sprint("/proc/self/fd/", handle), flag, 0)
	if err != nil {
		return nil, 0, err
	}
	if _, err := f.Seek(offset, io.SeekStart); err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return &file{file: f, offset: offset, release: context.AfterFunc(m.ctx, func() { _ = f.Close() })}, st.Size, nil
}

// OpenFolder is OpenFile for a folder. The caller must close it when the machine's context ends.
func (m *Machine) OpenFolder(path string) (tree.Confined, error) {
	root, err := tree.Confine(m.path(rootDir))
	if err != nil {
		return root, err
	}
	defer root.Close()
	return root.OpenRoot("." + path)
}

const (
	// cachedBytes is how much of a file a transfer leaves in the host's page cache.
	// The rest passes through a few pages, which are much cheaper than new ones, and
	// leaves the cache to what sandboxes use.
	cachedBytes = 64 << 20
	// Every dropStep bytes, the last dropWindow are sent to the disk or, once there, dropped.
	dropStep, dropWindow = 2 << 20, 32 << 20
)

type file struct {
	file    *os.File
	offset  int64
	release func() bool
}

func (f *file) Read(p []byte) (int, error)  { return f.passed(f.file.Read(p)) }
func (f *file) Write(p []byte) (int, error) { return f.passed(f.file.Write(p)) }

func (f *file) passed(n int, err error) (int, error) {
	before := f.offset
	f.offset += int64(n)
	if end := f.offset / dropStep * dropStep; end > max(before, cachedBytes) {
		start := max(end-dropWindow, cachedBytes)
		if raw, err := f.file.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = unix.Fadvise(int(fd), start, end-start, unix.FADV_DONTNEED) })
		}
	}
	return n, err
}

func (f *file) Close() error {
	f.release()
	return f.file.Close()
}
