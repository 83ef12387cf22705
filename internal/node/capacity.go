package node

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/prometheus/procfs"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/fault"
)

// Shortage says what the host is short of.
type Shortage struct {
	Memory, Disk bool
}

// Err returns the error that refuses new work, or nil.
func (s Shortage) Err() error {
	switch {
	case s.Disk:
		return fault.New(apiv1.ErrDiskFull, "the host is short of disk; delete sandboxes, snapshots or images")
	case s.Memory:
		return fault.New(apiv1.ErrNoCapacity, "the host is short of memory; suspend or delete a sandbox, or try again later")
	}
	return nil
}

// Shortage reports what the host is short of now.
func (n *Node) Shortage() Shortage {
	memory, disk := n.Free()
	return Shortage{Memory: memory < n.MinFreeMemory, Disk: disk < n.MinFreeDisk}
}

// Free returns the bytes that the host has left. What it cannot measure is 0.
func (n *Node) Free() (memory, disk int64) { return freeMemory(), n.freeDisk() }

func freeMemory() int64 {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0
	}
	info, err := proc.Meminfo()
	if err != nil || info.MemAvailableBytes == nil {
		return 0
	}
	return int64(*info.MemAvailableBytes)
}

// freeDisk is the least that the pool and the data folder have left.
func (n *Node) freeDisk() int64 {
	pool, _ := n.Disks.Free()
	data, _ := disk.FreeAt(n.Machines.Dir())
	return min(pool, data)
}

// spareDisk returns what of free may still be written. It keeps back what
// checkpoints are about to take, and a reserve for the database and the pool.
func (n *Node) spareDisk(free int64) int64 { return free - n.promised.Load() - n.MinFreeDisk/2 }

// reserve keeps bytes of the disk for the caller until it is done writing them.
func (n *Node) reserve(bytes int64) (done func(), err error) {
	n.promised.Add(bytes)
	done = func() { n.promised.Add(-bytes) }
	if err = (Shortage{Disk: n.spareDisk(n.freeDisk()) < 0}).Err(); err != nil {
		done()
	}
	return done, err
}

// whileRoom runs work that writes an unknown amount, and ends it when the host is short of disk.
func whileRoom[T any](ctx context.Context, n *Node, work func(context.Context) (T, error)) (T, error) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		for sleep(ctx, 100*time.Millisecond, nil) {
			if err := (Shortage{Disk: n.freeDisk() < n.MinFreeDisk}).Err(); err != nil {
				end(err)
			}
		}
	}()
	result, err := work(ctx)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return result, err
}

// Guard keeps the disks from filling the host, and gives back to the host what
// they have freed and what the pool no longer needs. Call it about every second.
func (n *Node) Guard() error {
	n.pool.shrink()
	if n.reclaiming.TryLock() { // it may take long, and the quota cannot wait
		n.loops.Go(func() {
			defer n.reclaiming.Unlock()
			if err := n.Disks.Reclaim(); err != nil {
				n.Log.Warn("freed disk space is not given back yet", "error", err)
			}
		})
	}
	return n.allow()
}

// resumeBytes is what a resume may take of the reserve. Mounting a disk writes
// a little, and its owner must get in to delete files.
const resumeBytes = 32 << 20

// roomToResume keeps a full host from failing a resume, until done is called.
func (n *Node) roomToResume() (done func()) {
	n.resuming.Add(1)
	_ = n.allow() // if there is no room, the mount says so
	return func() { n.resuming.Add(-1) }
}

// allow lets the disks grow by what the host can spare.
func (n *Node) allow() error {
	n.allowing.Lock()
	defer n.allowing.Unlock()
	free, err := n.Disks.Free()
	if err != nil {
		return err
	}
	allowance := n.spareDisk(free)
	drift := max(allowance-n.allowance, n.allowance-allowance)
	if n.resuming.Load() > 0 && allowance < resumeBytes+n.MinFreeDisk/16 {
		allowance = min(max(allowance, resumeBytes), free-n.MinFreeDisk/8)
	} else if n.allowance != 0 && drift < max(allowance/16, n.MinFreeDisk/16) { // an idle host writes nothing
		return nil
	}
	if err = n.Disks.Allow(allowance); err == nil {
		n.allowance = allowance
	}
	return err
}

// Usage is what a sandbox uses.
type Usage struct {
	CPU                    time.Duration
	MemoryBytes, DiskBytes int64
}

// Usage measures a disk and, if it runs, a machine.
func (n *Node) Usage(c Claim) (u Usage, err error) {
	if in, notRunning := n.instance(c.Machine); notRunning == nil {
		u.CPU, u.MemoryBytes, err = in.Usage()
	}
	var diskErr error
	u.DiskBytes, diskErr = n.Disks.Written(c.Disk)
	return u, errors.Join(err, diskErr)
}

// LimitDisk moves a disk's cap until it is next started or adopted.
func (n *Node) LimitDisk(disk string, bytes int64) error { return n.Disks.Limit(disk, bytes) }
