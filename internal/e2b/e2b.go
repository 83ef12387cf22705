// Package e2b is the front door for E2B's SDKs. It translates their control
// plane into calls of package control and their sandbox plane into calls of the
// guest, and decides nothing itself.
package e2b

//go:generate go run -tags tools ./generate

import (
	"encoding/json/v2"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/felixge/httpsnoop"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/cluster"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/preview"
)

const (
	// envdVersion tells the SDKs which features of the sandbox plane they may use.
	envdVersion = "0.6.4"
	// maxBodyBytes bounds a request of the control plane.
	maxBodyBytes = 2 << 20

	sandboxPrefix = "sbx_"
	headerAPIKey  = "X-API-Key"
)

type door struct {
	mux   *http.ServeMux
	m     *control.Manager
	relay *cluster.Relay
	log   *slog.Logger
	ports *preview.Proxy
	// tokens finds whose a signed URL is.
	tokens *control.TokenFinder
	// watchers holds each *watcher by its watcherKey.
	watchers sync.Map
}

// New returns a handler that serves E2B's routes and hosts, and leaves the rest to next.
func New(m *control.Manager, relay *cluster.Relay, log *slog.Logger, previews preview.Domain, next http.Handler) http.Handler {
	d := &door{mux: http.NewServeMux(), m: m, relay: relay, log: log, ports: &preview.Proxy{Domain: previews, Log: log}, tokens: m.NewTokenFinder()}
	d.registerSandboxes()
	d.registerSnapshots()
	d.registerUnsupported()
	d.registerProcesses()
	d.registerFilesystem()
	d.route("GET /health", d.health)
	d.route("GET /files", d.download)
	d.route("POST /files", d.upload)
	d.mux.Handle("/", next)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		label, isPreview := previews.Label(r.Host)
		var err error
		switch {
		case isPreview && strings.Contains(label, "."):
			err = d.visitByHost(w, r, label)
		case isPreview:
			next.ServeHTTP(w, r)
		case namesPort(r):
			err = d.visitByHeaders(w, r)
		default:
			d.mux.ServeHTTP(w, r)
		}
		if err != nil {
			d.refuse(w, err)
		}
	})
}

// route serves and logs a pattern. Serve may return an error only if it has written nothing.
func (d *door) route(pattern string, serve func(http.ResponseWriter, *http.Request) error) {
	d.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		result := httpsnoop.CaptureMetricsFn(w, func(w http.ResponseWriter) {
			if err := serve(w, r); err != nil {
				d.refuse(w, err)
			}
		})
		level := slog.LevelInfo
		if r.Method == http.MethodGet && result.Code < http.StatusInternalServerError {
			level = slog.LevelDebug
		}
		d.log.Log(r.Context(), level, "request", "route", pattern, "id", r.PathValue("id"),
			"status", result.Code, "duration", result.Duration.Round(time.Microsecond).String())
	})
}

// A call is an authenticated request of the control plane.
type call struct {
	*http.Request
	w      http.ResponseWriter
	m      *control.Manager
	caller control.Caller
	// id is that of the sandbox in the path.
	id string
}

// handle is route for the control plane, where a sandbox that has ended does not exist.
func (d *door) handle(pattern string, serve func(call) error) {
	d.route(pattern, func(w http.ResponseWriter, r *http.Request) (err error) {
		c := call{Request: r, w: w, m: d.m, id: ourID(r.PathValue("id"))}
		if err := d.relayCall(c); err != nil {
			return err
		}
		if c.caller, err = d.m.Authenticate(r.Header.Get(headerAPIKey)); fault.Is(err, apiv1.ErrUnauthorized) {
			return fault.New(apiv1.ErrUnauthorized, "the API key is missing or unknown; 'amberbox env --e2b' prints the variables to set")
		} else if err != nil {
			return err
		}
		if err = serve(c); fault.Is(err, apiv1.ErrInvalidState) {
			if sb, findErr := d.m.GetSandbox(c.caller, c.id); findErr == nil && states[sb.Status] == "" {
				return errEnded(c.id)
			}
		}
		return err
	})
}

// relayCall takes a call to the node that it needs, if any; see cluster.Relay.
func (d *door) relayCall(c call) error {
	switch {
	case c.PathValue("id") != "" && c.Pattern != "GET /sandboxes/{id}":
		return d.relay.ToSandbox(c.w, c.Request, c.id)
	case c.Method == http.MethodPost && strings.HasSuffix(c.URL.Path, "/sandboxes"):
		return d.relay.ToNode(c.w, c.Request, c.Header.Get(headerAPIKey), maxBodyBytes, func(body []byte) apiv1.CreateSandbox {
			var req createRequest
			_ = json.Unmarshal(body, &req) // the node says what is wrong with it
			return apiv1.CreateSandbox{SnapshotID: untagged(req.TemplateID), Image: untagged(req.TemplateID)}
		})
	}
	return nil
}

// read decodes the body, which may be empty. An unknown field may be a
// restriction, so it is an error. The errors quote no value.
func (c call) read(v any) error {
	held := c.m.Hold(c.Context(), c.caller, c.Body)
	defer held.Release()
	body, err := io.ReadAll(http.MaxBytesReader(c.w, held, maxBodyBytes))
	if fault.Is(err, apiv1.ErrRateLimited) {
		return err
	} else if err != nil {
		return fault.Invalid("the request's body was cut short, or is over %d MiB", maxBodyBytes>>20)
	} else if len(body) == 0 {
		return nil
	}
	err = json.Unmarshal(body, v, json.RejectUnknownMembers(true))
	switch semantic, ok := errors.AsType[*json.SemanticError](err); {
	case errors.Is(err, json.ErrUnknownName):
		return fault.Invalid("Amberbox does not support the field %.200s; leave it out", semantic.JSONPointer)
	case ok:
		return fault.Invalid("the field %.200s has the wrong type", semantic.JSONPointer)
	case err != nil:
		return fault.Invalid("the request's body is not valid JSON in UTF-8, or gives a field twice")
	}
	return nil
}

// confirm answers with no content, unless there is an error to return instead.
func confirm(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// answer always returns nil: a failure means that the client has gone.
func answer(w http.ResponseWriter, status int, v any) error {
	w.Header().Set("Content-Type", apiv1.MediaJSON)
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, v, json.Deterministic(true))
	return nil
}

// theirID drops an id's prefix, since E2B's ids are part of host names.
func theirID(id string) string { return strings.TrimPrefix(id, sandboxPrefix) }

func ourID(id string) string { return sandboxPrefix + theirID(id) }
