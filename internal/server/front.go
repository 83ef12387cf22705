package server

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/api"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/preview"
	"github.com/amberbox/amberbox/internal/store"
)

// front answers /healthz, and tells all callers what the server is doing
// until it is ready.
type front struct {
	handler atomic.Pointer[http.Handler]
	doing   atomic.Value
	// healthy may be replaced until there is a handler.
	healthy func() bool
	// previews are the hosts whose every path is a sandbox's.
	previews preview.Domain
}

func newFront(previews preview.Domain) *front {
	f := &front{previews: previews, healthy: func() bool { return true }}
	f.doing.Store("opening its data")
	return f
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, isPreview := f.previews.Label(r.Host)
	switch handler := f.handler.Load(); {
	case handler == nil:
		api.WriteError(w, fault.New(apiv1.ErrNoCapacity, "the server is starting: %s", f.doing.Load()))
	case r.URL.Path == "/healthz" && !isPreview && !f.healthy():
		api.WriteError(w, store.ErrUnreachable)
	case r.URL.Path == "/healthz" && !isPreview:
		w.Header().Set("Content-Type", apiv1.MediaJSON)
		_, _ = io.WriteString(w, `{"status":"ok"}`+"\n")
	default:
		(*handler).ServeHTTP(w, r)
	}
}

// progress is a writer whose every line says what the server is doing.
type progress func(doing string)

func (p progress) Write(text []byte) (int, error) {
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" {
			p(line)
		}
	}
	return len(text), nil
}
