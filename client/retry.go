package client

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/amberbox/amberbox/apiv1"
)

const (
	firstPause   = 25 * time.Millisecond
	longestPause = time.Second
)

// retryRule says when a request that failed is worth sending again. The zero
// rule waits for a server that went away during the request, but reports at
// once one that was never there.
type retryRule int

const (
	// always is for the later requests of a command, whose server was there before.
	always retryRule = iota + 1
	never
)

// retrier decides, for one request, whether another attempt is both safe and useful.
type retrier struct {
	backoff
	rule retryRule
	// repeatable is whether the server may receive the request twice.
	repeatable bool
}

func newRetrier(r request, limit time.Duration) *retrier {
	if r.stream != nil {
		r.retry = never
	}
	return &retrier{backoff: backoff{limit: limit}, rule: r.retry, repeatable: r.method == http.MethodGet || r.idempotencyKey != ""}
}

// again reports whether to repeat the attempt that ended in err, and pauses first.
// The reply is nil if there was none.
func (r *retrier) again(ctx context.Context, resp *http.Response, err error) bool {
	switch {
	case r.rule == never:
		return false
	case IsType(err, apiv1.ErrRateLimited):
		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		return r.wait(ctx, time.Duration(seconds)*time.Second)
	case IsUnreachable(err), resp != nil && resp.StatusCode == http.StatusServiceUnavailable:
		return r.rule == always && r.wait(ctx, 0)
	case r.repeatable && resp != nil:
		// A proxy's answer for a server that is restarting behind it.
		return r.rule == always && resp.StatusCode == http.StatusBadGateway && r.wait(ctx, 0)
	case r.repeatable && isBroken(err):
		r.rule = always
		return r.wait(ctx, 0)
	}
	return false
}

// IsUnreachable reports whether err says that no connection to the server could be made.
func IsUnreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// isBroken reports whether err is that of a connection that ended too early.
func isBroken(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "read" || op.Op == "write") || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// backoff paces attempts, for up to limit from the first failure.
type backoff struct {
	limit    time.Duration
	deadline time.Time
	pause    time.Duration
}

// wait pauses for at least atLeast, and reports whether there is time for another attempt.
func (b *backoff) wait(ctx context.Context, atLeast time.Duration) bool {
	if b.deadline.IsZero() {
		b.deadline = time.Now().Add(b.limit)
	}
	b.pause = min(max(2*b.pause, firstPause), longestPause)
	pause := max(b.pause, atLeast)
	if pause > time.Until(b.deadline) {
		return false
	}
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}

type idempotencyKeyContext struct{}

// WithIdempotencyKey makes a create or a snapshot under the returned context use
// key in place of a random one, so that it can be repeated by another process.
func WithIdempotencyKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, idempotencyKeyContext{}, key)
}

func idempotencyKey(ctx context.Context) string {
	if key, ok := ctx.Value(idempotencyKeyContext{}).(string); ok {
		return key
	}
	return rand.Text()
}
