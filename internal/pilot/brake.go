package pilot

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/state/checkpointfiles"
)

// A brake withholds the last byte of the map of a checkpoint's memory. gVisor
// loads the pages and rebuilds the kernel without it, and starts no process
// until it has read the whole map.
type brake struct {
	// folder stands in for the checkpoint's, with a FIFO in place of the map.
	folder   string
	fifo     *os.File
	memory   []byte
	released chan struct{}
}

func newBrake(checkpoint, folder string) (b *brake, err error) {
	b = &brake{folder: folder, released: make(chan struct{})}
	fifo := filepath.Join(folder, checkpointfiles.PagesMetadataFileName)
	link := func(name string) error { return os.Link(filepath.Join(checkpoint, name), filepath.Join(folder, name)) }
	if err := errors.Join(os.Mkdir(folder, 0o700), unix.Mkfifo(fifo, 0o600), link(checkpointfiles.StateFileName), link(checkpointfiles.PagesFileName)); err != nil {
		return nil, err
	}
	if b.fifo, err = os.OpenFile(fifo, os.O_RDWR, 0); err != nil { // for writing alone, it would wait for a reader
		return nil, err
	}
	b.memory, err = os.ReadFile(filepath.Join(checkpoint, checkpointfiles.PagesMetadataFileName))
	return b, err
}

// feed passes the map on, and its last byte once released is closed. If it does
// not get through whole, the restore fails.
func (b *brake) feed() {
	defer b.fifo.Close()
	last := max(len(b.memory)-1, 0)
	if _, err := b.fifo.Write(b.memory[:last]); err == nil {
		<-b.released
		_, _ = b.fifo.Write(b.memory[last:])
	}
}
