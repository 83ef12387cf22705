package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/amberbox/amberbox/internal/ids"
)

// These show what gVisor alone takes, which Amberbox cannot go below.

const spawnScript = `
import os, sys, time
for _ in range(int(sys.argv[1])):
    time.sleep(float(sys.argv[2]))
    start = time.perf_counter()
    os.waitpid(os.posix_spawn("/usr/bin/true", ["true"], os.environ), 0)
    print(time.perf_counter() - start)`

// bareSpawns times n spawns, each after a pause. Even a short one ends systrap's fast path.
func bareSpawns(n int, pause time.Duration) func(*rig) samples {
	return func(r *rig) samples {
		g := r.gvisor()
		id := g.start(g.bundle("", "sleep", "infinity"), "run")
		defer g.remove(id)
		return parseSamples(g.run(id, "python3", "-c", spawnScript, strconv.Itoa(r.scale(n)), fmt.Sprint(pause.Seconds())))
	}
}

func bareBoot(r *rig) samples {
	g := r.gvisor()
	bundle := g.bundle("", "sleep", "infinity")
	return repeat(r.scale(20), func() float64 {
		var id string
		defer func() { g.remove(id) }()
		return timed(func() {
			id = g.start(bundle, "run")
			command(g, id)
		})
	})
}

// bareBurst runs the command as each sandbox's only process, which spares it an exec.
func bareBurst(r *rig) samples {
	g := r.gvisor()
	bundle := g.bundle("", "node", "-v")
	return samples{timed(func() {
		atOnce(r.scale(100), func(int) {
			version := g.runsc("run", "--bundle", bundle, ids.New("bare"))
			expect(strings.HasPrefix(version, "v"), "node -v printed %q", version)
		})
	})}
}
