package control

import (
	"context"
	"io"
	"sync"
	"time"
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

const (
	// SmallBytes is how much a request may hold in memory without waiting for its turn.
	SmallBytes = 256 << 10
	// bodyWait bounds a body's wait, since nothing tells that its client has gone.
	bodyWait = 5 * time.Minute
)

// A HeldBody is a request's body that is read into memory. Past SmallBytes, it
// waits for a turn. Release it before waiting for another.
type HeldBody struct {
	io.ReadCloser
	await func() (end func(), _ error)
	held  int
	end   func()
}

// Hold returns a body that the caller must release.
func (m *Manager) Hold(ctx context.Context, c Caller, body io.ReadCloser) *HeldBody {
	return &HeldBody{ReadCloser: body, await: func() (func(), error) {
		ctx, cancel := context.WithTimeout(ctx, bodyWait)
		defer cancel()
		return m.AwaitBuffer(ctx, c)
	}}
}

func (b *HeldBody) Read(p []byte) (n int, err error) {
	if b.held >= SmallBytes && b.end == nil {
		if b.end, err = b.await(); err != nil {
			return 0, err
		}
	}
	n, err = b.ReadCloser.Read(p)
	b.held += n
	return n, err
}

// Release says that what has been read so far is no longer held.
func (b *HeldBody) Release() {
	if b.end != nil {
		b.end()
	}
	b.held, b.end = 0, nil
}
