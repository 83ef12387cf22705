package main

import (
	"os"

	"github.com/amberbox/amberbox/apiv1"
)

// heapScript fills 64 MiB, and then writes down its pid.
const heapScript = `
import os, signal
heap = os.urandom(64 << 20)
open("/dev/shm/ready", "w").write(str(os.getpid()))
signal.pause()`

const runtimeSamples = 50

// awaitHeap returns once heapScript has its memory, and fails if it no longer runs.
func awaitHeap(p runner, id string) {
	runOK(p, id, "timeout", "60", "sh", "-c", `until [ -s /dev/shm/ready ]; do sleep 0.05; done; [ -d /proc/"$(cat /dev/shm/ready)" ] && echo ok`)
}

func (a *amberbox) createWithHeap() string {
	id := a.create("")
	must(a.Exec(a.ctx, id, apiv1.Exec{Argv: []string{"python3", "-c", heapScript}, Background: true}))
	awaitHeap(a, id)
	return id
}

func snapshotRuntime(r *rig) samples {
	a := r.amberbox()
	id := a.createWithHeap()
	defer a.remove(id)
	a.settle()
	return repeat(r.scale(runtimeSamples), func() float64 {
		var snapshot string
		took := timed(func() { snapshot = a.capture(id, apiv1.KindRuntime) })
		a.removeSnapshot(snapshot)
		return took
	})
}

func restoreRuntime(r *rig) samples {
	a := r.amberbox()
	id := a.createWithHeap()
	snapshot := a.capture(id, apiv1.KindRuntime)
	defer a.removeSnapshot(snapshot)
	a.remove(id)

	id = a.create(snapshot)
	awaitHeap(a, id)
	a.remove(id)
	return startFrom(a, snapshot, r.scale(runtimeSamples))
}

// resume times a command that wakes its sandbox.
func resume(r *rig) samples {
	a := r.amberbox()
	id := a.createWithHeap()
	defer a.remove(id)
	taken := repeat(r.scale(runtimeSamples), func() float64 {
		must(a.Suspend(a.ctx, id))
		a.settle()
		return timed(func() { command(a, id) })
	})
	awaitHeap(a, id)
	return taken
}

func (g *gvisor) startWithHeap() (id, bundle string) {
	bundle = g.bundle("", "python3", "-c", heapScript)
	id = g.start(bundle, "run")
	awaitHeap(g, id)
	return id, bundle
}

func bareCheckpoint(r *rig) samples {
	g := r.gvisor()
	id, _ := g.startWithHeap()
	defer g.remove(id)
	return repeat(r.scale(runtimeSamples), func() float64 {
		dir := r.folder("checkpoint")
		defer os.RemoveAll(dir)
		return timed(func() { g.checkpoint(id, dir) })
	})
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
