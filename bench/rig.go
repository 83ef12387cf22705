package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/amberbox/amberbox/internal/testbed"
)

const (
	// quickDivisor is how much smaller a quick run makes data and counts.
	quickDivisor = 20
	startTimeout = 3 * time.Minute
)

// A rig holds what the rows share. Each part starts when it is first asked for.
type rig struct {
	ctx   context.Context
	quick bool
	notes []string // Printed below the table.
	undo  []func()
	// stores holds the folder that each image's archive is unpacked in, once for all.
	stores map[string]string

	amberbox   func() *amberbox // With default settings.
	unpooled   func() *amberbox
	fewStored  func() *amberbox
	manyStored func() *amberbox
	docker     func() *docker
	gvisor     func() *gvisor
	internet   func() *internet
	cluster    func() *fleet
}

func newRig(ctx context.Context, quick bool) *rig {
	r := &rig{ctx: ctx, quick: quick, stores: map[string]string{}}
	r.amberbox = sync.OnceValue(func() *amberbox { return startAmberbox(r) })
	r.unpooled = sync.OnceValue(func() *amberbox { return startAmberbox(r, "--pool-size=0") })
	r.fewStored = sync.OnceValue(func() *amberbox { return startAmberbox(r).seed(100) })
	r.manyStored = sync.OnceValue(func() *amberbox { return startAmberbox(r).seed(r.scale(100_000)) })
	r.docker = sync.OnceValue(func() *docker { return startDocker(r) })
	r.gvisor = sync.OnceValue(func() *gvisor { return newGVisor(r, testbed.BaseImage()) })
	r.internet = sync.OnceValue(func() *internet { return startInternet(r) })
	r.cluster = sync.OnceValue(func() *fleet { return startCluster(r) })
	return r
}

// scale returns a count or size, made smaller in a quick run.
func (r *rig) scale(n int) int {
	if r.quick {
		return max(n/quickDivisor, 1)
	}
	return n
}

// folder makes a new folder that lasts until the run ends.
func (r *rig) folder(kind string) string { return must(os.MkdirTemp(testbed.Scratch(), kind)) }

// imageStore returns the folder of the image store that is for an archive.
func (r *rig) imageStore(archive string) string {
	if r.stores[archive] == "" {
		r.stores[archive] = r.folder("images")
	}
	return r.stores[archive]
}

func (r *rig) atExit(undo func()) { r.undo = append(r.undo, undo) }

// close undoes everything in reverse, and goes on past failures.
func (r *rig) close() {
	var errs []error
	for _, undo := range slices.Backward(r.undo) {
		errs = append(errs, try(undo))
	}
	check(errors.Join(errs...))
}

// await calls ready until it returns nil.
func (r *rig) await(what string, ready func() error) {
	deadline := time.Now().Add(startTimeout)
	for err := ready(); err != nil; err = ready() {
		expect(time.Now().Before(deadline), "gave up waiting for %s: %w", what, err)
		r.pause(20 * time.Millisecond)
	}
}

func (r *rig) pause(d time.Duration) {
	select {
	case <-r.ctx.Done():
		check(r.ctx.Err())
	case <-time.After(d):
	}
}
