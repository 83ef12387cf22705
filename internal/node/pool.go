package node

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/amberbox/amberbox/internal/ids"
)

const (
	// refillDelay leaves the CPU to a new sandbox's first command.
	refillDelay = 50 * time.Millisecond
	retryDelay  = 5 * time.Second
	// A prepared machine holds its checkpoint's memory, so a checkpoint is pooled
	// only if the host has this many times as much to spare.
	checkpointShare = 16
)

// pool keeps machines ready: for an image or a snapshot, and shells for every
// other start. None has run anything of a user's, and none ever comes back.
type pool struct {
	node *Node
	wake chan struct{}
	// filling is held while a machine is made, so that drain misses none.
	filling sync.Mutex

	mu      sync.Mutex
	shelves shelves
	takenAt time.Time
}

func newPool(n *Node) *pool { return &pool{node: n, wake: make(chan struct{}, 1)} }

// Warm keeps PoolSize booted machines of this image and size ready from now on,
// half as many shells, and a quarter as many with a kernel. Other kinds are pooled while they are in demand. It
// waits for the first machine, and fails if that cannot be made.
func (n *Node) Warm(ctx context.Context, image string, size Size) error {
	if n.PoolSize == 0 {
		return nil
	}
	p := n.pool
	lasting := func(key shelfKey, least int) *shelf {
		return &shelf{shelfKey: key, want: least, least: least, most: burstFactor * n.PoolSize}
	}
	p.mu.Lock()
	p.shelves.all = append(p.shelves.all,
		lasting(shelfKey{image: image, size: size}, n.PoolSize),
		lasting(shelfKey{size: size}, max(n.PoolSize/2, 1)),
		&shelf{shelfKey: shelfKey{size: size, hasKernel: true}, want: n.PoolSize / 4, least: n.PoolSize / 4, most: n.PoolSize / 4})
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
	for _, s := range n.pool.shelves.all {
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

// Expect tells of a snapshot that has just become available, by the spec of its
// restore. The pool may prepare a machine for it.
func (n *Node) Expect(spec Spec) {
	p, most := n.pool, n.pool.most(spec)
	p.mu.Lock()
	p.shelves.expect(kindOf(spec), most)
	p.mu.Unlock()
	p.handedOver() // a restore that follows at once goes first
}

// most returns how many machines may be kept for spec while it is in demand.
func (p *pool) most(spec Spec) int {
	if spec.Checkpoint != "" {
		if size, err := p.node.Machines.CheckpointSize(spec.Checkpoint); err != nil || size*checkpointShare > freeMemory() {
			return 0
		}
	}
	return min(onDemand, p.node.PoolSize)
}

// take returns the readiest machine for spec, or nil.
func (p *pool) take(spec Spec) *instance {
	hasKind, mostOfKind := spec.Disk == "" && !spec.Passing, 0
	if hasKind {
		mostOfKind = p.most(spec)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.poke()
	p.takenAt = time.Now()
	if hasKind {
		if in := p.shelves.take(kindOf(spec), mostOfKind, true); in != nil {
			return in
		}
	}
	if spec.Checkpoint == "" {
		if in := p.shelves.take(shelfKey{size: spec.Size, hasKernel: true}, 0, false); in != nil {
			return in
		}
	}
	// A burst from an image has grown that image's shelf.
	return p.shelves.take(shelfKey{size: spec.Size}, p.most(Spec{}), !hasKind || spec.Snapshot != "")
}

func (in *instance) alive() bool { return in.Context().Err() == nil }

// shrink gives up what the pool has grown by: once the demand has passed, or at
// once if the host is short of memory.
func (p *pool) shrink() {
	since := time.Now()
	if freeMemory() >= 2*p.node.MinFreeMemory {
		since = since.Add(-demandLasts)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shelves.shrink(since) {
		p.poke()
	}
}

func (p *pool) run() {
	ctx := p.node.ctx
	for sleep(ctx, 0, p.wake) && sleep(ctx, p.pause(), nil) {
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

// handedOver notes that a start has ended, and its first command is to come.
func (p *pool) handedOver() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.takenAt = time.Now()
	p.poke()
}

func (p *pool) pause() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return refillDelay - time.Since(p.takenAt)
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
// whether there may be more to do.
func (p *pool) step(ctx context.Context) (bool, error) {
	p.filling.Lock()
	defer p.filling.Unlock()
	p.mu.Lock()
	next, unwanted := p.shelves.plan()
	p.mu.Unlock()
	p.discard(unwanted)
	if next == nil {
		return false, nil
	}
	if err := p.node.Shortage().Err(); err != nil {
		return false, err
	}

	claim := Claim{Machine: ids.New("mch")}
	if next.image != "" {
		claim.Disk = ids.New("dsk")
	}
	in, err := p.node.makeReady(ctx, claim, next.shelfKey)
	if err != nil {
		p.release(claim)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		next.ready = append(next.ready, in)
	} else if next.least == 0 { // its next start will say why
		next.want, err = 0, nil
	}
	return err == nil, err
}

// drain removes the shelves that match, with their machines.
func (p *pool) drain(match func(*shelf) bool) {
	p.mu.Lock()
	found := slices.ContainsFunc(p.shelves.all, match)
	p.mu.Unlock()
	if !found {
		return
	}
	p.filling.Lock()
	defer p.filling.Unlock()
	p.mu.Lock()
	unwanted := p.shelves.remove(match)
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
