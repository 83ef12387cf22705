package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
)

func sdkRows() []row {
	through := func(name string, ours sampler, milliseconds float64) row {
		return row{name: "Exec through " + name, peerName: "the Go client", target: addsUnder(milliseconds)}.
			paired(300, ours, execsBy(func(a *amberbox, _ func(func())) runner { return a }))
	}
	python := filepath.Join(testbed.Root(), ".cache/python/bin/python")
	return []row{
		through("the TypeScript SDK", sdkScript("typescript", "time-exec.js", []string{"node", "--input-type=module", "--eval"}), 2),
		through("the Python SDK", sdkScript("python", "time_exec.py", []string{python, "-B", "-c"}, "blocking"), 2),
		through("the Python SDK, with asyncio", sdkScript("python", "time_exec.py", []string{python, "-B", "-c"}, "asyncio"), 2),
		through("the CLI", cliExec, 15),
	}
}

// sandboxFor returns a sandbox of the default server that lasts for a sampler's samples.
func sandboxFor(r *rig, atEnd func(func())) string {
	a := r.amberbox()
	id := a.create("")
	atEnd(func() { a.remove(id) })
	a.settle()
	return id
}

// execsBy times execs through a client of the default server.
func execsBy(connect func(a *amberbox, atEnd func(func())) runner) sampler {
	return func(r *rig, atEnd func(func())) func() float64 {
		p, id := connect(r.amberbox(), atEnd), sandboxFor(r, atEnd)
		return func() float64 { return timed(func() { command(p, id) }) }
	}
}

// sdkScript runs a script that times its own execs. It is given as an argument,
// so that it imports the SDK that make has installed in the working folder.
func sdkScript(language, script string, interpreter []string, args ...string) sampler {
	return func(r *rig, atEnd func(func())) func() float64 {
		source := must(os.ReadFile(filepath.Join(testbed.Root(), "sdk", language, "tools", script)))
		cmd := clientCommand(r, interpreter[0], slices.Concat(interpreter[1:], []string{string(source), sandboxFor(r, atEnd)}, args)...)
		cmd.Dir = filepath.Join(testbed.Root(), ".cache/sdk", language)
		return byLine(cmd, atEnd)
	}
}

// cliExec times whole processes, from their start to their exit.
func cliExec(r *rig, atEnd func(func())) func() float64 {
	id := sandboxFor(r, atEnd)
	return func() float64 {
		cmd := clientCommand(r, testbed.Binary(), "exec", id, "--", "true")
		return timed(func() { expect(len(must(cmd.Output())) == 0, "true printed something") })
	}
}

func clientCommand(r *rig, program string, args ...string) *exec.Cmd {
	a := r.amberbox()
	cmd := exec.CommandContext(r.ctx, program, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), client.EnvURL+"="+a.URL(), client.EnvAPIKey+"="+a.Key), os.Stderr
	return cmd
}
