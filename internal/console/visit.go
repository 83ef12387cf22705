package console

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"net/http"
	"net/url"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/api"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

// pageSize is how many rows a list shows at a time.
const pageSize = 50

// data is what a template or a script is given.
type data map[string]any

// A visit is one request of a session.
type visit struct {
	*door
	w       http.ResponseWriter
	r       *http.Request
	ctx     context.Context // ends with the session too
	id      string          // the {id} of the path
	session *session
	caller  control.Caller
	// api makes changes, so that /v1 validates and logs them.
	api *client.Client
}

func (d *door) signedIn(serve func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		v := &visit{door: d, w: w, r: r, ctx: ctx, id: r.PathValue("id")}
		if err := v.admit(); err != nil {
			d.fail(w, r, nil, err)
			return
		}
		go func() {
			defer cancel()
			d.outlive(ctx, v.session)
		}()
		if err := serve(v); err != nil {
			d.fail(w, r, v, err)
		}
	})
}

func (v *visit) admit() (err error) {
	if v.session, err = v.sessionOf(v.r); v.session == nil {
		return cmp.Or(err, errSignedOut)
	}
	if err := checkToken(v.r, v.session); err != nil {
		return err
	}
	if v.caller, err = v.Manager.Authenticate(v.session.Key); fault.Is(err, apiv1.ErrUnauthorized) {
		return errSignedOut
	} else if err != nil {
		return err
	}
	v.api, err = client.New(client.Config{APIKey: v.session.Key}, client.InProcess(v.V1), client.WithRetryFor(0))
	return err
}

func (v *visit) query(name string) string { return v.r.URL.Query().Get(name) }

func (v *visit) form(name string) string { return strings.TrimSpace(v.r.PostFormValue(name)) }

// page returns the part of a list that the request asks for.
func (v *visit) page(size int) apiv1.Page {
	return apiv1.Page{Limit: size, StartingAfter: v.query("after")}
}

// show answers with a page, unless gathering its data failed.
func (v *visit) show(page string, with data, err error) error {
	if err == nil {
		v.render(v.w, v.r, v, http.StatusOK, page, with)
	}
	return err
}

// then sends the browser on after a change, unless that failed. With no next page, it reloads its own.
func (v *visit) then(next string, err error) error {
	if err == nil {
		reply(v.w, data{"next": next})
	}
	return err
}

// forward hands the request to one of the sandbox's routes in /v1, which answers it.
func (v *visit) forward(route string) error {
	r := v.r.Clone(v.ctx)
	r.URL = &url.URL{Path: "/v1/sandboxes/" + v.id + route, RawPath: "/v1/sandboxes/" + url.PathEscape(v.id) + route, RawQuery: r.URL.RawQuery}
	r.Header.Set("Authorization", "Bearer "+v.session.Key)
	v.V1.ServeHTTP(v.w, r)
	return nil
}

func reply(w http.ResponseWriter, with data) {
	w.Header().Set("Content-Type", apiv1.MediaJSON)
	_ = json.MarshalWrite(w, with) // the browser has gone
}

// render writes a page. v is nil if nobody is signed in.
func (d *door) render(w http.ResponseWriter, r *http.Request, v *visit, status int, page string, with data) {
	with["Page"], with["Query"] = page, r.URL.Query()
	if v != nil {
		with["Key"], with["Account"] = v.caller.Key(), v.caller.AccountName()
	}
	var html bytes.Buffer
	if err := pages()[page].Execute(&html, with); err != nil {
		api.WriteError(w, fault.Report(d.Log, err))
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the browser has gone
}

// fail shows a person an error page, and gives a script the API's JSON.
func (d *door) fail(w http.ResponseWriter, r *http.Request, v *visit, err error) {
	switch public := fault.Report(d.Log, err); {
	case !wantsPage(r):
		api.WriteError(w, public)
	case public.Status == http.StatusUnauthorized:
		http.Redirect(w, r, signInPage, http.StatusSeeOther)
	default:
		d.render(w, r, v, public.Status, "error", data{"Error": public, "Title": http.StatusText(public.Status)})
	}
}

// problem is the text of an error that spoils only one part of a page.
func (d *door) problem(err error) string {
	if err == nil {
		return ""
	}
	return fault.Report(d.Log, err).Message
}
