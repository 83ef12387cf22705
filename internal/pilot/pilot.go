// Package pilot takes one gVisor sandbox from nothing to a running guest. It
// does what four runsc calls would, in one process that has started up and
// joined the sandbox's cgroup before anybody waits for it.
//
// Its arguments are runsc's flags, then the name and bundle of the sentry and
// of the container. It creates the sentry at once. Then it takes two orders on
// descriptor 3, each a JSON string: the first prepares the kernel, from the
// checkpoint folder that it names or afresh if it is empty, and the second runs
// the container. It answers each of the three steps with a JSON string, which
// is empty or the error. It exits after the last, or when the descriptor closes.
//
// Snapshots pin their runtime, so later servers must go on speaking this.
package pilot

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/runsc/autoplatform"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/container"
	"gvisor.dev/gvisor/runsc/sandbox"
	"gvisor.dev/gvisor/runsc/specutils"
)

const ordersFD = 3

type pilot struct {
	conf                           *config.Config
	sentry                         *container.Container
	containerName, containerBundle string
	checkpoint                     string
}

// Main runs a pilot. Call it on the process's first thread.
func Main(args []string) {
	unix.CloseOnExec(ordersFD)
	log.SetLevel(log.Warning)
	line := os.NewFile(ordersFD, "orders")
	orders, answers := json.NewDecoder(line), json.NewEncoder(line)
	answer := func(err error) bool {
		text := ""
		if err != nil {
			text = err.Error()
		}
		return answers.Encode(text) == nil && err == nil
	}
	var p pilot
	_ = answer(p.create(args)) &&
		orders.Decode(&p.checkpoint) == nil && answer(p.start(p.sentry)) &&
		orders.Decode(new(string)) == nil && answer(p.run())
}

func (p *pilot) create(args []string) (err error) {
	flags := flag.NewFlagSet("pilot", flag.ContinueOnError)
	config.RegisterFlags(flags)
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() != 4 {
		return errors.New("usage: runsc pilot [FLAGS] SENTRY BUNDLE CONTAINER BUNDLE")
	}
	p.containerName, p.containerBundle = flags.Arg(2), flags.Arg(3)
	if p.conf, err = config.NewFromFlags(flags); err != nil {
		return err
	}
	if err := autoplatform.Resolve(p.conf, nil); err != nil {
		return err
	}
	if p.sentry, err = p.newContainer(flags.Arg(0), flags.Arg(1), true); err != nil {
		return err
	}
	if _, err := p.sentry.Sandbox.CgroupJSON.Cgroup.Join(); err != nil {
		return err
	}
	// The flag names the namespace by a descriptor of the server, which may be
	// dead by the time that the gofer starts.
	p.conf.GoferNetworkNamespace = config.GoferNetworkNamespace(fmt.Sprintf("/proc/%d/ns/net", p.sentry.Sandbox.Getpid()))
	// All that it starts can now be found by the cgroup, so it need not die with
	// the server, and a restore that has begun is finished.
	return unix.Prctl(unix.PR_SET_PDEATHSIG, 0, 0, 0, 0)
}

func (p *pilot) newContainer(name, bundle string, noRoot bool) (*container.Container, error) {
	spec, err := specutils.ReadSpec(bundle, specutils.SpecOpts{Conf: p.conf, NoRootContainer: noRoot})
	if err != nil {
		return nil, err
	}
	return container.New(p.conf, container.Args{ID: name, Spec: spec, BundleDir: bundle, NoRootContainer: noRoot})
}

func (p *pilot) start(c *container.Container) error {
	if p.checkpoint == "" {
		return c.Start(p.conf)
	}
	const inBackground = true // pages load while the processes run
	return c.Restore(p.conf, p.checkpoint, sandbox.DirectIOAuto, inBackground, nil)
}

func (p *pilot) run() error {
	c, err := p.newContainer(p.containerName, p.containerBundle, false)
	if err != nil {
		return err
	}
	// The gofer inherits this process's cgroup. Joining it again would wait for
	// the kernel for 10 ms or so.
	c.Sandbox.CgroupJSON.Cgroup = nil
	return p.start(c)
}
