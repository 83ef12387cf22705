// Package control is the one place where states, limits, timers and
// inheritance are decided. Front doors translate to its methods; it records
// each intent in the store and then has the node carry it out.
//
// Every operation on a sandbox or snapshot holds that id's lock, and runs to
// its end even if its caller has gone. What a crash cuts short is finished or
// undone by the next Open.
//
// In a cluster, each node has a Manager for its own sandboxes, and each replica
// has one for the records that belong to no node. They share one database.
package control

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// Node is where sandboxes run. See node.Node for what each method promises.
type Node interface {
	Expect(node.Spec)
	Claim(node.Spec) node.Claim
	Start(context.Context, node.Claim, node.Spec, node.Tenant) error
	Adopt(ctx context.Context, machine string, spec node.Spec, tenant node.Tenant) error
	Bind(machine string, rules egress.Rules) error
	Guest(machine string) (*agent.Client, error)
	Stop(ctx context.Context, machine string) (fresh bool, err error)
	Release(context.Context, node.Holdings) error
	Sweep(ctx context.Context, keep map[string]bool) error

	Freeze(ctx context.Context, machine, checkpoint string) error
	Thaw(ctx context.Context, machine string) error
	Snapshot(disk, snapshot string) error
	Clone(snapshot, disk string) error
	CopyCheckpoint(from, to string) error
	Captured(node.Holdings) bool
	Persist(node.Holdings) (checkpointBytes int64, err error)

	Diff(context.Context, node.Comparison) ([]apiv1.Change, error)
	Export(context.Context, node.Export, io.Writer) error
	Import(context.Context, *archive.Reader, node.Import) (node.Imported, error)

	Image(digest string) (image.Image, error)
	PullImage(ctx context.Context, reference string, opts image.PullOptions) (image.Image, error)
	LoadImage(ctx context.Context, archive io.Reader) (image.Image, error)
	Prune(keepImages map[string]bool) error

	Usage(node.Claim) (node.Usage, error)
	Shortage() node.Shortage
	Guard() error
	LimitDisk(disk string, bytes int64) error
}

// Config is what a Manager is made of.
type Config struct {
	Store *store.Store
	Node  Node
	Clock clockwork.Clock
	Log   *slog.Logger
	// SecretKey is the 32 bytes under which env values and secrets are stored.
	SecretKey []byte
	Sizes     map[string]store.Caps
	Plans     map[string]apiv1.Plan
	// Cluster is nil on a single host. A replica has no Node.
	Cluster *Cluster
}

// Manager carries out what callers ask of sandboxes, snapshots and accounts.
type Manager struct {
	db    *store.Store
	node  Node
	clock clockwork.Clock
	log   *slog.Logger
	vault vault
	sizes map[string]store.Caps
	plans map[string]apiv1.Plan

	cluster *Cluster
	// self is the Node of the sandboxes that this manager may change.
	self              string
	cordoned, leaving atomic.Bool

	locks  locks
	lines  lines
	events eventBuffer
	rates  sync.Map // *rate.Limiter by key id
	// prepaid has the accounts whose credit has been checked here, and whether each
	// has begun a run since it was last metered.
	prepaid sync.Map
	chores  sync.Map // func() by what it is for; see later
	// readings are diffs and exports, and buffers are requests that hold much in memory.
	readings, buffers shares
	// storing is held for reading while an image is in use that no record may name.
	storing sync.RWMutex

	lapses, credit, litter alarm

	ctx   context.Context // ends at Close
	close context.CancelFunc
	tasks sync.WaitGroup

	mu   sync.Mutex
	runs map[string]*run // by sandbox id
}

// operationTimeout bounds one start, capture or teardown.
const operationTimeout = 10 * time.Minute

// Open takes over what an earlier server left, and starts the timers.
func Open(ctx context.Context, c Config) (*Manager, error) {
	vault, err := newVault(c.SecretKey)
	if err != nil {
		return nil, err
	}
	m := &Manager{
		db: c.Store, node: c.Node, clock: c.Clock, log: c.Log, vault: vault, sizes: c.Sizes, plans: c.Plans,
		lapses: newAlarm(), credit: newAlarm(), litter: newAlarm(), runs: map[string]*run{}, cluster: c.Cluster,
	}
	m.ctx, m.close = context.WithCancel(context.Background())
	if c.Node == nil {
		return m, m.openReplica()
	} else if c.Cluster != nil {
		m.self = c.Cluster.Self
	}
	if err := errors.Join(m.checkPlans(), m.node.Guard()); err != nil {
		return nil, err
	}
	if err := m.recover(ctx); err != nil {
		m.Close()
		return nil, err
	}
	m.spawn(func() { m.repeat(m.lapses, m.endLapsed) })
	m.spawn(func() { m.repeat(m.credit, m.meterLoop()) })
	m.spawn(func() { m.repeat(m.litter, m.tidy) })
	m.spawn(m.watchHost)
	return m, nil
}

// Close stops the timers and waits for background work. Sandboxes run on.
func (m *Manager) Close() {
	m.mu.Lock()
	m.close()
	for _, r := range m.runs {
		r.timer.Stop()
	}
	m.mu.Unlock()
	m.tasks.Wait()
	m.flushEvents()
	if !m.isReplica() {
		m.logFailure("meter", "", m.settleAll())
	}
}

// stopping returns an error once the manager is closed.
func (m *Manager) stopping() error {
	if m.ctx.Err() != nil {
		return fault.New(apiv1.ErrNoCapacity, "the server is stopping; try again in a moment")
	}
	return nil
}

// spawn runs f in the background unless the manager is closed, and reports whether it does.
func (m *Manager) spawn(f func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.tasks.Go(f)
	return true
}

// operation returns the context of work on the node, which no caller can cut short.
func operation() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), operationTimeout)
}

func (m *Manager) release(h node.Holdings) error {
	ctx, cancel := operation()
	defer cancel()
	return m.node.Release(ctx, h)
}

func (m *Manager) now() store.Time { return store.At(m.clock.Now()) }

func (m *Manager) newRow(prefix string) store.Row {
	return store.Row{ID: ids.New(prefix), CreatedAt: m.now()}
}

// logFailure logs the error of work that no caller waits for.
func (m *Manager) logFailure(work, id string, err error) {
	if err != nil {
		m.log.Error(work+" failed", "id", id, "error", err)
	}
}

// nodeFault logs why the node failed and returns what the caller is told.
func (m *Manager) nodeFault(work, id string, err error) error {
	m.logFailure(work, id, err)
	switch {
	case fault.Public(err) != nil:
		return fault.Public(err)
	case errors.Is(err, depot.ErrUnavailable):
		return fault.New(apiv1.ErrNoCapacity, "%s failed because the object store does not answer; try again later", work)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fault.New(apiv1.ErrDiskFull, "%s failed because the server's disk is full; delete sandboxes, snapshots or images", work)
	}
	return fault.New(apiv1.ErrRuntime, "%s failed: %v", work, err)
}
