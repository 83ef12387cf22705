package disk

import (
	"errors"

	"golang.org/x/sys/unix"
)

const (
	// commitsToFree is how many commits free a removed volume's blocks: one wakes
	// the kernel's cleaner, and the others record what it has done.
	commitsToFree = 3
	// trimBytes is how much of the pool's file may be free space before it is trimmed.
	trimBytes = 32 << 20
)

// Reclaim gives freed space back to the host, which btrfs by itself does only
// after minutes. Call it about every second, one call at a time. It does
// nothing if nothing has been freed.
func (p *Pool) Reclaim() error {
	if p.commitsDue.Load() > 0 {
		p.commitsDue.Add(-1)
		if err := commitAndClean(p.dir); err != nil {
			return err
		}
	}
	if p.file == "" {
		return nil
	}
	slack, err := p.slack()
	if p.untrimmed = min(p.untrimmed, slack); err != nil || slack-p.untrimmed < trimBytes {
		return err
	}
	err = trim(p.dir)
	p.untrimmed, _ = p.slack()
	if errors.Is(err, unix.EOPNOTSUPP) { // the host's filesystem has no holes
		return nil
	}
	return err
}

// slack returns what the pool's file takes up beyond what the pool stores.
func (p *Pool) slack() (int64, error) {
	var file unix.Stat_t
	var pool unix.Statfs_t
	err := errors.Join(unix.Stat(p.file, &file), unix.Statfs(p.dir, &pool))
	return file.Blocks*512 - int64(pool.Blocks-pool.Bfree)*pool.Bsize, err
}
