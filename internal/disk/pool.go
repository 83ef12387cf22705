// Package disk keeps what sandboxes write. A disk is a btrfs subvolume that
// holds the upper layer of an overlay on the sandbox's image, and a snapshot
// is a read-only copy of one that shares its blocks.
package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Pool is the btrfs filesystem that holds all disks and snapshots.
type Pool struct {
	dir   string // what is Amberbox's within it
	host  string // a folder on the filesystem that backs it
	sysfs string
	file  string // the sparse file that holds it, if one does

	commitsDue atomic.Int32 // until the blocks of removed volumes are free
	untrimmed  int64        // what the last trim could not take out of the file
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
	dirtyBytes = 32 << 20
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
		p.host, p.file = c.DataDir, filepath.Join(c.DataDir, LoopFile)
		if err = os.MkdirAll(c.root(), 0o700); err == nil {
			err = mountLoop(p.file, c.root())
		}
	} else if err = c.Check(); err == nil {
		err = c.claim()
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

// ID returns the UUID of the pool's filesystem.
func (p *Pool) ID() string { return filepath.Base(p.sysfs) }

func (p *Pool) tune(name string, value int) {
	_ = os.WriteFile(filepath.Join(p.sysfs, name), []byte(strconv.Itoa(value)), 0)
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
	if err := c.purgeMount(); err != nil {
		return err
	}
	c.Mount = ""
	if mounted(c.root()) {
		if err := unix.Unmount(c.root(), 0); err != nil {
			return fmt.Errorf("unmount %s: %w", c.root(), err)
		}
	}
	file := filepath.Join(c.DataDir, LoopFile)
	return errors.Join(os.RemoveAll(c.root()), os.RemoveAll(file), os.RemoveAll(file+".new"))
}
