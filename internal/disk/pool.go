// Package disk keeps what sandboxes write. A disk is a btrfs subvolume that
// holds the upper layer of an overlay on the sandbox's image, and a snapshot
// is a read-only copy of one that shares its blocks.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// Pool is the btrfs filesystem that holds all disks and snapshots.
type Pool struct {
	dir   string // what is Amberbox's within it
	host  string // a folder on the filesystem that backs it
	sysfs string
}

// Config says where a pool is.
type Config struct {
	DataDir string
	// Mount is a folder on a btrfs filesystem that the operator supplies. If it
	// is empty, the pool is a sparse file in DataDir.
	Mount string
}

const (
	// LoopFile is the pool's file in the data folder.
	LoopFile = "pool.img"
	loopDir  = "pool"
	// volumesDir is named for the format of what it holds.
	volumesDir = "volumes-v1"
	// blank is the snapshot from which disks that start empty are cloned.
	blank = "blank"

	// dirtyBytes bounds what is written but not yet on disk, and with it how
	// long a snapshot takes and how long one sandbox can stall the others.
	dirtyBytes = 128 << 20
)

func (c Config) root() string {
	if c.Mount != "" {
		return c.Mount
	}
	return filepath.Join(c.DataDir, loopDir)
}

// Open mounts the pool if it is not mounted, and makes it on first use.
func Open(c Config) (*Pool, error) {
	p := &Pool{dir: filepath.Join(c.root(), volumesDir), host: c.Mount}
	var err error
	if c.Mount == "" {
		p.host = c.DataDir
		if err = os.MkdirAll(c.root(), 0o700); err == nil {
			err = mountLoop(filepath.Join(c.DataDir, LoopFile), c.root())
		}
	} else {
		err = c.Check()
	}
	if err != nil {
		return nil, err
	}
	uuid, err := filesystemID(c.root())
	if err != nil {
		return nil, err
	}
	p.sysfs = filepath.Join("/sys/fs/btrfs", uuid)
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return nil, err
	}
	if err := p.enableQuotas(); err != nil {
		return nil, err
	}
	if c.Mount == "" {
		// Tuning only: the pool is correct without it.
		p.tune("bdi/max_bytes", dirtyBytes)
		p.tune("bdi/strict_limit", 1)
		p.tune("discard/iops_limit", 0)
	}
	return p, p.makeBlank()
}

func (p *Pool) tune(name string, value int) {
	_ = os.WriteFile(filepath.Join(p.sysfs, name), []byte(strconv.Itoa(value)), 0)
}

// Check reports why the operator's mount cannot hold a pool.
func (c Config) Check() error {
	var st unix.Statfs_t
	if err := unix.Statfs(c.Mount, &st); err != nil {
		return fmt.Errorf("pool %s: %w", c.Mount, err)
	}
	if st.Type != unix.BTRFS_SUPER_MAGIC {
		return fmt.Errorf("pool %s is not on btrfs", c.Mount)
	}
	if st.Flags&unix.ST_NOSUID == 0 || st.Flags&unix.ST_NODEV == 0 {
		return fmt.Errorf("pool %s must be mounted nosuid,nodev, since guests own files in it as root", c.Mount)
	}
	// With both layers on one btrfs filesystem, overlayfs gives different files
	// the same device and inode number, and gVisor takes them for one file.
	pool, err := filesystemID(c.Mount)
	if images, _ := filesystemID(c.DataDir); err == nil && images == pool {
		return fmt.Errorf("pool %s is on the same btrfs filesystem as the images in %s, where sandboxes would read the wrong files; give the pool a filesystem of its own", c.Mount, c.DataDir)
	}
	return err
}

// Used reports whether the pool holds, or once held, any disk.
func (c Config) Used() bool {
	_, fileErr := os.Stat(filepath.Join(c.DataDir, LoopFile))
	_, dirErr := os.Stat(filepath.Join(c.root(), volumesDir))
	return c.Mount == "" && fileErr == nil || dirErr == nil
}

func (p *Pool) makeBlank() error {
	if p.Exists(blank) {
		return nil
	}
	const draft = blank + ".new"
	if err := p.Remove(draft); err != nil {
		return err
	}
	if err := createSubvolume(p.path(draft)); err != nil {
		return err
	}
	err := errors.Join(
		os.Mkdir(p.path(draft, upperDir), 0o755),
		os.Chmod(p.path(draft, upperDir), 0o755), // it becomes the guest's root, whatever the umask
		os.Mkdir(p.path(draft, workDir), 0o700))
	if err != nil {
		return err
	}
	return errors.Join(p.Snapshot(draft, blank), p.Remove(draft))
}

// Purge removes the pool and all in it. No disk may be mounted.
func Purge(c Config) error {
	if c.Mount != "" {
		p := &Pool{dir: filepath.Join(c.Mount, volumesDir)}
		names, err := p.List()
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		for _, name := range append(names, blank) {
			err = errors.Join(err, p.Remove(name))
		}
		return errors.Join(err, os.Remove(p.dir))
	}
	if mounted(c.root()) {
		if err := unix.Unmount(c.root(), 0); err != nil {
			return fmt.Errorf("unmount %s: %w", c.root(), err)
		}
	}
	file := filepath.Join(c.DataDir, LoopFile)
	return errors.Join(os.RemoveAll(c.root()), os.RemoveAll(file), os.RemoveAll(file+".new"))
}
