package guest

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/wire"
)

const (
	// maxWatchedFolders bounds one watch. Each folder costs the sandbox a descriptor on the host.
	maxWatchedFolders = 8192
	// maxQueuedEvents is how far a watch may run ahead of its reader. The kernel's
	// own queue has no limit, so it is always read.
	maxQueuedEvents = 4096

	selfChanges = unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
	allChanges  = selfChanges | unix.IN_CREATE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_DELETE | unix.IN_ATTRIB
)

var changeTypes = map[uint32]string{
	unix.IN_CREATE: apiv1.FileCreate, unix.IN_MOVED_TO: apiv1.FileCreate,
	unix.IN_DELETE: apiv1.FileRemove, unix.IN_DELETE_SELF: apiv1.FileRemove,
	unix.IN_MOVED_FROM: apiv1.FileRename, unix.IN_MOVE_SELF: apiv1.FileRename,
	unix.IN_MODIFY: apiv1.FileWrite, unix.IN_ATTRIB: apiv1.FileChmod,
}

// A watcher turns what inotify says of one path into events.
type watcher struct {
	inotify *os.File
	root    string
	// only is set if the path is a file in root. A watch on the file itself
	// would not outlast its replacement.
	only      string
	recursive bool
	folders   map[int]string // by watch descriptor

	events     chan apiv1.FileEvent
	overflowed atomic.Bool
}

func (f fileCall) watch() error {
	info, err := os.Stat(f.path)
	if err != nil {
		return err
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return err
	}
	w := &watcher{
		inotify: os.NewFile(uintptr(fd), "inotify"), root: f.path, recursive: f.Recursive,
		folders: map[int]string{}, events: make(chan apiv1.FileEvent, maxQueuedEvents),
	}
	defer w.inotify.Close()
	if !info.IsDir() {
		w.root, w.only, w.recursive = filepath.Dir(f.path), f.path, false
	}
	if err := w.add(w.root, false); err != nil {
		return err
	}
	defer context.AfterFunc(f.context(), func() { w.inotify.Close() })()

	w.emit(apiv1.FileReady, f.path, info.IsDir())
	var ended error
	go func() {
		defer close(w.events)
		ended = w.read()
	}()
	for event := range w.events {
		err := f.SendJSON(wire.Message, event)
		if len(w.events) == 0 {
			if w.overflowed.Swap(false) {
				err = errors.Join(err, f.SendJSON(wire.Message, apiv1.FileEvent{Type: apiv1.FileOverflow, Path: f.path, Directory: info.IsDir()}))
			}
			err = errors.Join(err, f.Flush())
		}
		if err != nil {
			return err
		}
	}
	return ended
}

// emit queues an event. After an overflow it drops all, until that has been reported.
func (w *watcher) emit(eventType, path string, isDir bool) {
	if w.overflowed.Load() {
		return
	}
	// The last place is for an event that follows the mark, so the mark is seen.
	if len(w.events) == cap(w.events)-1 {
		w.overflowed.Store(true)
	}
	w.events <- apiv1.FileEvent{Type: eventType, Path: path, Directory: isDir}
}

// add watches a folder and, if the watch is recursive, those in it. What a new
// folder holds was made before it could be watched, so it is announced.
func (w *watcher) add(folder string, isNew bool) error {
	if len(w.folders) >= maxWatchedFolders {
		return refuse(apiv1.ErrLimitExceeded, "%s has over %d folders; watch a part of it", w.root, maxWatchedFolders)
	}
	mask := uint32(allChanges | unix.IN_ONLYDIR)
	if folder != w.root {
		mask = mask&^selfChanges | unix.IN_DONT_FOLLOW // Its parent tells of it.
	}
	err := withFD(w.inotify, func(fd int) error {
		descriptor, err := unix.InotifyAddWatch(fd, folder, mask)
		if err == nil {
			w.folders[descriptor] = folder
		}
		return err
	})
	if folder != w.root && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)) {
		return nil // It has gone again.
	}
	if err != nil || !w.recursive {
		return err
	}
	entries, _ := os.ReadDir(folder) // It may be gone by now, too.
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if isNew {
			w.emit(apiv1.FileCreate, path, entry.IsDir())
		}
		if entry.IsDir() {
			if err := w.add(path, isNew); err != nil {
				return err
			}
		}
	}
	return nil
}

// drop stops watching a folder and those in it.
func (w *watcher) drop(folder string) error {
	return withFD(w.inotify, func(fd int) error {
		maps.DeleteFunc(w.folders, func(descriptor int, path string) bool {
			rest, ok := strings.CutPrefix(path, folder)
			if ok = ok && (rest == "" || rest[0] == '/'); ok {
				_, _ = unix.InotifyRmWatch(fd, uint32(descriptor))
			}
			return ok
		})
		return nil
	})
}

// read handles the kernel's events until the watch ends, and returns why it did.
func (w *watcher) read() error {
	buf := make([]byte, 16<<10)
	for {
		n, err := w.inotify.Read(buf)
		if err != nil {
			return err
		}
		for rest := buf[:n]; len(rest) > 0; {
			var event unix.InotifyEvent
			size, err := binary.Decode(rest, binary.NativeEndian, &event)
			if err != nil {
				return err
			}
			name := unix.ByteSliceToString(rest[size:][:event.Len])
			if err := w.handle(int(event.Wd), event.Mask, name); err != nil {
				return err
			}
			rest = rest[size:][event.Len:]
		}
	}
}

func (w *watcher) handle(descriptor int, mask uint32, name string) error {
	folder, known := w.folders[descriptor]
	path, change, isDir := filepath.Join(folder, name), changeTypes[mask&allChanges], mask&unix.IN_ISDIR != 0
	switch {
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, descriptor)
		return nil
	case known && mask&selfChanges != 0:
		w.emit(change, path, true)
		return refuse(apiv1.ErrNotFound, "the watched folder %s is gone", path)
	case !known, change == "", w.only != "" && path != w.only, name == "" && folder != w.root:
		return nil
	}
	w.emit(change, path, isDir)
	switch {
	case isDir && w.recursive && change == apiv1.FileCreate:
		return w.add(path, true)
	case isDir && w.recursive && change == apiv1.FileRename:
		return w.drop(path)
	}
	return nil
}
