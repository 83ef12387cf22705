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
	return []row{
		through("the TypeScript SDK", execsIn(typeScript("time-exec.js")), 2),
		through("the Python SDK", execsIn(python("time_exec.py"), "blocking"), 2),
		through("the Python SDK, with asyncio", execsIn(python("time_exec.py"), "asyncio"), 2),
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

// A script is a client of the default server that times its own work.
type script func(r *rig, args ...string) *exec.Cmd

func typeScript(name string) script {
	return sdkScript("typescript", name, "node", "--input-type=module", "--eval")
}

func python(name string) script {
	return sdkScript("python", name, filepath.Join(testbed.Root(), ".cache/python/bin/python"), "-B", "-c")
}

// sdkScript is given to its interpreter as an argument, so that it imports the
// SDK that make has installed in the working folder.
func sdkScript(language, name, interpreter string, flags ...string) script {
	return func(r *rig, args ...string) *exec.Cmd {
		source := must(os.ReadFile(filepath.Join(testbed.Root(), "sdk", language, "tools", name)))
		cmd := clientCommand(r, interpreter, slices.Concat(flags, []string{string(source)}, args)...)
		cmd.Dir = filepath.Join(testbed.Root(), ".cache/sdk", language)
		return cmd
	}
}

func execsIn(s script, args ...string) sampler {
	return func(r *rig, atEnd func(func())) func() float64 {
		return byLine(s(r, append([]string{sandboxFor(r, atEnd)}, args...)...), atEnd)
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
