package test

import (
	"context"
	"encoding/json/v2"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/api"
	"github.com/amberbox/amberbox/internal/fault"
)

// An sdkProxy stands between an SDK and the shared server. It notes which
// operations succeed, and has mishaps when the SDK's tests ask for them:
//
//	POST /mishap/cut                      breaks every call that is in flight
//	POST /mishap/lose-reply/{operation}   breaks the next such call once the server has answered
//	POST /mishap/rate-limit/{operation}   refuses the next such call
type sdkProxy struct {
	*httptest.Server
	target *url.URL

	mu      sync.Mutex
	unused  map[string]bool   // operations, by id
	mishaps map[string]string // by operation
	uncut   context.Context
	cut     context.CancelFunc
}

func openAPIDocument(t *testing.T) []byte {
	t.Helper()
	resp, err := http.Get(shared(t).URL() + "/v1/openapi.json")
	require.NoError(t, err)
	defer resp.Body.Close()
	return must(io.ReadAll(resp.Body))
}

func newSDKProxy(t *testing.T) *sdkProxy {
	t.Helper()
	var document struct {
		Paths map[string]map[string]struct {
			ID string `json:"operationId"`
		} `json:"paths"`
	}
	require.NoError(t, json.Unmarshal(openAPIDocument(t), &document))

	p := &sdkProxy{target: must(url.Parse(shared(t).URL())), unused: map[string]bool{}, mishaps: map[string]string{}}
	p.uncut, p.cut = context.WithCancel(t.Context())
	mux := http.NewServeMux()
	for path, operations := range document.Paths {
		for method, operation := range operations {
			p.unused[operation.ID] = true
			mux.HandleFunc(strings.ToUpper(method)+" "+path, func(w http.ResponseWriter, r *http.Request) { p.relay(w, r, operation.ID) })
		}
	}
	mux.HandleFunc("POST /mishap/{kind}/{operation}", func(_ http.ResponseWriter, r *http.Request) {
		p.locked(func() { p.mishaps[r.PathValue("operation")] = r.PathValue("kind") })
	})
	mux.HandleFunc("POST /mishap/cut", func(http.ResponseWriter, *http.Request) {
		p.locked(func() {
			p.cut()
			p.uncut, p.cut = context.WithCancel(t.Context())
		})
	})
	p.Server = httptest.NewServer(mux)
	t.Cleanup(p.Close)
	return p
}

func (p *sdkProxy) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *sdkProxy) relay(w http.ResponseWriter, r *http.Request, operation string) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	p.mu.Lock()
	mishap := p.mishaps[operation]
	delete(p.mishaps, operation)
	defer context.AfterFunc(p.uncut, cancel)()
	p.mu.Unlock()

	if mishap == "rate-limit" {
		api.WriteError(w, fault.New(apiv1.ErrRateLimited, "slow down"))
		return
	}
	// Else the proxy's own server closes a request's body when a streamed reply begins.
	_ = http.NewResponseController(w).EnableFullDuplex()
	(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(p.target) },
		ModifyResponse: func(reply *http.Response) error {
			if mishap == "lose-reply" {
				return io.ErrUnexpectedEOF
			}
			if reply.StatusCode < http.StatusMultipleChoices {
				p.locked(func() { delete(p.unused, operation) })
			}
			return nil
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:     log.New(io.Discard, "", 0),
	}).ServeHTTP(w, r.WithContext(ctx))
}

// unusedOperations returns the operations that have never succeeded, and those whose mishap never came.
func (p *sdkProxy) unusedOperations() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(p.unused)), maps.Keys(p.mishaps))
}
