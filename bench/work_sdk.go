package main

import (
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
)

func sdkRows() []row {
	through := func(name string, work func(*rig, string) samples, milliseconds float64) row {
		return row{
			name: "Exec through " + name, target: addsUnder(milliseconds),
			ours: func(r *rig) samples {
				a := r.amberbox()
				id := a.create("")
				defer a.remove(id)
				a.settle()
				return work(r, id)
			},
			peerName: "the Go client", peer: func(r *rig) samples { return execute(r, r.amberbox()) },
		}
	}
	python := filepath.Join(testbed.Root(), ".cache/python/bin/python")
	return []row{
		through("the TypeScript SDK", sdkScript("typescript", "time-exec.js", "node", "--input-type=module", "-"), 2),
		through("the Python SDK", sdkScript("python", "time_exec.py", python, "-B", "-", "blocking"), 2),
		through("the Python SDK, with asyncio", sdkScript("python", "time_exec.py", python, "-B", "-", "asyncio"), 2),
		through("the CLI", cliExec, 15),
	}
}

// sdkScript runs a script that times its own execs. It is read from stdin, so
// that it imports the SDK that make has installed in the working folder.
func sdkScript(language, script, program string, args ...string) func(*rig, string) samples {
	return func(r *rig, id string) (taken samples) {
		cmd := clientCommand(r, program, slices.Concat(args, []string{id, strconv.Itoa(r.scale(300))})...)
		cmd.Dir = filepath.Join(testbed.Root(), ".cache/sdk", language)
		cmd.Stdin = strings.NewReader(string(must(os.ReadFile(filepath.Join(testbed.Root(), "sdk", language, "tools", script)))))
		check(json.Unmarshal(must(cmd.Output()), &taken))
		return taken
	}
}

// cliExec times whole processes, from their start to their exit.
func cliExec(r *rig, id string) samples {
	return repeat(r.scale(300), func() float64 {
		cmd := clientCommand(r, testbed.Binary(), "exec", id, "--", "true")
		return timed(func() { expect(len(must(cmd.Output())) == 0, "true printed something") })
	})
}

func clientCommand(r *rig, program string, args ...string) *exec.Cmd {
	a := r.amberbox()
	cmd := exec.CommandContext(r.ctx, program, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), client.EnvURL+"="+a.URL(), client.EnvAPIKey+"="+a.Key), os.Stderr
	return cmd
}
