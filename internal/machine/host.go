// Package machine runs gVisor sandboxes and checkpoints them.
//
// A machine starts as a shell: a sentry with its link and cgroup, and no root.
// The shell then either boots a guest or restores a checkpoint. Machines
// outlive the server, and all that one holds can be found from its id.
package machine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Host holds the machines, checkpoints and runtimes of one data folder.
type Host struct {
	dir     string
	runtime string // the one that new machines get
}

// The host's folders.
const (
	machinesDir    = "machines"
	checkpointsDir = "checkpoints"
	runtimesDir    = "runtimes"
)

// At returns the host of the data folder dir, for removing what is there.
func At(dir string) *Host { return &Host{dir: dir} }

// Open returns the host of the data folder dir, whose new machines run on the
// programs in runtimeDir.
func Open(dir, runtimeDir string) (*Host, error) {
	h := At(dir)
	for _, sub := range []string{machinesDir, checkpointsDir, runtimesDir} {
		if err := os.MkdirAll(h.path(sub), 0o700); err != nil {
			return nil, err
		}
	}
	var err error
	if h.runtime, err = pinRuntime(h.path(runtimesDir), runtimeDir); err != nil {
		return nil, fmt.Errorf("pin runtime: %w", err)
	}
	return h, nil
}

// Dir returns the data folder.
func (h *Host) Dir() string { return h.dir }

func (h *Host) path(parts ...string) string {
	return filepath.Join(append([]string{h.dir}, parts...)...)
}

// cgroup is the parent of this host's machines, apart from other servers'.
func (h *Host) cgroup() cgroup {
	sum := sha256.Sum256([]byte(h.dir))
	return cgroup(fmt.Sprintf("/amberbox-%x", sum[:6]))
}

// Machines lists the machines that hold anything, alive or not.
func (h *Host) Machines() ([]string, error) { return list(h.path(machinesDir)) }

// Root is where the machine's root filesystem is mounted before it starts.
func (h *Host) Root(id string) string { return h.path(machinesDir, id, rootDir) }

// Kill ends the machine's processes and waits for them. It is safe to repeat.
func (h *Host) Kill(ctx context.Context, id string) error {
	return h.cgroup().child(id).destroy(ctx)
}

// Remove releases all that a killed machine holds, its root's mount included.
func (h *Host) Remove(id string) error {
	// Not a lazy unmount: the root must be gone before the folder is deleted.
	err := unix.Unmount(h.Root(id), unix.UMOUNT_NOFOLLOW)
	for wait := time.Millisecond; errors.Is(err, unix.EBUSY) && wait < time.Second; wait *= 2 {
		time.Sleep(wait) // for the last read or write of an OpenFile
		err = unix.Unmount(h.Root(id), unix.UMOUNT_NOFOLLOW)
	}
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount root of %s: %w", id, err)
	}
	return os.RemoveAll(h.path(machinesDir, id))
}

// PruneRuntimes removes the runtimes that no machine or checkpoint pins. It
// must not run beside anything that makes either.
func (h *Host) PruneRuntimes() error {
	runtimes, err := list(h.path(runtimesDir))
	if err != nil || len(runtimes) == 1 {
		return err
	}
	pinned := map[string]bool{h.runtime: true}
	for _, sub := range []string{machinesDir, checkpointsDir} {
		names, err := list(h.path(sub))
		if err != nil {
			return err
		}
		for _, name := range names {
			recipe, err := readRecipe(h.path(sub, name))
			if err != nil {
				return err
			}
			pinned[recipe.Runtime] = true
		}
	}
	for _, name := range runtimes {
		if !pinned[name] {
			err = errors.Join(err, os.RemoveAll(h.path(runtimesDir, name)))
		}
	}
	return err
}

// Purge ends every machine and removes the host's folders and cgroups.
func (h *Host) Purge(ctx context.Context) error {
	machines, err := h.Machines()
	if err != nil {
		return err
	}
	for _, id := range machines {
		if err := h.Kill(ctx, id); err != nil {
			return err
		}
		if err := h.Remove(id); err != nil {
			return err
		}
	}
	return errors.Join(
		h.cgroup().destroy(ctx),
		os.RemoveAll(h.path(machinesDir)),
		os.RemoveAll(h.path(checkpointsDir)),
		os.RemoveAll(h.path(runtimesDir)),
	)
}

func list(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, nil
}
