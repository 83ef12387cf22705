package main

import (
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/disk"
)

const forkCount = 20

// A branching is one way to copy a sandbox or go back. It returns the time of
// that alone, given the sandbox and a filesystem snapshot of it.
type branching func(a *amberbox, id, snapshot string) float64

func timeSnapshot(a *amberbox, id, _ string) float64 {
	var snapshot string
	defer func() { a.removeSnapshot(snapshot) }()
	return timed(func() { snapshot = a.snapshot(id) })
}

func timeRestore(a *amberbox, _, snapshot string) float64 {
	var id string
	defer func() { a.remove(id) }()
	return timed(func() { id = a.create(snapshot) })
}

func timeRollback(a *amberbox, id, snapshot string) float64 {
	return timed(func() { must(a.Rollback(a.ctx, id, apiv1.Rollback{SnapshotID: snapshot})) })
}

func timeFork(a *amberbox, id, _ string) float64 {
	var copies []apiv1.Sandbox
	defer func() { a.removeAll(copies) }()
	return timed(func() { copies = a.fork(id, 1) })
}

func (a *amberbox) fork(id string, count int) []apiv1.Sandbox {
	return must(a.Fork(a.ctx, id, apiv1.Fork{Count: count}))
}

func (a *amberbox) removeAll(sandboxes []apiv1.Sandbox) {
	for _, sb := range sandboxes {
		a.remove(sb.ID)
	}
}

// workspace is a suspended sandbox that holds some bytes, with a snapshot of them.
type workspace struct{ id, snapshot string }

// workspaceOf returns a workspace that is written once and shared by its rows.
func workspaceOf(bytes int) func(*rig) workspace {
	var once sync.Once
	var w workspace
	return func(r *rig) workspace {
		once.Do(func() {
			a := r.amberbox()
			w.id = a.create("")
			runOK(a, w.id, "sh", "-c", `head -c "$0" /dev/zero | split -b 10M - /workspace/part && echo ok`, strconv.Itoa(r.scale(bytes)))
			w.snapshot = a.snapshot(w.id)
			must(a.Suspend(a.ctx, w.id))
			syscall.Sync()
		})
		return w
	}
}

func branchOn(in func(*rig) workspace, work branching) func(*rig) samples {
	return func(r *rig) samples {
		a, w := r.amberbox(), in(r)
		must(a.Resume(a.ctx, w.id))
		defer func() { must(a.Suspend(a.ctx, w.id)) }()
		return repeat(r.scale(20), func() float64 {
			a.settle()
			return work(a, w.id, w.snapshot)
		})
	}
}

// forkDiskUse returns what forks add to the pool, in percent of their source's workspace.
func forkDiskUse(r *rig) samples {
	a := r.amberbox()
	id := filled(r, a)
	defer a.remove(id)
	free := func() float64 {
		a.settle()
		syscall.Sync()
		return float64(must(disk.FreeAt(filepath.Join(a.DataDir, "pool"))))
	}
	written, before := float64(must(a.Metrics(a.ctx, id)).DiskBytes), free()
	copies := a.fork(id, forkCount)
	defer a.removeAll(copies)
	for _, sb := range copies {
		command(a, sb.ID)
	}
	return samples{100 * (before - free()) / written}
}

// forkMany returns the times of a first fork on a new server, and of later ones,
// which find the pool grown.
func forkMany(heapMiB int) (first, later func(*rig) samples) {
	all := shared(func(r *rig) samples {
		a := startAmberbox(r)
		defer a.Stop()
		id := a.createWithHeap(heapMiB)
		defer a.remove(id)
		return repeat(1+r.scale(5), func() float64 {
			a.settle()
			var copies []apiv1.Sandbox
			took := timed(func() { copies = a.fork(id, forkCount) })
			for _, sb := range copies {
				awaitHeap(a, sb.ID)
			}
			a.removeAll(copies)
			return took
		})
	})
	return func(r *rig) samples { return all(r)[:1] }, func(r *rig) samples { return all(r)[1:] }
}

func bareRestoreMany(r *rig) samples {
	g := r.gvisor()
	restore := g.checkpointWithHeap()
	return repeat(r.scale(5), func() float64 {
		var copies [forkCount]string
		took := timed(func() {
			for i := range copies {
				copies[i] = restore()
			}
		})
		for _, id := range copies {
			awaitHeap(g, id)
			g.remove(id)
		}
		return took
	})
}
