package pilot

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/state/checkpointfiles"
)

// A brake withholds the map of a checkpoint's memory. Without it gVisor gets as
// far as rebuilding the kernel, and there waits: it has set no clock and opened
// no file yet, and no process has memory to run in.
type brake struct {
	// folder stands in for the checkpoint's, with a FIFO in place of the map.
	folder       string
	fifo, memory *os.File
}

func newBrake(checkpoint, folder string) (b *brake, err error) {
	b = &brake{folder: folder}
	fifo := filepath.Join(folder, checkpointfiles.PagesMetadataFileName)
	link := func(name string) error { return os.Link(filepath.Join(checkpoint, name), filepath.Join(folder, name)) }
	if err := errors.Join(os.Mkdir(folder, 0o700), unix.Mkfifo(fifo, 0o600), link(checkpointfiles.StateFileName), link(checkpointfiles.PagesFileName)); err != nil {
		return nil, err
	}
	if b.fifo, err = os.OpenFile(fifo, os.O_RDWR, 0); err != nil { // for writing alone, it would wait for a reader
		return nil, err
	}
	b.memory, err = os.Open(filepath.Join(checkpoint, checkpointfiles.PagesMetadataFileName))
	return b, err
}

// release lets the restore go on. If the map does not get through whole, the restore fails.
func (b *brake) release() {
	_, _ = io.Copy(b.fifo, b.memory)
	_ = b.fifo.Close()
}
