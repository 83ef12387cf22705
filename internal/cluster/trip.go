package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

var (
	errLost = errors.New("the node is lost")
	// errSilent names no node, since its caller has yet to be authenticated.
	errSilent   = fault.New(apiv1.ErrNoCapacity, "the node for this request does not answer, or is starting; try again in a moment")
	errCutShort = fault.Invalid("the request's body was cut short")
)

// A trip is one request on its way to a node.
type trip struct {
	*Relay
	w       http.ResponseWriter
	r       *http.Request
	kept    []byte // the whole body, or nil if it streams
	refused []string
}

func (y *Relay) newTrip(w http.ResponseWriter, r *http.Request) (*trip, error) {
	t := &trip{Relay: y, w: w, r: r}
	if r.ContentLength > 0 && r.ContentLength <= maxKept {
		return t, t.keep(r.ContentLength)
	} else if r.Body == http.NoBody || r.ContentLength == 0 && r.RemoteAddr != "" {
		t.kept = []byte{}
	}
	return t, nil
}

// keep reads up to limit bytes of the body, which are all of it from then on.
func (t *trip) keep(limit int64) (err error) {
	if t.kept, err = io.ReadAll(io.LimitReader(t.r.Body, limit)); err != nil {
		return errCutShort
	}
	t.r.Body, t.r.ContentLength, t.r.TransferEncoding = io.NopCloser(bytes.NewReader(t.kept)), int64(len(t.kept)), nil
	return nil
}

// send returns ErrRelayed once the node has answered. After errUndelivered or
// errLost, the request can still be served elsewhere.
func (t *trip) send(node string) error {
	t.refused = append(t.refused, node)
	to, err := t.peers.find(node)
	if to == nil {
		return cmp.Or(err, errLost)
	}
	ctx, cancel := context.WithCancel(t.r.Context())
	defer cancel()
	defer context.AfterFunc(to.ctx, cancel)()
	r, stream := t.r.WithContext(ctx), &watchedBody{ReadCloser: t.r.Body}
	if r.Body = stream; t.kept != nil {
		r.Body = io.NopCloser(bytes.NewReader(t.kept))
	} else if r.ContentLength == 0 { // as a client in this process says that it is unknown
		r.ContentLength = -1
	}
	var failure error
	proxy := httputil.ReverseProxy{
		Transport: t.peers.transport, BufferPool: &buffers, ErrorLog: slog.NewLogLogger(t.log.Handler(), slog.LevelDebug),
		Rewrite:        func(p *httputil.ProxyRequest) { t.rewrite(p, to) },
		ModifyResponse: func(resp *http.Response) error { return t.accept(resp, stream) },
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	defer stream.interrupt(t.w)
	proxy.ServeHTTP(t.w, r)
	switch {
	case failure == nil:
		return ErrRelayed
	case !errors.Is(failure, errUndelivered):
		// It may have taken effect, so the client gets what it would of a server that died.
		t.log.Debug("a relayed request broke off", "node", node, "error", failure)
		panic(http.ErrAbortHandler)
	case stream.touched.Load():
		return errSilent
	case failure != errUndelivered: //nolint:errorlint // one that wraps it has a cause
		t.log.Warn("cannot reach a node", "node", node, "error", failure)
	}
	return failure
}

// rewrite undoes what the proxy has cleaned, since the node is to see the request as it came.
func (t *trip) rewrite(p *httputil.ProxyRequest, to *destination) {
	kind := "http"
	if p.In.TLS != nil {
		kind = "https"
	}
	p.Out.URL.RawQuery, p.Out.Host = p.In.URL.RawQuery, cmp.Or(p.In.Host, p.In.URL.Host)
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := p.In.Header[name]; values != nil {
			p.Out.Header[name] = values
		}
	}
	t.peers.address(p.Out, to, kind)
}

func (t *trip) accept(resp *http.Response, stream *watchedBody) error {
	if t.peers.misdirected(resp) {
		return errUndelivered
	}
	clear(t.w.Header())                        // the node's door has set them too
	if t.kept == nil && !stream.ended.Load() { // or the answer would wait for the rest of the request
		_ = http.NewResponseController(t.w).EnableFullDuplex()
		t.w.Header().Set("Connection", "close")
	}
	return nil
}

// watchedBody stays open, for another try if nothing has been read of it.
type watchedBody struct {
	io.ReadCloser
	touched, ended atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.touched.Store(true)
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.ended.Store(true)
	}
	return n, err
}

func (*watchedBody) Close() error { return nil }

// interrupt ends a read that the node's answer has overtaken, since none may outlast the handler.
func (b *watchedBody) interrupt(w http.ResponseWriter) {
	if b.touched.Load() && !b.ended.Load() {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now())
		_ = b.ReadCloser.Close()
	}
}

type bufferPool struct{ pool sync.Pool }

var buffers = bufferPool{sync.Pool{New: func() any { return new([128 << 10]byte) }}}

func (b *bufferPool) Get() []byte  { return b.pool.Get().(*[128 << 10]byte)[:] }
func (b *bufferPool) Put(p []byte) { b.pool.Put((*[128 << 10]byte)(p)) }
