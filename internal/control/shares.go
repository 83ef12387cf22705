package control

import (
	"context"
	"sync"
)

// How many costly requests of a kind one account runs at once, and how many more may wait.
const (
	shareWorking = 8
	shareWaiting = 1000
)

// shares gives each account turns of its own, so that it waits for no other.
type shares struct {
	byAccount sync.Map // turns
}

func (s *shares) await(ctx context.Context, c Caller) (end func(), _ error) {
	own, _ := s.byAccount.LoadOrStore(c.account.ID, newTurns(shareWorking, shareWaiting))
	return own.(turns).take(ctx)
}

// AwaitBuffer waits for the caller's turn to hold a large file or list in memory.
func (m *Manager) AwaitBuffer(ctx context.Context, c Caller) (end func(), _ error) {
	return m.buffers.await(ctx, c)
}
