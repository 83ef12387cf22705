// Package console is the web console. It renders what package control reports,
// sends changes through /v1, and decides nothing itself. No page wakes a
// sandbox or counts as its activity.
package console

import (
	"log/slog"
	"net/http"
	"strings"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/preview"
)

const home = "/console/"

// Config is what the console is made of.
type Config struct {
	Manager  *control.Manager
	V1       http.Handler
	Previews preview.Domain
	// PublicURL is that of a proxy before the server, if there is one.
	PublicURL string
	Log       *slog.Logger
}

type door struct {
	Config
	mux             *http.ServeMux
	links, sessions *passes
	history         history
}

// New serves /console/, and leaves all other paths to next.
func New(c Config, next http.Handler) http.Handler {
	d := &door{Config: c, mux: http.NewServeMux(), links: newPasses(linkLife), sessions: newPasses(sessionLife)}
	d.register()
	guarded := d.guard(d.mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case strings.HasPrefix(path, home):
			guarded.ServeHTTP(w, r)
		case path == "/console", path == "/" && wantsPage(r):
			http.Redirect(w, r, home, http.StatusFound)
		default:
			next.ServeHTTP(w, r)
		}
	})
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
