package main

import (
	"os/exec"
	"strconv"

	"github.com/amberbox/amberbox/internal/testbed"
)

func e2bRows() []row {
	beside := func(name, step string, n int) row {
		return row{name: "E2B's SDK: " + name, peerName: "`/v1` by Node's `fetch`", target: faster(1 / 1.3)}.paired(n, inNode("e2b", step), inNode("v1", step))
	}
	return []row{
		beside("create", "create", 100),
		beside("run in a login shell", "run", 300),
		beside("upload of 100 MB", "upload", 20),
		beside("download of 100 MB", "download", 20),
	}
}

// e2bScript runs a script of this folder, with E2B's SDK pointed at the default server.
func e2bScript(name string) script {
	return func(r *rig, args ...string) *exec.Cmd {
		a := r.amberbox()
		cmd := clientCommand(r, "node", append([]string{"--import=tsx", "bench/" + name}, args...)...)
		cmd.Dir = testbed.Root()
		cmd.Env = append(cmd.Env, "E2B_API_URL="+a.URL(), "E2B_SANDBOX_URL="+a.URL(), "E2B_API_KEY="+a.Key, "E2B_DOMAIN=localhost")
		return cmd
	}
}

// inNode has e2b.ts take samples of a step, through one of its two clients.
func inNode(client, step string) sampler {
	return func(r *rig, atEnd func(func())) func() float64 {
		sample := byLine(e2bScript("e2b.ts")(r, client, step, strconv.Itoa(r.scale(100_000_000))), atEnd)
		return func() float64 {
			r.amberbox().settle()
			return sample()
		}
	}
}
