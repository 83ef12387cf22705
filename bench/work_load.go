package main

import (
	"errors"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/amberbox/amberbox/apiv1"
)

// atOnce calls f with each number below n, all at the same time.
func atOnce(n int, f func(i int)) {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = try(func() { f(i) }) })
	}
	wg.Wait()
	check(errors.Join(errs...))
}

// burst takes one sample, since a second would find a pool that the first has grown.
func burst(r *rig, p platform) samples {
	ids := make([]string, r.scale(100))
	p.settle()
	took := timed(func() {
		atOnce(len(ids), func(i int) {
			ids[i] = p.create("")
			version := p.run(ids[i], "node", "-v")
			expect(strings.HasPrefix(version, "v"), "node -v printed %q", version)
		})
	})
	atOnce(len(ids), func(i int) { p.remove(ids[i]) })
	return samples{took}
}

func burstOnNewServer(r *rig) samples {
	a := startAmberbox(r)
	defer a.Stop()
	return burst(r, a)
}

// usedMemory is all that the host has in use but for the contents of files, so it counts the kernel's share.
func usedMemory() float64 {
	syscall.Sync()
	info := must(must(procfs.NewDefaultFS()).Meminfo())
	return float64(*info.MemTotalBytes-*info.MemFreeBytes-*info.ActiveFileBytes-*info.InactiveFileBytes) / mib
}

func idleMemory(r *rig) samples {
	const calm = 3 * time.Second
	a := r.unpooled()
	ids := make([]string, r.scale(500))
	r.pause(calm)
	before := usedMemory()
	for i := range ids {
		ids[i] = a.create("")
		command(a, ids[i])
	}
	r.pause(calm)
	each := (usedMemory() - before) / float64(len(ids))
	atOnce(len(ids), func(i int) { a.remove(ids[i]) })
	return samples{each}
}

// The neighbours keep all that their size allows busy.
const (
	quiet     = "sleep infinity"
	busyCPU   = "for i in 1 2 3 4; do while :; do :; done & done; wait"
	busyDisk  = "while :; do dd if=/dev/zero of=/workspace/load bs=1M count=1024 conv=fsync; done"
	worstRank = 99
)

// execBeside returns, as its one sample, the p99 of commands beside a neighbour's script.
func execBeside(script string) func(*rig) samples {
	return func(r *rig) samples {
		a := r.amberbox()
		neighbour := a.create("")
		defer a.remove(neighbour)
		must(a.Exec(a.ctx, neighbour, apiv1.Exec{Command: script, Background: true}))
		return samples{execute(r, a).percentile(worstRank)}
	}
}
