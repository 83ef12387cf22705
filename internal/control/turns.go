package control

import (
	"context"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

// turns bounds how many do a piece of work at once, and how many wait to.
type turns struct {
	working, admitted chan struct{}
}

func newTurns(working, waiting int) turns {
	return turns{make(chan struct{}, working), make(chan struct{}, working+waiting)}
}

// take waits for a turn until ctx ends. It refuses at once if the queue is full.
func (t turns) take(ctx context.Context) (done func(), _ error) {
	select {
	case t.admitted <- struct{}{}:
	default:
		return nil, fault.New(apiv1.ErrRateLimited, "too many such requests are waiting; try again in a second")
	}
	select {
	case t.working <- struct{}{}:
		return func() { <-t.working; <-t.admitted }, nil
	case <-ctx.Done():
		<-t.admitted
		return nil, ctx.Err()
	}
}
