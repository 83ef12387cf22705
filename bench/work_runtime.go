package main

import (
	"os"
	"strconv"
	"time"

	"github.com/amberbox/amberbox/apiv1"
)

// heapScript fills some MiB, and then writes down its pid.
const heapScript = `
import os, signal, sys
heap = os.urandom(int(sys.argv[1]) << 20)
open("/dev/shm/ready", "w").write(str(os.getpid()))
signal.pause()`

const (
	runtimeSamples = 20
	smallHeap      = 64
)

// awaitHeap returns once heapScript has its memory, and fails if it no longer runs.
func awaitHeap(p runner, id string) {
	runOK(p, id, "timeout", "60", "sh", "-c", `until [ -s /dev/shm/ready ]; do sleep 0.05; done; [ -d /proc/"$(cat /dev/shm/ready)" ] && echo ok`)
}

func (a *amberbox) createWithHeap(heapMiB int) string {
	id := a.create("")
	a.fillHeap(id, heapMiB)
	return id
}

func (a *amberbox) fillHeap(id string, heapMiB int) {
	must(a.Exec(a.ctx, id, apiv1.Exec{Argv: []string{"python3", "-c", heapScript, strconv.Itoa(heapMiB)}, Background: true}))
	awaitHeap(a, id)
}

func snapshotRuntime(r *rig) samples {
	a := r.amberbox()
	id := a.createWithHeap(smallHeap)
	defer a.remove(id)
	a.settle()
	return repeat(r.scale(runtimeSamples), func() float64 {
		var snapshot string
		took := timed(func() { snapshot = a.capture(id, apiv1.KindRuntime) })
		a.removeSnapshot(snapshot)
		return took
	})
}

// restoreRuntime restores one snapshot again and again, so the pool prepares for it.
func restoreRuntime(r *rig) samples {
	a := r.amberbox()
	id := a.createWithHeap(smallHeap)
	snapshot := a.capture(id, apiv1.KindRuntime)
	defer a.removeSnapshot(snapshot)
	a.remove(id)

	id = a.create(snapshot)
	awaitHeap(a, id)
	a.remove(id)
	return repeat(r.scale(runtimeSamples), func() float64 { return a.startPrepared(snapshot) })
}

// restoreOnce restores a new snapshot each time. The pool may prepare the newest,
// and prepares nothing for one that a later snapshot has followed.
func restoreOnce(kind string, source func(*rig, *amberbox) string, newest bool) func(*rig) samples {
	return func(r *rig) samples {
		a := r.amberbox()
		id := source(r, a)
		defer a.remove(id)
		return repeat(r.scale(runtimeSamples), func() float64 {
			snapshot := a.capture(id, kind)
			defer a.removeSnapshot(snapshot)
			if newest {
				return a.startPrepared(snapshot)
			}
			defer a.removeSnapshot(a.snapshot(id))
			return startFrom(a, snapshot, 1)[0]
		})
	}
}

// startPrepared times a restore once the pool has done what it means to.
func (a *amberbox) startPrepared(snapshot string) float64 {
	a.settle()
	a.rig.pause(250 * time.Millisecond) // The pool counts a restore as ready once it has begun.
	return startFrom(a, snapshot, 1)[0]
}

// resume times a command that wakes its sandbox.
func resume(heapMiB, count int) func(*rig) samples {
	return func(r *rig) samples {
		a := r.amberbox()
		id := a.createWithHeap(max(r.scale(heapMiB), min(heapMiB, smallHeap)))
		defer a.remove(id)
		taken := repeat(r.scale(count), func() float64 {
			must(a.Suspend(a.ctx, id))
			a.settle()
			return timed(func() { command(a, id) })
		})
		awaitHeap(a, id)
		return taken
	}
}

// stallScript prints the longest that it has been kept from running since it was last asked.
const stallScript = `
import os, sys, time
last, longest = time.time(), 0
while True:
    time.sleep(0.0005)
    now = time.time()
    last, longest = now, max(longest, now - last)
    if os.path.exists("/dev/shm/ask"):
        open("/dev/shm/stall", "w").write(str(longest))
        os.remove("/dev/shm/ask")
        longest = 0`

// stallBy measures from within for how long a snapshot stops its source.
func stallBy(kind string, source func(*rig, *amberbox) string) sampler {
	return func(r *rig, atEnd func(func())) func() float64 {
		a := r.amberbox()
		id := source(r, a)
		atEnd(func() { a.remove(id) })
		must(a.Exec(a.ctx, id, apiv1.Exec{Argv: []string{"python3", "-S", "-c", stallScript}, Background: true}))
		stall := func() float64 {
			return parseSamples(a.run(id, "sh", "-c", "cd /dev/shm; : >ask; while [ -e ask ]; do :; done; read -r s <stall; echo $s"))[0]
		}
		return func() float64 {
			a.settle()
			stall()
			snapshot := a.capture(id, kind)
			defer a.removeSnapshot(snapshot)
			return stall()
		}
	}
}

func withHeap(_ *rig, a *amberbox) string { return a.createWithHeap(smallHeap) }

func withFiles(r *rig, a *amberbox) string { return filled(r, a) }

func (g *gvisor) startWithHeap() (id, bundle string) {
	bundle = g.bundle("", "python3", "-c", heapScript, strconv.Itoa(smallHeap))
	id = g.start(bundle, "run")
	awaitHeap(g, id)
	return id, bundle
}

func bareCheckpoint(r *rig, atEnd func(func())) func() float64 {
	g := r.gvisor()
	id, _ := g.startWithHeap()
	atEnd(func() { g.remove(id) })
	return func() float64 {
		dir := r.folder("checkpoint")
		defer os.RemoveAll(dir)
		return timed(func() { g.checkpoint(id, dir) })
	}
}

func bareRestore(r *rig) samples { return bareRestoreThen(r, func(runner, string) {}) }

func bareRestoreAndRun(r *rig) samples { return bareRestoreThen(r, command) }

// checkpointWithHeap returns a function that restores heapScript.
func (g *gvisor) checkpointWithHeap() (restore func() (id string)) {
	dir := g.rig.folder("checkpoint")
	id, bundle := g.startWithHeap()
	g.checkpoint(id, dir)
	g.remove(id)
	return func() string { return g.start(bundle, "restore", "--image-path", dir) }
}

func bareRestoreThen(r *rig, next func(p runner, id string)) samples {
	g := r.gvisor()
	restore := g.checkpointWithHeap()
	return repeat(r.scale(runtimeSamples), func() float64 {
		var id string
		took := timed(func() {
			id = restore()
			next(g, id)
		})
		awaitHeap(g, id)
		g.remove(id)
		return took
	})
}
