package pilot

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/state/checkpointfiles"
	"gvisor.dev/gvisor/runsc/autoplatform"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/container"
	"gvisor.dev/gvisor/runsc/sandbox"
	"gvisor.dev/gvisor/runsc/specutils"
)

// A starter takes a sandbox from nothing to a running guest.
type starter struct {
	conf                           *config.Config
	sentryName, sentryBundle       string
	containerName, containerBundle string

	sentry *container.Container
	brake  *brake     // of the checkpoint, if there is one
	held   chan error // gets the result of a restore that was begun ahead
}

func (p *starter) create(string) (err error) {
	if err := autoplatform.Resolve(p.conf, nil); err != nil {
		return err
	}
	if p.sentry, err = p.newContainer(p.sentryName, p.sentryBundle, true); err != nil {
		return err
	}
	if _, err := p.sentry.Sandbox.CgroupJSON.Cgroup.Join(); err != nil {
		return err
	}
	// As it drops its capabilities, the gofer yields the CPU some forty times, and
	// would wait for the loading of pages each time. It inherits this priority,
	// which counts only within the sandbox's cgroup.
	_ = unix.Setpriority(unix.PRIO_PROCESS, 0, -20)
	// The flag names the namespace by a descriptor of the server, which may be
	// dead by the time that the gofer starts.
	p.conf.GoferNetworkNamespace = config.GoferNetworkNamespace(fmt.Sprintf("/proc/%d/ns/net", p.sentry.Sandbox.Getpid()))
	// All that it starts can now be found by the cgroup, so it need not die with
	// the server, and a restore that has begun is finished.
	return unix.Prctl(unix.PR_SET_PDEATHSIG, 0, 0, 0, 0)
}

func (p *starter) newContainer(name, bundle string, noRoot bool) (*container.Container, error) {
	spec, err := specutils.ReadSpec(bundle, specutils.SpecOpts{Conf: p.conf, NoRootContainer: noRoot})
	if err != nil {
		return nil, err
	}
	return container.New(p.conf, container.Args{ID: name, Spec: spec, BundleDir: bundle, NoRootContainer: noRoot})
}

func (p *starter) start(c *container.Container) error {
	if p.brake == nil {
		return c.Start(p.conf)
	}
	const inBackground = true // pages load while the processes run
	return c.Restore(p.conf, p.brake.folder, sandbox.DirectIOAuto, inBackground, nil)
}

func (p *starter) prepare(checkpoint string) (err error) {
	if checkpoint == "" {
		return p.start(p.sentry)
	}
	folder := filepath.Join(p.containerBundle, "checkpoint")
	defer os.RemoveAll(folder) // the sentry has its files open by then
	if p.brake, err = newBrake(checkpoint, folder); err != nil {
		return err
	}
	pages, err := os.Stat(filepath.Join(folder, checkpointfiles.PagesFileName))
	if err != nil {
		return err
	}
	if err := p.start(p.sentry); err != nil {
		return err
	}
	background.Go(func() { p.load(uint64(pages.Size())) })
	return nil
}

// load has the sentry begin to load its pages, into huge ones if the host has any.
func (p *starter) load(bytes uint64) {
	feed := sync.OnceFunc(func() { go p.brake.feed() })
	defer feed()
	if memory, err := openEmptyMemory(p.sentry.Sandbox.Getpid()); err == nil {
		defer memory.Close()
		_ = backWithHugePages(memory, fullStretches(p.brake.memory, bytes), feed) // small pages are only slower
	}
}

func (p *starter) run(order string) error {
	switch {
	case p.brake == nil:
		return p.addContainer()
	case order == "hold":
		p.held = make(chan error, 1)
		go func() { p.held <- p.addContainer() }()
		return errAgain
	}
	close(p.brake.released)
	if p.held != nil {
		return <-p.held
	}
	return p.addContainer()
}

func (p *starter) addContainer() error {
	c, err := p.newContainer(p.containerName, p.containerBundle, false)
	if err != nil {
		return err
	}
	// The gofer inherits this process's cgroup. Joining it again would wait for
	// the kernel for 10 ms or so.
	c.Sandbox.CgroupJSON.Cgroup = nil
	return p.start(c)
}
