package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"github.com/amberbox/amberbox/internal/testbed"
)

func e2bRows() []row {
	beside := func(name, step string, n int) row {
		return row{
			name: "E2B's SDK: " + name, ours: inNode("e2b", step, n),
			peerName: "`/v1` by Node's `fetch`", peer: inNode("v1", step, n), target: faster(1 / 1.3),
		}
	}
	return []row{
		beside("create", "create", 100),
		beside("run in a login shell", "run", 300),
		beside("upload of 100 MB", "upload", 20),
		beside("download of 100 MB", "download", 20),
	}
}

// inNode has e2b.ts take n samples of a step, through one of its two clients.
func inNode(client, step string, n int) func(*rig) samples {
	return func(r *rig) samples {
		a := r.amberbox()
		cmd := exec.CommandContext(r.ctx, "node", "--import=tsx", "bench/e2b.ts", client, step, strconv.Itoa(r.scale(100_000_000)))
		cmd.Dir, cmd.Stderr = testbed.Root(), os.Stderr
		cmd.Env = append(os.Environ(), "E2B_API_URL="+a.URL(), "E2B_SANDBOX_URL="+a.URL(), "E2B_API_KEY="+a.Key, "E2B_DOMAIN=localhost")
		requests, replies := must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))
		check(cmd.Start())
		defer func() {
			check(requests.Close())
			check(cmd.Wait())
		}()
		expect(replies.Scan(), "e2b.ts did not start")
		return repeat(r.scale(n), func() float64 {
			a.settle()
			must(fmt.Fprintln(requests))
			expect(replies.Scan(), "e2b.ts gave no sample")
			return must(strconv.ParseFloat(replies.Text(), 64))
		})
	}
}
