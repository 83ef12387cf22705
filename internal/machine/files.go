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
	return file{f, context.AfterFunc(m.ctx, func() { _ = f.Close() })}, st.Size, nil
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

type file struct {
	io.ReadWriteCloser
	release func() bool
}

func (f file) Close() error {
	f.release()
	return f.ReadWriteCloser.Close()
}
