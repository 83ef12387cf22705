package main

import "slices"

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
	return slices.Concat([]row{
		besideDocker("Create + first command, from the pool", "create, start, exec", createAndRun, faster(10)),
		{
			name:     "Create + first command, no pool",
			ours:     func(r *rig) samples { return createAndRun(r, r.unpooled()) },
			peerName: "Docker create, start, exec", peer: onDocker(createAndRun),
		},
		besideDocker("Exec", "exec", execute, faster(4)),

		besideDocker("Filesystem snapshot of 1 GiB in 10,000 files, settled", "commit", snapshotSettled, faster(50)),
		besideDocker("Filesystem snapshot of 1 GiB in 10,000 files, just written", "commit", snapshotFresh, faster(50)),
		besideDocker("Filesystem restore of 1 GiB + first command", "create, start, exec", restoreFiles, nil),

		{name: "Runtime snapshot, 64 MiB heap", ours: snapshotRuntime, peerName: "`runsc checkpoint`, not synced", peer: bareCheckpoint},
		{name: "Runtime restore + first command, 64 MiB heap", ours: restoreRuntime, peerName: restoreExec, peer: bareRestoreAndRun},
		{name: "Resume + first command, 64 MiB heap", ours: resume, peerName: restoreExec, peer: bareRestoreAndRun},
		{name: "Resume + first command, beside a restore alone", ours: resume, peerName: restore, peer: bareRestore, target: faster(1)},

		{name: "20 forks, 64 MiB heap", ours: forkMany, peerName: "20 × " + restore, peer: bareRestoreMany, target: faster(2)},
		{name: "Disk added by 20 forks of 1 GiB", unit: "%", ours: forkDiskUse, target: under(5)},
		bySize("Snapshot", timeSnapshot),
		bySize("Restore", timeRestore),
		bySize("Rollback", timeRollback),
		bySize("Fork", timeFork),

		besideDocker("Upload of 1 GiB", "archive API", upload, nil),
		besideDocker("Download of 1 GiB", "archive API", download, nil),
		{
			name: "Server's peak memory, 1 GiB each way", unit: "MiB", ours: peakMemory(gib),
			peerName: "1 MiB each way", peer: peakMemory(mib), target: addsUnder(32),
		},

		atScale("List", list),
		atScale("Get", get),
		atScale("Create", create),
		{name: "CPU of 20 idle sandboxes and the server", unit: "% of a core", ours: idleCPU, target: under(1)},

		{name: "Allowed HTTPS download of 1 GiB", ours: throughGateway(fetch), peerName: veth, peer: overVeth(fetch), target: faster(0.7)},
		{name: "New HTTPS connection", ours: throughGateway(connect), peerName: veth, peer: overVeth(connect), target: addsUnder(1)},
	}, e2bRows(), sdkRows(), mcpRows(), consoleRows())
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
	ours := func(r *rig) samples { return work(r, r.amberbox()) }
	return row{name: name, ours: ours, peerName: "Docker " + calls, peer: onDocker(work), target: goal}
}

func onDocker(work func(*rig, platform) samples) func(*rig) samples {
	return func(r *rig) samples { return work(r, r.docker()) }
}

// atScale runs the same work on a full server and a nearly empty one. They
// should be as fast, which leaves a fifth for noise.
func atScale(name string, work func(*rig, *amberbox) samples) row {
	return row{
		name:     name + " with 100,000 stored sandboxes",
		ours:     func(r *rig) samples { return work(r, r.manyStored()) },
		peerName: "with 100",
		peer:     func(r *rig) samples { return work(r, r.fewStored()) },
		target:   faster(0.8),
	}
}
