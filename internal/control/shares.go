package control

import (
	"context"
	"io"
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

// SmallBytes is how much a request may hold in memory without waiting for its turn.
const SmallBytes = 256 << 10

// A HeldBody is a request's body that is read into memory. Past SmallBytes, it waits for a turn.
type HeldBody struct {
	io.ReadCloser
	await func() (end func(), _ error)
	read  int
	end   func()
}

// Hold returns a body that the caller must release.
func (m *Manager) Hold(ctx context.Context, c Caller, body io.ReadCloser) *HeldBody {
	return &HeldBody{ReadCloser: body, await: func() (func(), error) { return m.AwaitBuffer(ctx, c) }}
}

func (b *HeldBody) Read(p []byte) (n int, err error) {
	if b.read >= SmallBytes && b.end == nil {
		end, err := b.await()
		if err != nil {
			return 0, err
		}
		b.end = sync.OnceFunc(end)
	}
	n, err = b.ReadCloser.Read(p)
	b.read += n
	return n, err
}

// Release says that what was read is no longer held. It is safe to repeat.
func (b *HeldBody) Release() {
	if b.end != nil {
		b.end()
	}
}
