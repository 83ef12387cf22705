package node

import (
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

// roomFor reports whether bytes more would leave the reserve that guests
// cannot touch, which keeps the database and the pool working.
func (n *Node) roomFor(bytes int64) error {
	return Shortage{Disk: n.freeDisk()-bytes < n.MinFreeDisk/2}.Err()
}

// Guard keeps the disks from filling the host. Call it every few seconds.
func (n *Node) Guard() error {
	free, err := n.Disks.Free()
	if err != nil {
		return err
	}
	allowance := free - n.MinFreeDisk/2
	n.mu.Lock()
	drift := max(allowance-n.allowance, n.allowance-allowance)
	settled := n.allowance != 0 && drift < max(allowance/16, n.MinFreeDisk/16)
	if !settled {
		n.allowance = allowance
	}
	n.mu.Unlock()
	if settled { // an idle host writes nothing
		return nil
	}
	return n.Disks.Allow(allowance)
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
