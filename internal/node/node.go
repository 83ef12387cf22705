// Package node runs sandboxes on this host, by joining machines, disks, images
// and the gateway. It decides nothing and keeps no records: its caller names
// every resource before it is made, and says when it goes.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/machine"
)

// Size is the caps of a sandbox.
type Size struct {
	machine.Limits
	DiskBytes int64 `json:"disk_bytes"`
}

// Config is what a node is made of.
type Config struct {
	Machines *machine.Host
	Disks    *disk.Pool
	Images   *image.Store
	Gateway  *egress.Gateway
	Depot    *depot.Store // nil on a single host
	Log      *slog.Logger

	// PoolSize is how many booted sandboxes are kept ready; see Warm.
	PoolSize int
	// Below these, the host is short of memory or disk.
	MinFreeMemory, MinFreeDisk int64
}

// Node is one host's share of the work.
type Node struct {
	Config
	pool *pool
	// starts admits a few boots at a time: more only slow each other down.
	starts chan struct{}

	ctx   context.Context // ends at Close
	close context.CancelFunc
	loops sync.WaitGroup

	mu        sync.Mutex
	instances map[string]*instance // by machine id

	lowers sync.Map // *layer.Image by digest

	allowing   sync.Mutex
	allowance  int64        // what the disks were last allowed to grow by
	resuming   atomic.Int32 // starts on an existing disk
	promised   atomic.Int64 // bytes of the checkpoints that are being written
	reclaiming sync.Mutex
}

// instance is a machine with its gate and, unless it is a shell, the way to its guest.
type instance struct {
	*machine.Machine
	gate  *egress.Gate
	disk  string
	guest *agent.Client
	// hasKernel is set for a shell that has started a new one.
	hasKernel bool
	// running is set once its guest runs. One that only has a guest is prepared.
	running bool
}

// ErrNotRunning is returned for a machine that this node does not run.
var ErrNotRunning = errors.New("the machine is not running")

// New returns a node. Sweep it and adopt its machines before starting any.
func New(c Config) *Node {
	n := &Node{Config: c, starts: make(chan struct{}, 2*runtime.NumCPU()), instances: map[string]*instance{}}
	n.ctx, n.close = context.WithCancel(context.Background())
	n.pool = newPool(n)
	return n
}

// Close ends the pooled machines and lets go of the others, which run on
// without a network until a server adopts them.
func (n *Node) Close() {
	n.close()
	n.loops.Wait()
	n.pool.drain(func(*shelf) bool { return true })
	n.mu.Lock()
	instances := n.instances
	n.instances = map[string]*instance{}
	n.mu.Unlock()
	var wg sync.WaitGroup
	for _, in := range instances {
		wg.Go(in.detach)
	}
	wg.Wait()
}

func (in *instance) detach() {
	if in.gate != nil {
		in.gate.Close()
	}
	in.Close()
}

func (n *Node) instance(id string) (*instance, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if in := n.instances[id]; in != nil {
		return in, nil
	}
	return nil, ErrNotRunning
}

func (n *Node) track(in *instance) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.instances[in.ID] = in
}

// Bind replaces a machine's network rules, and cuts what they forbid.
func (n *Node) Bind(id string, rules egress.Rules) error {
	in, err := n.instance(id)
	if err != nil {
		return err
	}
	return in.gate.Bind(rules)
}

// Guest returns the way to a machine's processes and files, or why it has died.
func (n *Node) Guest(id string) (*agent.Client, error) {
	in, err := n.instance(id)
	if err != nil {
		return nil, err
	}
	return in.guest, context.Cause(in.Context())
}

// Holdings name resources of a node. Any may be empty.
type Holdings struct {
	Machine    string
	Checkpoint string
	Volume     string // a disk or a snapshot of one
}

// Stop ends a machine's processes, and reports whether it is certain that its
// guest never ran. The machine must still be released.
func (n *Node) Stop(ctx context.Context, id string) (fresh bool, err error) {
	n.mu.Lock()
	in := n.instances[id]
	delete(n.instances, id)
	n.mu.Unlock()
	if in != nil {
		in.detach()
	}
	if err := n.Machines.Kill(ctx, id); err != nil {
		return false, err
	}
	return n.Machines.Fresh(id), nil
}

// Release removes resources in whatever state they are. It is safe to repeat.
func (n *Node) Release(ctx context.Context, h Holdings) error {
	n.pool.drain(func(s *shelf) bool { return s.snapshot != "" && s.snapshot == h.Volume })
	if h.Machine != "" {
		if _, err := n.Stop(ctx, h.Machine); err != nil {
			return err
		}
		if err := n.Machines.Remove(h.Machine); err != nil {
			return err
		}
	}
	if h.Checkpoint != "" {
		if err := n.Machines.RemoveCheckpoint(h.Checkpoint); err != nil {
			return err
		}
	}
	if h.Volume != "" {
		return n.Disks.Remove(h.Volume)
	}
	return nil
}

// Sweep releases every resource that keep does not name, such as the pool of
// a server that was killed. Nothing else may use the node meanwhile.
func (n *Node) Sweep(ctx context.Context, keep map[string]bool) error {
	for _, kind := range []struct {
		list    func() ([]string, error)
		holding func(name string) Holdings
	}{
		{n.Machines.Machines, func(name string) Holdings { return Holdings{Machine: name} }},
		{n.Machines.Checkpoints, func(name string) Holdings { return Holdings{Checkpoint: name} }},
		{n.Disks.List, func(name string) Holdings { return Holdings{Volume: name} }},
	} {
		names, err := kind.list()
		if err != nil {
			return err
		}
		for _, name := range names {
			if keep[name] {
				continue
			}
			if err := n.Release(ctx, kind.holding(name)); err != nil {
				return fmt.Errorf("release %s: %w", name, err)
			}
		}
	}
	if err := n.Machines.PruneRuntimes(); err != nil {
		n.Log.Warn("old runtimes are kept", "error", err)
	}
	return nil
}
