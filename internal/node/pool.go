package node

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/amberbox/amberbox/internal/ids"
)

const (
	// maxShelves bounds the kinds of machine that are kept ready; the kind that
	// was asked for longest ago makes way.
	maxShelves = 8
	// onDemand is how many are kept of a kind that has been asked for.
	onDemand = 2
	// refillDelay leaves the CPU to a new sandbox's first command.
	refillDelay = 20 * time.Millisecond
	retryDelay  = 5 * time.Second
)

// pool keeps machines ready: booted ones by image and size, and shells by size
// for every other start. A machine never comes back to it.
type pool struct {
	node *Node
	wake chan struct{}
	// filling is held while a machine is made, so that drain misses none.
	filling sync.Mutex

	mu      sync.Mutex
	shelves []*shelf // last asked for first
}

// shelfKey is a kind of machine. Shells have no image.
type shelfKey struct {
	image string
	size  Size
}

type shelf struct {
	shelfKey
	want   int
	pinned bool
	ready  []*instance
}

func newPool(n *Node) *pool { return &pool{node: n, wake: make(chan struct{}, 1)} }

// Warm keeps PoolSize booted machines of this image and size ready from now on.
// Other kinds are pooled once they have been asked for. It waits for the first
// machine, and fails if that cannot be made.
func (n *Node) Warm(ctx context.Context, image string, size Size) error {
	if n.PoolSize == 0 {
		return nil
	}
	p := n.pool
	p.mu.Lock()
	p.shelves = append(p.shelves,
		&shelf{shelfKey: shelfKey{image, size}, want: n.PoolSize, pinned: true},
		&shelf{shelfKey: shelfKey{size: size}, want: max(n.PoolSize/2, 1), pinned: true})
	p.mu.Unlock()
	if _, err := p.step(ctx); err != nil && n.Shortage().Err() == nil {
		return err
	}
	p.poke()
	n.loops.Go(p.run)
	return nil
}

// Pooled returns how many machines are ready, and how many are wanted.
func (n *Node) Pooled() (ready, want int) {
	n.pool.mu.Lock()
	defer n.pool.mu.Unlock()
	for _, s := range n.pool.shelves {
		ready, want = ready+len(s.ready), want+s.want
	}
	return ready, want
}

func (p *pool) poke() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// take returns the readiest machine for spec, or nil.
func (p *pool) take(spec Spec) *instance {
	if p.node.PoolSize == 0 {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.poke()
	if spec.Disk == "" && spec.Snapshot == "" {
		if in := p.takeLocked(shelfKey{spec.Image, spec.Size}); in != nil {
			return in
		}
	}
	return p.takeLocked(shelfKey{size: spec.Size})
}

func (p *pool) takeLocked(key shelfKey) *instance {
	s := &shelf{shelfKey: key, want: min(onDemand, p.node.PoolSize)}
	if i := slices.IndexFunc(p.shelves, func(s *shelf) bool { return s.shelfKey == key }); i >= 0 {
		s = p.shelves[i]
		p.shelves = slices.Delete(p.shelves, i, i+1)
	}
	p.shelves = slices.Insert(p.shelves, 0, s)
	i := slices.IndexFunc(s.ready, (*instance).alive)
	if i < 0 {
		return nil
	}
	in := s.ready[i]
	s.ready = slices.Delete(s.ready, i, i+1)
	return in
}

func (in *instance) alive() bool { return in.Context().Err() == nil }

func (p *pool) run() {
	ctx := p.node.ctx
	for sleep(ctx, 0, p.wake) && sleep(ctx, refillDelay, nil) {
		if len(p.node.starts) > 0 {
			continue // somebody waits for that start, and its end rings again
		}
		if more, err := p.step(ctx); err != nil && ctx.Err() == nil {
			p.node.Log.Warn("cannot fill the pool", "error", err)
			sleep(ctx, retryDelay, nil)
			p.poke()
		} else if more {
			p.poke()
		}
	}
}

// sleep waits for d, or for wake if there is one, and reports whether ctx lives.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	var timer <-chan time.Time
	if wake == nil {
		timer = time.After(d)
	}
	select {
	case <-ctx.Done():
	case <-wake:
	case <-timer:
	}
	return ctx.Err() == nil
}

// step discards what is no longer wanted and makes one machine. It reports
// whether it made one.
func (p *pool) step(ctx context.Context) (bool, error) {
	p.filling.Lock()
	defer p.filling.Unlock()
	next, unwanted := p.plan()
	p.discard(unwanted)
	if next == nil {
		return false, nil
	}
	if err := p.node.Shortage().Err(); err != nil {
		return false, err
	}

	n := p.node
	claim := Claim{Machine: ids.New("mch")}
	in, err := n.newShell(ctx, claim.Machine, n.Machines.Recipe(next.size.Limits))
	if err == nil && next.image != "" {
		claim.Disk = ids.New("dsk")
		err = n.launch(ctx, in, claim.Disk, Spec{Image: next.image, Size: next.size})
	}
	if err != nil {
		p.release(claim)
		return false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	next.ready = append(next.ready, in)
	return true, nil
}

// plan picks the emptiest shelf, and takes off dead machines and the shelves
// that are too many.
func (p *pool) plan() (next *shelf, unwanted []*instance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	kept := 0
	p.shelves = slices.DeleteFunc(p.shelves, func(s *shelf) bool {
		kept++
		evict := kept > maxShelves && !s.pinned
		s.ready = slices.DeleteFunc(s.ready, func(in *instance) bool {
			if !evict && in.alive() {
				return false
			}
			unwanted = append(unwanted, in)
			return true
		})
		if !evict && len(s.ready) < s.want && (next == nil || len(s.ready) < len(next.ready)) {
			next = s
		}
		return evict
	})
	return next, unwanted
}

// drain removes the shelves that match, with their machines.
func (p *pool) drain(match func(shelfKey) bool) {
	p.filling.Lock()
	defer p.filling.Unlock()
	var unwanted []*instance
	p.mu.Lock()
	p.shelves = slices.DeleteFunc(p.shelves, func(s *shelf) bool {
		if match(s.shelfKey) {
			unwanted = append(unwanted, s.ready...)
		}
		return match(s.shelfKey)
	})
	p.mu.Unlock()
	p.discard(unwanted)
}

func (p *pool) discard(instances []*instance) {
	var wg sync.WaitGroup
	for _, in := range instances {
		wg.Go(func() { p.release(Claim{Machine: in.ID, Disk: in.disk}) })
	}
	wg.Wait()
}

func (p *pool) release(c Claim) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := p.node.Release(ctx, Holdings{Machine: c.Machine, Volume: c.Disk}); err != nil {
		p.node.Log.Warn("a pooled machine is left until the next start", "machine", c.Machine, "error", err)
	}
}
