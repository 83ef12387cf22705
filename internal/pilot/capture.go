package pilot

import (
	"gvisor.dev/gvisor/pkg/state/statefile"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/container"
	"gvisor.dev/gvisor/runsc/sandbox"
)

// A capturer checkpoints a sandbox, which is paused for no process's start.
type capturer struct {
	conf         *config.Config
	name, folder string

	container *container.Container
}

func (c *capturer) freeze(string) (err error) {
	if c.container, err = container.Load(c.conf.RootDir, container.FullID{ContainerID: c.name}, container.LoadOpts{}); err != nil {
		return err
	}
	if err := c.container.Pause(); err != nil {
		return err
	}
	return c.container.Checkpoint(c.conf, c.folder, sandbox.CheckpointOpts{
		Compression: statefile.CompressionLevelNone, Resume: true, ExcludeCommittedZeroPages: true,
	})
}

func (c *capturer) thaw(string) error { return c.container.Resume() }
