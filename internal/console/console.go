// Package console is the web console. It renders what package control reports,
// sends changes through /v1, and decides nothing itself. No page wakes a
// sandbox or counts as its activity.
package console

import (
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/cluster"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/preview"
)

const home = "/console/"

// Config is what the console is made of.
type Config struct {
	Manager  *control.Manager
	Relay    *cluster.Relay
	V1       http.Handler
	Previews preview.Domain
	// PublicURL is that of a proxy before the server, if there is one.
	PublicURL string
	Log       *slog.Logger
}

type door struct {
	Config
	mux     *http.ServeMux
	history history
}

// New serves /console/, and leaves all other paths to next.
func New(c Config, next http.Handler) http.Handler {
	d := &door{Config: c, mux: http.NewServeMux()}
	d.register()
	guarded := d.guard(d.mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case strings.HasPrefix(path, home):
			if err := d.route(w, r); err == nil {
				guarded.ServeHTTP(w, r)
			} else if !errors.Is(err, cluster.ErrRelayed) {
				d.guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { d.fail(w, r, nil, err) })).ServeHTTP(w, r)
			}
		case path == "/console", path == "/" && wantsPage(r):
			http.Redirect(w, r, home, http.StatusFound)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// route takes a request to the node that it needs, if any; see cluster.Relay.
func (d *door) route(w http.ResponseWriter, r *http.Request) error {
	kind, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, home), "/")
	switch id, _, _ := strings.Cut(rest, "/"); {
	case d.Relay == nil || id == "":
	case kind == "sandboxes":
		return d.Relay.ToSandbox(w, r, id)
	case kind == "snapshots" && r.Method == http.MethodGet: // for its diff
		if s, _ := d.sessionOf(r); s != nil {
			return d.Relay.ToNode(w, r, s.Key, 0, func([]byte) apiv1.CreateSandbox {
				return apiv1.CreateSandbox{SnapshotID: id, Overrides: apiv1.Overrides{Processes: new(false)}}
			})
		}
	}
	return nil
}

func (d *door) register() {
	d.mux.HandleFunc("GET /console/static/{file...}", serveStatic)
	d.mux.HandleFunc("POST /console/links", d.createLink)
	d.mux.HandleFunc("GET /console/sign-in", d.showSignIn)
	d.mux.HandleFunc("POST /console/sign-in", d.signIn)
	for route, serve := range map[string]func(*visit) error{
		"POST sign-out": signOut,

		"GET {$}":                     showSandboxes,
		"GET sandboxes/{id}":          showOverview,
		"GET sandboxes/{id}/status":   showStatus,
		"POST sandboxes/{id}/suspend": suspendSandbox,
		"POST sandboxes/{id}/resume":  resumeSandbox,
		"POST sandboxes/{id}/fork":    forkSandbox,
		"POST sandboxes/{id}/delete":  deleteSandbox,

		"GET sandboxes/{id}/terminal": showTerminal,
		"GET sandboxes/{id}/socket":   openTerminal,
		"GET sandboxes/{id}/files":    showFiles,
		"PUT sandboxes/{id}/files":    uploadFile,
		"GET sandboxes/{id}/download": downloadFile,
		"GET sandboxes/{id}/network":  showNetwork,
		"POST sandboxes/{id}/allow":   allowRefused,
		"POST sandboxes/{id}/forbid":  removeRule,

		"GET sandboxes/{id}/snapshots":  showHistory,
		"POST sandboxes/{id}/snapshots": createSnapshot,
		"GET snapshots":                 showSnapshots,
		"GET snapshots/{id}":            showSnapshot,
		"POST snapshots/{id}/delete":    deleteSnapshot,

		"GET new":       showLaunch,
		"POST new":      launch,
		"POST forecast": showForecast,

		"GET keys":              showKeys,
		"POST keys":             createKey,
		"POST keys/{id}/delete": deleteKey,
		"GET usage":             showUsage,

		"GET {unknown...}": func(*visit) error { return fault.NotFound("the console has no such page") },
	} {
		d.mux.Handle(strings.Replace(route, " ", " "+home, 1), d.signedIn(serve))
	}
}
