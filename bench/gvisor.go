package main

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/testbed"
)

// baseUser is the id of the base image's user, and of its group.
const baseUser = 1000

// gvisor drives Amberbox's own runsc with nothing around it: an image
// read-only, no cgroup, and the same state engine.
type gvisor struct {
	rig   *rig
	state string
	base  image.Image
	// root replaces the image with a folder that is writable, under this overlay.
	root, overlay string
}

func newGVisor(r *rig, archive string) *gvisor {
	return &gvisor{rig: r, state: r.folder("runsc"), base: must(must(image.Open(r.imageStore(archive))).LoadFile(r.ctx, archive)), overlay: "none"}
}

// runsc runs one verb to its end and returns what it printed.
func (g *gvisor) runsc(verb ...string) string {
	// Not a pipe, which a detached sandbox would keep open.
	output := must(os.CreateTemp(testbed.Scratch(), "output"))
	defer os.Remove(output.Name())
	defer output.Close()
	flags := []string{"--root", g.state, "--platform=auto", "--overlay2=" + g.overlay, "--state-engine=wire", "--host-settings=ignore", "--ignore-cgroups"}
	cmd := exec.Command(filepath.Join(testbed.RuntimeDir(), "runsc"), append(flags, verb...)...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // A Ctrl-C must not leave a sandbox half made.
	err := cmd.Run()
	printed := string(must(os.ReadFile(output.Name())))
	expect(err == nil, "runsc %s: %v: %s", verb[0], err, printed)
	return printed
}

// bundle describes a sandbox in the network namespace at a path, or in an empty one.
func (g *gvisor) bundle(netns string, argv ...string) string {
	dir := g.rig.folder("bundle")
	check(os.WriteFile(filepath.Join(dir, "config.json"), must(json.Marshal(specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: cmp.Or(g.root, g.base.Root), Readonly: g.root == ""},
		Process: &specs.Process{Args: argv, Env: append([]string{"HOME=" + g.base.WorkDir}, g.base.Env...), Cwd: "/", User: specs.User{UID: baseUser, GID: baseUser}},
		Mounts:  []specs.Mount{{Destination: "/dev/shm", Type: "tmpfs"}},
		Linux:   &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.NetworkNamespace, Path: netns}}},
	})), 0o600))
	return dir
}

// start makes a sandbox with the verb run or restore.
func (g *gvisor) start(bundle string, verb ...string) string {
	check(g.rig.ctx.Err())
	id := ids.New("bare")
	g.rig.atExit(func() { g.remove(id) })
	g.runsc(slices.Concat(verb, []string{"--detach", "--bundle", bundle, id})...)
	return id
}

func (g *gvisor) run(id string, argv ...string) string {
	check(g.rig.ctx.Err())
	return g.runsc(append([]string{"exec", id}, argv...)...)
}

func (g *gvisor) checkpoint(id, dir string) {
	g.runsc("checkpoint", "--leave-running", "--compression=none", "--image-path", dir, id)
}

// remove succeeds if the sandbox is gone already.
func (g *gvisor) remove(id string) { g.runsc("delete", "--force", id) }
