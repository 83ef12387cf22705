// Package api is the /v1 front door. It translates HTTP into calls of package
// control, and decides nothing itself.
package api

import (
	"context"
	"encoding/json/v2"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/cluster"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/preview"
)

// maxBodyBytes bounds a JSON request, unless its operation says otherwise.
const maxBodyBytes = 2 << 20

// door holds the routes.
type door struct {
	huma  huma.API
	mux   *http.ServeMux
	m     *control.Manager
	nodes *cluster.Relay
	log   *slog.Logger

	previews preview.Domain
}

// New returns the handler of /v1, its OpenAPI document and /metrics.
func New(m *control.Manager, relay *cluster.Relay, log *slog.Logger, metrics *Metrics, previews preview.Domain) http.Handler {
	d := &door{mux: http.NewServeMux(), m: m, nodes: relay, log: log, previews: previews}
	d.huma = humago.New(d.mux, config())
	d.huma.UseMiddleware(d.authenticate)
	d.registerSandboxes()
	d.registerExec()
	d.registerTerminal()
	d.registerFiles()
	d.registerWatch()
	d.registerPorts()
	d.registerSnapshots()
	d.registerTransfers()
	d.registerImages()
	d.registerGroups()
	d.registerAccounts()
	d.registerNodes()
	d.mux.Handle("GET /metrics", d.monitored(metrics.handler()))
	d.mux.Handle("GET /openapi.json", http.RedirectHandler("/v1/openapi.json", http.StatusFound))
	d.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		WriteError(w, fault.NotFound("there is no %s %.200s; the routes are in /v1/openapi.json", r.Method, r.URL.Path))
	})
	return d.observed(metrics, d.mux)
}

func config() huma.Config {
	c := huma.DefaultConfig("Amberbox", "1")
	c.Info.Description = "Sandboxes for untrusted code that snapshot, suspend and restore, with their restrictions."
	c.OpenAPIPath, c.DocsPath, c.SchemasPath, c.CreateHooks = "/v1/openapi", "", "", nil
	c.RejectUnknownQueryParameters = true
	c.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"key": {Type: "http", Scheme: "bearer"}}
	c.Security = []map[string][]string{{"key": {}}}
	// Duplicate names and names in another case are errors, so that no reader
	// of a request can take it for another.
	c.Formats = map[string]huma.Format{apiv1.MediaJSON: {
		Marshal:   func(w io.Writer, v any) error { return json.MarshalWrite(w, v, replyOptions) },
		Unmarshal: unmarshal,
	}}
	describeCustomTypes(c.OpenAPI)
	return c
}

type callerKey struct{}

// callerOf returns the caller of an authenticated request.
func callerOf(ctx context.Context) control.Caller { return ctx.Value(callerKey{}).(control.Caller) }

// BearerKey returns the key in a request's Authorization header, or nothing.
func BearerKey(r *http.Request) string {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(key)
}

// authenticate runs before every operation, and before its body is read.
func (d *door) authenticate(ctx huma.Context, next func(huma.Context)) {
	r, w := humago.Unwrap(ctx)
	var c control.Caller
	err := d.route(w, r, ctx.Operation())
	if errors.Is(err, cluster.ErrRelayed) {
		return
	} else if err == nil {
		c, err = d.m.Authenticate(BearerKey(r))
	}
	if err != nil {
		WriteError(w, d.public(err))
		return
	}
	next(huma.WithValue(ctx, callerKey{}, c))
}

// monitored lets only the operator's keys through.
func (d *door) monitored(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, err := d.m.Authenticate(BearerKey(r))
		if err == nil {
			err = c.MayMonitor()
		}
		if err != nil {
			WriteError(w, d.public(err))
			return
		}
		next.ServeHTTP(w, r)
	})
}
