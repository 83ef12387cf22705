package egress

import (
	"context"
	"net"
	"slices"
	"sync"

	"github.com/amberbox/amberbox/apiv1"
)

// A claim judges what a flow is doing. The gate asks it before the flow acts,
// and again whenever the rules change. It returns nil or a policy.Refusal.
type claim func(*ruleset) error

// A flow is one connection, UDP exchange or lookup of a guest. It may send
// nothing out before a claim of it is admitted.
type flow struct {
	gate  *Gate
	class *class
	entry apiv1.Egress // how the log shows the flow; belongs to its goroutine

	ctx    context.Context // its cause says why the flow was cut
	cancel context.CancelCauseFunc
	done   chan struct{} // closed once the flow can send no more

	mu              sync.Mutex
	guest, upstream net.Conn
}

// begin makes room for a flow, or records why there is none. The caller must
// call run or end.
func (g *Gate) begin(c *class, entry apiv1.Egress) (*flow, error) {
	f := &flow{gate: g, class: c, entry: entry, done: make(chan struct{})}
	f.ctx, f.cancel = context.WithCancelCause(context.Background())
	if err := g.enter(f); err != nil {
		if isRefusal(err) {
			g.record(entry, err)
		}
		return nil, err
	}
	return f, nil
}

func (g *Gate) enter(f *flow) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.ctx.Err() != nil:
		return errClosed
	case g.open[f.class] >= f.class.limit:
		return f.class.full
	case !g.gateway.budget.take(f.class.descriptors, len(g.flows) < modestFlows):
		return errBusy
	}
	g.open[f.class]++
	g.flows[f] = nil
	return nil
}

func (g *Gate) leave(f *flow) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.flows, f)
	g.open[f.class]--
	g.gateway.budget.give(f.class.descriptors)
}

// admit judges c by the rules in force, and makes it the flow's claim.
func (f *flow) admit(c claim) error {
	g := f.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := context.Cause(f.ctx); err != nil {
		return err
	}
	if open := g.gateway.open; open != nil && !open() {
		return errClosed
	}
	if err := c(g.rules.Load()); err != nil {
		return err
	}
	g.flows[f] = c
	return nil
}

// hold puts conn in one of the flow's two places, and closes what was there.
func (f *flow) hold(place *net.Conn, conn net.Conn) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := context.Cause(f.ctx); err != nil {
		reset(conn)
		return err
	}
	if *place != nil {
		(*place).Close()
	}
	*place = conn
	return nil
}

// run does the flow's work in the background, and then ends it.
func (f *flow) run(work func() error) {
	f.gate.tasks.Go(func() { f.end(work()) })
}

// cut resets both sides. Of several causes, the first counts.
func (f *flow) cut(cause error) {
	f.cancel(cause)
	reset(f.conns()...)
}

func (f *flow) conns() []net.Conn {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc([]net.Conn{f.guest, f.upstream}, func(conn net.Conn) bool { return conn == nil })
}

// end closes the flow, with a reset if err is set, and records any refusal.
func (f *flow) end(err error) {
	f.cancel(err)
	// The event is there by the time that the guest sees the reset.
	if cause := context.Cause(f.ctx); isRefusal(cause) {
		f.gate.record(f.entry, cause)
	}
	if err != nil {
		f.cut(err)
	}
	for _, conn := range f.conns() {
		conn.Close()
	}
	f.gate.leave(f)
	close(f.done)
}

// allowed records the flow as let through.
func (f *flow) allowed() { f.gate.record(f.entry, nil) }
