package e2b

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/amberbox/amberbox/internal/cluster"
)

const (
	// maxMessageBytes bounds one message of an RPC, which may bring stdin as base64.
	maxMessageBytes = 32 << 20
	// keepAliveInterval is well below the idle timeouts of common proxies.
	keepAliveInterval = 15 * time.Second
)

// No message is compressed, so none is much larger in memory than the body that is held for it.
var rpcOptions = connect.WithHandlerOptions(connect.WithReadMaxBytes(maxMessageBytes), connect.WithCompression("gzip", nil, nil))

type guestKey struct{}

func guestIn(ctx context.Context) guest { return ctx.Value(guestKey{}).(guest) }

// serveRPC authenticates a procedure's requests before their bodies are read.
func (d *door) serveRPC(procedure string, handler http.Handler) {
	refusals := connect.NewErrorWriter()
	d.route("POST "+procedure, func(w http.ResponseWriter, r *http.Request) error {
		if g, err := d.guestOf(w, r); errors.Is(err, cluster.ErrRelayed) {
			return err
		} else if err != nil {
			_ = refusals.Write(w, r, d.rpcError(err))
		} else {
			g.body = d.m.Hold(r.Context(), g.caller, r.Body)
			defer g.body.Release()
			r.Body = g.body
			handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), guestKey{}, g)))
		}
		return nil
	})
}

// unary registers a procedure with one request and one reply.
func unary[Req, Res any](d *door, procedure string, serve func(guest, context.Context, *Req) (*Res, error)) {
	d.serveRPC(procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, req *Req) (*Res, error) {
		res, err := serve(guestIn(ctx), ctx, req)
		return res, d.rpcError(err)
	}, rpcOptions))
}

// streaming registers a procedure with many replies. After the first, it fills silences with keepAlive.
func streaming[Req, Res any](d *door, procedure string, keepAlive *Res, serve func(guest, context.Context, *Req, func(*Res) error) error) {
	d.serveRPC(procedure, connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, req *Req, stream *connect.ServerStream[Res]) error {
		stream.ResponseHeader().Set("X-Accel-Buffering", "no")
		f := &feed[Res]{stream: stream, keepAlive: keepAlive}
		defer f.close()
		return d.rpcError(serve(guestIn(ctx), ctx, req, f.send))
	}, rpcOptions))
}

// A feed is a stream of replies that does not fall silent.
type feed[Res any] struct {
	keepAlive *Res

	mu sync.Mutex
	// stream is nil once the feed is closed.
	stream  *connect.ServerStream[Res]
	silence *time.Timer
}

func (f *feed[Res]) send(res *Res) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stream == nil {
		return context.Canceled
	}
	if f.silence == nil {
		f.silence = time.AfterFunc(keepAliveInterval, func() { _ = f.send(f.keepAlive) })
	}
	f.silence.Reset(keepAliveInterval)
	return f.stream.Send(res)
}

func (f *feed[Res]) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stream = nil; f.silence != nil {
		f.silence.Stop()
	}
}
