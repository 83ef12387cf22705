package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/durable"
)

// An operator's mount and its data folder name each other, each in a file.
const (
	ownerFile = "amberbox.owner" // in the mount
	mountFile = "pool.path"      // in the data folder
)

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

// CheckOwner refuses a mount that is another data folder's. A server removes
// the disks that it has no record of, so two must never share a pool.
func (c Config) CheckOwner() error {
	if c.Mount == "" {
		return nil
	}
	file := filepath.Join(c.Mount, ownerFile)
	owner, err := os.ReadFile(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err == nil && string(owner) != c.DataDir:
		return fmt.Errorf("pool %s belongs to the data folder %s; choose another pool or, if that folder has moved to %s, remove %s", c.Mount, owner, c.DataDir, file)
	}
	return err
}

func (c Config) claim() error {
	if err := c.CheckOwner(); err != nil {
		return err
	}
	return errors.Join(
		durable.WriteFile(filepath.Join(c.DataDir, mountFile), []byte(c.Mount)),
		durable.WriteFile(filepath.Join(c.Mount, ownerFile), []byte(c.DataDir)))
}

// purgeMount empties the mount that c names or last used, if it is c's own.
func (c Config) purgeMount() error {
	record := filepath.Join(c.DataDir, mountFile)
	last, _ := os.ReadFile(record)
	if c.Mount = cmp.Or(c.Mount, string(last)); c.Mount == "" {
		return nil
	}
	if owner, _ := os.ReadFile(filepath.Join(c.Mount, ownerFile)); string(owner) == c.DataDir {
		p := &Pool{dir: filepath.Join(c.Mount, volumesDir)}
		names, _ := p.List() // what it misses keeps the folder from being removed
		for _, name := range append(names, blank) {
			if err := p.Remove(name); err != nil {
				return err
			}
		}
		if err := os.Remove(p.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.Remove(filepath.Join(c.Mount, ownerFile)); err != nil {
			return err
		}
	}
	return os.RemoveAll(record)
}
