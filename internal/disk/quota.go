package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// allDisks is the qgroup 1/7340, the parent of every disk's.
const allDisks = 1<<qgroupLevelShift | 7340

const qgroupLevelShift = 48

// enableQuotas turns on simple quotas, which charge each block to the
// subvolume that wrote it for as long as anything holds the block.
func (p *Pool) enableQuotas() error {
	if err := enableSimpleQuotas(p.dir); err != nil {
		return fmt.Errorf("enable btrfs simple quotas (they need Linux 6.7 or later): %w", err)
	}
	if mode, _ := os.ReadFile(filepath.Join(p.sysfs, "qgroups/mode")); strings.TrimSpace(string(mode)) != "squota" {
		return fmt.Errorf("the pool has classic btrfs quotas; turn them off with: btrfs quota disable %s", p.dir)
	}
	if err := createQgroup(p.dir, allDisks); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Limit caps the bytes written to a disk since it was made, counting those
// that only its snapshots still hold.
func (p *Pool) Limit(disk string, bytes int64) error {
	return limitQgroup(p.path(disk), 0, bytes)
}

// Written returns the bytes that count against a disk's limit.
func (p *Pool) Written(disk string) (int64, error) {
	id, err := subvolumeID(p.path(disk))
	if err != nil {
		return 0, err
	}
	return p.charged(id)
}

func (p *Pool) charged(qgroup uint64) (total int64, err error) {
	name := fmt.Sprintf("%d_%d", qgroup>>qgroupLevelShift, qgroup&(1<<qgroupLevelShift-1))
	for _, counter := range []string{"exclusive", "rsv_data"} { // on disk, and on its way there
		data, err := os.ReadFile(filepath.Join(p.sysfs, "qgroups", name, counter))
		if err != nil {
			return 0, err
		}
		n, err := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

// Free returns the bytes that can still be written, which for a sparse pool
// depends on the filesystem under it too.
func (p *Pool) Free() (int64, error) {
	pool, poolErr := FreeAt(p.dir)
	host, hostErr := FreeAt(p.host)
	return min(pool, host), errors.Join(poolErr, hostErr)
}

// FreeAt returns the free bytes of the filesystem that holds path.
func FreeAt(path string) (int64, error) {
	var st unix.Statfs_t
	err := unix.Statfs(path, &st)
	return int64(st.Bavail) * st.Bsize, err
}

// Allow lets all disks together grow by no more than bytes. Past that, guests
// get a quota error; a sparse pool whose host is full would fail as a whole.
func (p *Pool) Allow(bytes int64) error {
	used, err := p.charged(allDisks)
	if err != nil {
		return err
	}
	return limitQgroup(p.dir, allDisks, max(used+bytes, 1))
}

// PruneQgroups removes the qgroups of deleted disks whose last block is gone.
func (p *Pool) PruneQgroups() error {
	// These come first, or a disk made meanwhile would seem deleted. Before Linux
	// 6.11, the kernel would remove its qgroup all the same, and with it its limit.
	qgroups, globErr := filepath.Glob(filepath.Join(p.sysfs, "qgroups/0_*"))
	names, err := p.List()
	if err := errors.Join(globErr, err); err != nil {
		return err
	}
	live := map[uint64]bool{}
	for _, name := range names {
		id, _ := subvolumeID(p.path(name))
		live[id] = true
	}
	for _, path := range qgroups {
		id, _ := strconv.ParseUint(strings.TrimPrefix(filepath.Base(path), "0_"), 10, 64)
		if used, err := p.charged(id); !live[id] && err == nil && used == 0 {
			_ = deleteQgroup(p.dir, id) // the next call tries again
		}
	}
	return nil
}
