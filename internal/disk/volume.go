package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// The two folders of every disk and snapshot.
const (
	upperDir = "upper"
	workDir  = "work"
)

func (p *Pool) path(parts ...string) string {
	return filepath.Join(append([]string{p.dir}, parts...)...)
}

// List names the disks and snapshots.
func (p *Pool) List() ([]string, error) {
	entries, err := os.ReadDir(p.dir)
	var names []string
	for _, e := range entries {
		if e.Name() != blank {
			names = append(names, e.Name())
		}
	}
	return names, err
}

// Exists reports whether there is a disk or snapshot of that name.
func (p *Pool) Exists(name string) bool {
	_, err := os.Stat(p.path(name))
	return err == nil
}

// IsSnapshot tells a snapshot from a disk.
func (p *Pool) IsSnapshot(name string) (bool, error) { return isReadOnly(p.path(name)) }

// Create makes a durable disk with the files of a snapshot, or none if
// snapshot is empty.
func (p *Pool) Create(disk, snapshot string) error {
	return snapshotSubvolume(p.path(cmp.Or(snapshot, blank)), p.path(disk), allDisks)
}

// Snapshot durably captures a disk as a crash would leave it, with all that
// has been written so far. The disk may be in use.
func (p *Pool) Snapshot(disk, snapshot string) error {
	return snapshotSubvolume(p.path(disk), p.path(snapshot), 0)
}

// Remove deletes a disk or snapshot, if it exists.
func (p *Pool) Remove(name string) error {
	defer p.commitsDue.Store(commitsToFree)
	if err := deleteSubvolume(p.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Sync makes all that was written to any disk durable.
func (p *Pool) Sync() error {
	dir, err := os.Open(p.dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}

// Layers returns the upper and work folders of a disk or snapshot.
func (p *Pool) Layers(name string) (upper, work string) {
	return p.path(name, upperDir), p.path(name, workDir)
}

// Mount mounts a disk over the folder image at target.
func (p *Pool) Mount(disk, image, target string) error {
	upper, work := p.Layers(disk)
	// Overlayfs ties its index to the inodes of both layers' roots. Those change
	// when a disk is cloned, and when an image comes back from a backup.
	_ = unix.Removexattr(filepath.Join(work, "index"), "trusted.overlay.upper")
	_ = unix.Removexattr(upper, "trusted.overlay.origin")
	// redirect_dir lets an image's folders be renamed, xino keeps inode numbers
	// across a restore, and index keeps an image's hard links joined.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=on,xino=on,index=on,metacopy=off", image, upper, work)
	for wait := time.Millisecond; ; wait *= 2 {
		err := unix.Mount("amberbox", target, "overlay", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME, options)
		if err == nil {
			break
		}
		// A machine that is starting has a copy of every mount for a moment,
		// which can keep the disk's last overlay alive.
		if !errors.Is(err, unix.EBUSY) || wait > 4*time.Second {
			return fmt.Errorf("mount disk %s: %w", disk, err)
		}
		time.Sleep(wait)
	}
	// Overlayfs falls back to read-only if it cannot write its work folder.
	var st unix.Statfs_t
	if err := unix.Statfs(target, &st); err != nil || st.Flags&unix.ST_RDONLY != 0 {
		return fmt.Errorf("mount disk %s for writing: %w", disk, cmp.Or(err, error(unix.ENOSPC)))
	}
	return nil
}
