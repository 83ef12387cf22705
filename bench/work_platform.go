package main

import (
	"io"
	"strconv"
	"syscall"
)

const (
	mib = 1 << 20
	gib = 1 << 30
)

// A platform is Amberbox or Docker. The work in this file runs on both alike.
type platform interface {
	// settle waits for background work, so that one sample does not pay for the last.
	settle()
	// create starts a sandbox from a snapshot, or from the base image if that is empty.
	create(snapshot string) (id string)
	remove(id string)
	// snapshot returns once the sandbox's files can be restored.
	snapshot(id string) string
	removeSnapshot(snapshot string)
	upload(id, file string, content io.Reader, size int64)
	download(id, file string) (size int64)
	uploadTree(id, folder string, archive io.Reader)
	downloadTree(id, folder string) io.ReadCloser
	runner
}

// A runner runs a command in a sandbox and returns its output.
type runner interface {
	run(id string, argv ...string) string
}

// runOK runs a command that must print "ok" and nothing else.
func runOK(p runner, id string, argv ...string) {
	output := p.run(id, argv...)
	expect(output == "ok\n", "%.60q printed %q", argv, output)
}

// command is the one that every row times.
func command(p runner, id string) {
	output := p.run(id, "true")
	expect(output == "", "true printed %q", output)
}

func createAndRun(r *rig, p platform) samples { return startFrom(p, "", r.scale(50)) }

// startFrom times n creates, each with its first command.
func startFrom(p platform, snapshot string, n int) samples {
	return repeat(n, func() float64 {
		p.settle()
		var id string
		took := timed(func() {
			id = p.create(snapshot)
			command(p, id)
		})
		p.remove(id)
		return took
	})
}

func execute(r *rig, p platform) samples {
	id := p.create("")
	defer p.remove(id)
	p.settle()
	return repeat(r.scale(200), func() float64 { return timed(func() { command(p, id) }) })
}

const writeFilesScript = `
import os, sys
for i in range(int(sys.argv[1])):
    os.makedirs(f"/workspace/{i // 100}", exist_ok=True)
    with open(f"/workspace/{i // 100}/{i}", "wb") as f:
        f.write(os.urandom(2**30 // 10_000))
print("ok")`

// filled returns a sandbox that has just written 1 GiB of random bytes in 10,000 files.
func filled(r *rig, p platform) string {
	id := p.create("")
	p.settle()
	syscall.Sync()
	runOK(p, id, "python3", "-c", writeFilesScript, strconv.Itoa(r.scale(10_000)))
	return id
}

func snapshotFresh(r *rig, p platform) samples { return snapshotAfter(r, p, func() {}) }

func snapshotSettled(r *rig, p platform) samples {
	return snapshotAfter(r, p, func() {
		syscall.Sync()
		syscall.Sync() // The first may leave dirty pages in the file behind a loop device.
	})
}

func snapshotAfter(r *rig, p platform, wait func()) samples {
	return repeat(r.scale(3), func() float64 {
		id := filled(r, p)
		defer p.remove(id)
		wait()
		var snapshot string
		took := timed(func() { snapshot = p.snapshot(id) })
		p.removeSnapshot(snapshot)
		return took
	})
}

func restoreFiles(r *rig, p platform) samples {
	id := filled(r, p)
	snapshot := p.snapshot(id)
	defer p.removeSnapshot(snapshot)
	p.remove(id)

	id = p.create(snapshot)
	runOK(p, id, "sh", "-c", `[ "$(find /workspace -type f | wc -l)" = "$0" ] && echo ok`, strconv.Itoa(r.scale(10_000)))
	p.remove(id)
	syscall.Sync()
	return startFrom(p, snapshot, r.scale(20))
}
