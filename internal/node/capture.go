package node

import (
	"context"
	"errors"
)

// Freeze stops a machine's processes and writes them to a checkpoint. Whatever
// it returns, they stay stopped, and the disk unchanged, until Thaw.
func (n *Node) Freeze(ctx context.Context, machine, checkpoint string) error {
	in, err := n.instance(machine)
	if err != nil {
		return err
	}
	_, memory, err := in.Usage()
	if err != nil {
		return err
	}
	done, err := n.reserve(memory)
	if err != nil {
		return err
	}
	defer done()
	return in.Freeze(ctx, checkpoint)
}

// Thaw lets a frozen machine go on.
func (n *Node) Thaw(ctx context.Context, machine string) error {
	in, err := n.instance(machine)
	if err != nil {
		return err
	}
	return in.Thaw(ctx)
}

// Snapshot durably captures a disk, which may be in use.
func (n *Node) Snapshot(disk, snapshot string) error { return n.Disks.Snapshot(disk, snapshot) }

// Clone makes a durable disk with a snapshot's files.
func (n *Node) Clone(snapshot, disk string) error { return n.Disks.Create(disk, snapshot) }

// CopyCheckpoint gives a checkpoint a second name, with a life of its own.
func (n *Node) CopyCheckpoint(from, to string) error { return n.Machines.CopyCheckpoint(from, to) }

// Captured reports whether a capture that was cut short had got as far as its
// last step, the disk's snapshot, and can still be persisted.
func (n *Node) Captured(h Holdings) bool {
	return n.Disks.Exists(h.Volume) && (h.Checkpoint == "" || n.Machines.WrittenSinceBoot(h.Checkpoint))
}

// Persist makes a checkpoint and a disk durable, and returns the checkpoint's
// size. Either name may be empty.
func (n *Node) Persist(h Holdings) (checkpointBytes int64, err error) {
	if h.Checkpoint != "" {
		checkpointBytes, err = n.Machines.SyncCheckpoint(h.Checkpoint)
	}
	if h.Volume != "" {
		err = errors.Join(err, n.Disks.Sync())
	}
	return checkpointBytes, err
}
