package control_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/node"
)

// contents stands for all that a sandbox has: how many rounds of work its
// memory and its files have seen.
type contents struct{ memory, files int }

// memoryNode is a node that holds only contents, and notes each use that a
// real one would not survive.
type memoryNode struct {
	control.Node // images are not modelled

	mu          sync.Mutex
	machines    map[string]*memoryMachine
	volumes     map[string]int
	checkpoints map[string]contents
	misuses     []string
	// broken are the calls that fail.
	broken []string
	// during runs at the next start, freeze or snapshot.
	during func()
}

type memoryMachine struct {
	tenant            node.Tenant
	disk              string
	memory            int
	ran, live, frozen bool
	stubborn          bool // whether its processes refuse a checkpoint
}

var errBroken = errors.New("the node is broken")

func newMemoryNode() *memoryNode {
	return &memoryNode{machines: map[string]*memoryMachine{}, volumes: map[string]int{}, checkpoints: map[string]contents{}}
}

func (n *memoryNode) locked() (unlock func()) {
	n.mu.Lock()
	return n.mu.Unlock
}

func (n *memoryNode) expect(ok bool, format string, args ...any) {
	if !ok {
		n.misuses = append(n.misuses, fmt.Sprintf(format, args...))
	}
}

func (n *memoryNode) interrupt() {
	n.mu.Lock()
	during := n.during
	n.during = nil
	n.mu.Unlock()
	if during != nil {
		during()
	}
}

func (n *memoryNode) volume(name string) int {
	files, ok := n.volumes[name]
	n.expect(ok, "the volume %s is used, and does not exist", name)
	return files
}

func (n *memoryNode) checkpoint(name string) contents {
	c, ok := n.checkpoints[name]
	n.expect(ok, "the checkpoint %s is used, and does not exist", name)
	return c
}

func (n *memoryNode) live(id string) *memoryMachine {
	m := n.machines[id]
	if m == nil || !m.live {
		n.expect(false, "the machine %s is used, and does not run", id)
		return &memoryMachine{}
	}
	return m
}

// inUse reports whether a machine has the disk mounted.
func (n *memoryNode) inUse(disk string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(n.machines)), func(m *memoryMachine) bool { return m.disk == disk })
}

// machineOf returns the live machine of a sandbox.
func (n *memoryNode) machineOf(sandboxID string) *memoryMachine {
	defer n.locked()()
	for _, m := range n.machines {
		if m.live && m.tenant.SandboxID == sandboxID {
			return m
		}
	}
	return n.live(sandboxID)
}

// work does a round in a sandbox.
func (n *memoryNode) work(sandboxID string) contents {
	m := n.machineOf(sandboxID)
	defer n.locked()()
	n.expect(!m.frozen, "%s was left frozen", sandboxID)
	m.memory++
	n.volumes[m.disk] = n.volume(m.disk) + 1
	return contents{m.memory, n.volumes[m.disk]}
}

func (n *memoryNode) Expect(node.Spec) {}

func (n *memoryNode) Claim(spec node.Spec) node.Claim {
	defer n.locked()()
	claim := node.Claim{Machine: ids.New("mch"), Disk: spec.Disk}
	if claim.Disk == "" {
		claim.Disk = ids.New("dsk")
	}
	n.machines[claim.Machine] = &memoryMachine{}
	return claim
}

func (n *memoryNode) Start(_ context.Context, claim node.Claim, spec node.Spec, tenant node.Tenant) error {
	n.interrupt()
	defer n.locked()()
	m := n.machines[claim.Machine]
	n.expect(m != nil && !m.ran && !n.inUse(claim.Disk), "%v is not free to start", claim)
	if m == nil || slices.Contains(n.broken, "Start") {
		return errBroken
	}
	if spec.Snapshot != "" {
		n.volumes[claim.Disk] = n.volume(spec.Snapshot)
	} else if spec.Disk == "" {
		n.volumes[claim.Disk] = 0
	}
	*m = memoryMachine{tenant: tenant, disk: claim.Disk, ran: true, live: true}
	if files := n.volume(m.disk); spec.Checkpoint != "" {
		c := n.checkpoint(spec.Checkpoint)
		n.expect(c.files == files, "%s is restored onto another disk than its own", spec.Checkpoint)
		m.memory = c.memory
	}
	return nil
}

func (n *memoryNode) Adopt(_ context.Context, id string, _ node.Spec, tenant node.Tenant) error {
	defer n.locked()()
	m := n.machines[id]
	if m == nil || !m.live {
		return node.ErrNotRunning
	}
	m.tenant, m.frozen = tenant, false
	return nil
}

func (n *memoryNode) Bind(id string, _ egress.Rules) error {
	defer n.locked()()
	n.live(id)
	return nil
}

func (n *memoryNode) Guest(id string) (*agent.Client, error) {
	defer n.locked()()
	if m := n.machines[id]; m == nil || !m.live {
		return nil, node.ErrNotRunning
	}
	return agent.New(nil, "", agent.Defaults{}), nil
}

func (n *memoryNode) Stop(_ context.Context, id string) (fresh bool, err error) {
	defer n.locked()()
	if slices.Contains(n.broken, "Stop") {
		return false, errBroken
	}
	m := n.machines[id]
	if m != nil {
		m.live = false
	}
	return m != nil && !m.ran, nil
}

func (n *memoryNode) Release(_ context.Context, h node.Holdings) error {
	defer n.locked()()
	if slices.Contains(n.broken, "Release") {
		return errBroken
	}
	delete(n.machines, h.Machine)
	delete(n.checkpoints, h.Checkpoint)
	n.expect(h.Volume == "" || !n.inUse(h.Volume), "%s is removed under its machine", h.Volume)
	delete(n.volumes, h.Volume)
	return nil
}

func (n *memoryNode) Sweep(_ context.Context, keep map[string]bool) error {
	defer n.locked()()
	maps.DeleteFunc(n.machines, func(name string, _ *memoryMachine) bool { return !keep[name] })
	maps.DeleteFunc(n.checkpoints, func(name string, _ contents) bool { return !keep[name] })
	maps.DeleteFunc(n.volumes, func(name string, _ int) bool { return !keep[name] })
	return nil
}

func (n *memoryNode) Freeze(_ context.Context, id, checkpoint string) error {
	n.interrupt()
	defer n.locked()()
	m := n.live(id)
	m.frozen, n.checkpoints[checkpoint] = true, contents{m.memory, n.volume(m.disk)}
	if m.stubborn {
		return errBroken
	}
	return nil
}

func (n *memoryNode) Thaw(_ context.Context, id string) error {
	defer n.locked()()
	n.live(id).frozen = false
	return nil
}

func (n *memoryNode) Snapshot(disk, snapshot string) error {
	n.interrupt()
	defer n.locked()()
	n.volumes[snapshot] = n.volume(disk)
	return nil
}

func (n *memoryNode) CopyCheckpoint(from, to string) error {
	defer n.locked()()
	n.checkpoints[to] = n.checkpoint(from)
	return nil
}

func (n *memoryNode) Persist(h node.Holdings) (int64, error) {
	defer n.locked()()
	if h.Checkpoint != "" {
		n.checkpoint(h.Checkpoint)
	}
	if h.Volume != "" {
		n.volume(h.Volume)
	}
	return 0, nil
}

func (*memoryNode) Image(string) (image.Image, error)    { return image.Image{}, nil }
func (*memoryNode) Prune(map[string]bool) error          { return nil }
func (*memoryNode) Usage(node.Claim) (node.Usage, error) { return node.Usage{}, nil }
func (*memoryNode) Shortage() node.Shortage              { return node.Shortage{} }
func (*memoryNode) Guard() error                         { return nil }
