package main

import (
	"slices"
	"time"

	"github.com/amberbox/amberbox/apiv1"
)

// A row is one line of the table. It measures a cost, so less is better.
type row struct {
	name     string
	unit     string // Milliseconds if empty.
	ours     func(*rig) samples
	peerName string
	peer     func(*rig) samples // May be nil.
	target   *target            // May be nil.
}

func rows() []row {
	const (
		restore     = "`runsc restore`"
		restoreExec = "`runsc restore` + `exec`"
		veth        = "gVisor on a veth"
	)
	large, small := workspaceOf(10*gib), workspaceOf(10*mib)
	bySize := func(name string, work branching) row {
		return row{
			name: name + " with 10 GiB on disk", ours: branchOn(large, work),
			peerName: "with 10 MiB", peer: branchOn(small, work), target: faster(1 / 1.5),
		}
	}
	const dockerStart = "Docker create, start, exec"
	var (
		dockerStarts, dockerRestores  = shared(onDocker(createAndRun)), shared(onDocker(restoreFiles))
		restoresAndRuns, restores     = shared(bareRestoreAndRun), shared(bareRestoreMany)
		resumes, quietly              = shared(resume(smallHeap, runtimeSamples)), shared(execBeside(quiet))
		pooledStarts                  = shared(onAmberbox(createAndRun))
		execs                         = shared(onAmberbox(execute))
		coldStarts                    = shared(func(r *rig) samples { return createAndRun(r, r.unpooled()) })
		bursts                        = shared(burstOnNewServer)
		firstFork, laterForks         = forkMany(smallHeap)
		firstBareFork, laterBareForks = forkMany(0)
	)
	return slices.Concat([]row{
		{name: "Create + first command, from the pool", ours: pooledStarts, peerName: dockerStart, peer: dockerStarts, target: faster(20)},
		{name: "Create + first command, from the pool", ours: pooledStarts, peerName: "a spawn inside idle bare runsc", peer: bareSpawns(30, 150*time.Millisecond)},
		{name: "Create + first command, no pool", ours: coldStarts, peerName: dockerStart, peer: dockerStarts, target: faster(4)},
		{name: "Create + first command, no pool", ours: coldStarts, peerName: "`runsc run` + `exec`", peer: bareBoot},
		{name: "100 creates at once, each running `node -v`", ours: bursts, peerName: dockerStart, peer: onDocker(burst), target: faster(3)},
		{name: "100 creates at once, each running `node -v`", ours: bursts, peerName: "100 × `runsc run`", peer: bareBurst},
		{name: "Exec of `true`", ours: execs, peerName: "Docker exec", peer: onDocker(execute), target: faster(6)},
		{name: "Exec of `true`", ours: execs, peerName: "a spawn inside bare runsc", peer: bareSpawns(200, 0)},
		{name: "Exec's p99 beside a busy CPU", ours: execBeside(busyCPU), peerName: "quiet", peer: quietly, target: faster(0.2)},
		{name: "Exec's p99 beside a busy disk", ours: execBeside(busyDisk), peerName: "quiet", peer: quietly, target: faster(0.2)},

		besideDocker("Filesystem snapshot of 1 GiB in 10,000 files, settled", "commit", snapshotSettled, faster(200)),
		besideDocker("Filesystem snapshot of 1 GiB in 10,000 files, just written", "commit", snapshotFresh, faster(200)),
		{name: "Source's longest stall around a filesystem snapshot", ours: alone(runtimeSamples, stallBy(apiv1.KindFilesystem, withFiles))},
		{name: "Filesystem restore + first command, repeated", ours: onAmberbox(restoreFiles), peerName: dockerStart, peer: dockerRestores, target: faster(8)},
		{
			name: "Filesystem restore + first command, first time, newest snapshot", ours: restoreOnce(apiv1.KindFilesystem, withFiles, true),
			peerName: dockerStart, peer: dockerRestores, target: faster(8),
		},
		{
			name: "Filesystem restore + first command, first time, older snapshot", ours: restoreOnce(apiv1.KindFilesystem, withFiles, false),
			peerName: dockerStart, peer: dockerRestores, target: faster(8),
		},

		{name: "Runtime snapshot until available, 64 MiB heap", ours: snapshotRuntime, peerName: "`runsc checkpoint`, not synced", peer: alone(runtimeSamples, bareCheckpoint)},
		row{name: "Source frozen by a runtime snapshot", peerName: "`runsc checkpoint`", target: faster(1 / 1.1)}.
			paired(2*runtimeSamples, stallBy(apiv1.KindRuntime, withHeap), bareCheckpoint),
		{name: "Runtime restore + first command, repeated", ours: restoreRuntime, peerName: restoreExec, peer: restoresAndRuns, target: faster(2)},
		{
			name: "Runtime restore + first command, first time, newest snapshot", ours: restoreOnce(apiv1.KindRuntime, withHeap, true),
			peerName: restoreExec, peer: restoresAndRuns, target: faster(2),
		},
		{
			name: "Runtime restore + first command, first time, older snapshot", ours: restoreOnce(apiv1.KindRuntime, withHeap, false),
			peerName: restoreExec, peer: restoresAndRuns, target: faster(2),
		},
		{name: "Resume + first command, 64 MiB heap", ours: resumes, peerName: restoreExec, peer: restoresAndRuns, target: faster(2)},
		{name: "Resume + first command, 64 MiB heap", ours: resumes, peerName: restore + " alone", peer: bareRestore, target: faster(1)},
		{name: "Resume + first command, no heap", ours: resume(0, runtimeSamples), peerName: restoreExec + ", 64 MiB", peer: restoresAndRuns},
		{name: "Resume + first command, 1 GiB heap", ours: resume(1024, 5), peerName: "64 MiB heap", peer: resumes, target: faster(0.5)},

		{name: "20 forks, 64 MiB heap, first time", ours: firstFork, peerName: "20 × " + restore, peer: restores, target: faster(3)},
		{name: "20 forks, 64 MiB heap, repeated", ours: laterForks, peerName: "20 × " + restore, peer: restores, target: faster(3)},
		{name: "20 forks, no heap, first time", ours: firstBareFork, peerName: "20 × " + restore + ", 64 MiB", peer: restores},
		{name: "20 forks, no heap, repeated", ours: laterBareForks, peerName: "20 × " + restore + ", 64 MiB", peer: restores},
		{name: "Disk added by 20 forks of 1 GiB", unit: "%", ours: forkDiskUse, target: under(5)},
		bySize("Snapshot", timeSnapshot),
		bySize("Restore", timeRestore),
		bySize("Rollback", timeRollback),
		bySize("Fork", timeFork),

		besideDocker("Upload of 1 GiB", "archive API", upload, faster(2)),
		besideDocker("Download of 1 GiB", "archive API", download, faster(2)),
		besideDocker("Upload of 10,000 small files", "archive API", uploadTree, faster(1)),
		besideDocker("Upload of 10,000 small files over themselves", "archive API", replaceTree, nil),
		besideDocker("Download of 10,000 small files", "archive API", downloadTree, faster(1)),
		besideDocker("Write and read of one 4 KiB file", "archive API", smallFile, nil),
		{
			name: "Server's peak memory, 1 GiB each way", unit: "MiB", ours: peakMemory(gib),
			peerName: "1 MiB each way", peer: peakMemory(mib), target: addsUnder(32),
		},

		atScale("List", 500, list),
		atScale("Get", 2000, get),
		atScale("Create", 40, create),
		{name: "CPU of 20 idle sandboxes and the server", unit: "% of a core", ours: idleCPU, target: under(1)},
		{name: "Host memory for each of 500 idle sandboxes", unit: "MiB", ours: idleMemory, target: under(14)},

		row{name: "Allowed HTTPS download of 1 GiB", peerName: veth, target: faster(0.7)}.paired(5, throughGateway(fetch), overVeth(fetch)),
		row{name: "New HTTPS connection", peerName: veth, target: addsUnder(1)}.paired(500, throughGateway(connect), overVeth(connect)),
	}, insideRows(), e2bRows(), sdkRows(), mcpRows(), consoleRows(), clusterRows(), featureRows())
}

// measure takes the peer's samples and then ours.
func (w row) measure(r *rig) result {
	res := result{row: w}
	res.err = try(func() {
		var peerSamples samples
		if w.peer != nil {
			peerSamples = w.peer(r)
		}
		res.ourSamples, res.peerSamples = w.ours(r), peerSamples
	})
	return res
}

// besideDocker runs the same work on Amberbox and on Docker.
func besideDocker(name, calls string, work func(*rig, platform) samples, goal *target) row {
	return row{name: name, ours: onAmberbox(work), peerName: "Docker " + calls, peer: onDocker(work), target: goal}
}

func onAmberbox(work func(*rig, platform) samples) func(*rig) samples {
	return func(r *rig) samples { return work(r, r.amberbox()) }
}

func onDocker(work func(*rig, platform) samples) func(*rig) samples {
	return func(r *rig) samples { return work(r, r.docker()) }
}

// atScale runs the same work on a full server and a nearly empty one. They
// should be as fast, which leaves a fifth for noise.
func atScale(name string, n int, work func(*amberbox) func() float64) row {
	on := func(server func(*rig) *amberbox) sampler {
		return func(r *rig, _ func(func())) func() float64 {
			server(r).settle()
			return work(server(r))
		}
	}
	return row{name: name + " with 100,000 stored sandboxes", peerName: "with 100", target: faster(0.8)}.
		paired(n, on(func(r *rig) *amberbox { return r.manyStored() }), on(func(r *rig) *amberbox { return r.fewStored() }))
}
