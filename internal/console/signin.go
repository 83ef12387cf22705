package console

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/api"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	signInPage = home + "sign-in"

	linkPass, linkLife       = "link", 2 * time.Minute
	sessionPass, sessionLife = "session", 12 * time.Hour
	// sessionCheck is how soon a terminal or a transfer ends after its session.
	sessionCheck = time.Second
)

// A session has its key's rights, and ends with it. It sends its Token with each
// change. No page holds that: browsers show a cookie to every port of a host, and
// the cookie must not be enough.
type session struct {
	control.Pass
	secret string
}

var errSignedOut = fault.New(apiv1.ErrUnauthorized, "the session has ended; sign in again")

// createLink gives the holder of a key the code of a sign-in link. The code
// goes in the link's fragment, which reaches no proxy's log.
func (d *door) createLink(w http.ResponseWriter, r *http.Request) {
	key := api.BearerKey(r)
	var code string
	c, err := d.Manager.Authenticate(key)
	if err == nil {
		code, _, err = d.Manager.IssuePass(c, key, linkPass, linkLife)
	}
	if err != nil {
		d.fail(w, r, nil, err)
		return
	}
	reply(w, data{"code": code, "expires_at": time.Now().Add(linkLife).UTC().Truncate(time.Second)})
}

// showSignIn asks before it follows a link that came from another site, which
// could otherwise swap the user's account for its own.
func (d *door) showSignIn(w http.ResponseWriter, r *http.Request) {
	d.render(w, r, nil, http.StatusOK, "sign-in", data{"Direct": r.Header.Get("Sec-Fetch-Site") == "none"})
}

func (d *door) signIn(w http.ResponseWriter, r *http.Request) {
	key := strings.TrimSpace(r.PostFormValue("key"))
	if code := r.PostFormValue("code"); code != "" {
		link, err := d.Manager.SpendPass(linkPass, code)
		if link == nil {
			d.fail(w, r, nil, cmp.Or(err, fault.Invalid("this link has been used or has expired; run 'amberbox console' for a new one")))
			return
		}
		key = link.Key
	}
	c, err := d.Manager.Authenticate(key)
	if fault.Is(err, apiv1.ErrUnauthorized) {
		err = fault.Invalid("this server has no such key; it may have been revoked")
	}
	if err != nil {
		d.fail(w, r, nil, err)
		return
	}
	cookie := d.cookie(r)
	if old, _ := d.sessionOf(r); old != nil {
		_, err = d.Manager.SpendPass(sessionPass, old.secret)
	}
	var pass control.Pass
	if err == nil {
		cookie.Value, pass, err = d.Manager.IssuePass(c, key, sessionPass, sessionLife)
	}
	if err != nil {
		d.fail(w, r, nil, err)
		return
	}
	http.SetCookie(w, cookie)
	d.Log.Info("console sign-in", "key", c.KeyID())
	reply(w, data{"next": home, "token": pass.Token})
}

func signOut(v *visit) error {
	if _, err := v.Manager.SpendPass(sessionPass, v.session.secret); err != nil {
		return err
	}
	cookie := v.cookie(v.r)
	cookie.MaxAge = -1
	http.SetCookie(v.w, cookie)
	return v.then(signInPage, nil)
}

// cookie returns the session's cookie, without its value. Browsers share
// cookies among ports, so the name tells two servers on one host apart.
func (d *door) cookie(r *http.Request) *http.Cookie {
	reached := url.URL{Host: r.Host}
	name := "amberbox" + reached.Port()
	public, _ := url.Parse(d.PublicURL) // the server has checked it
	c := &http.Cookie{Name: name, Path: home, MaxAge: int(sessionLife.Seconds()), HttpOnly: true, SameSite: http.SameSiteStrictMode}
	if r.TLS != nil || public.Scheme == "https" && strings.EqualFold(public.Hostname(), reached.Hostname()) {
		// No other host can set a cookie that has this prefix.
		c.Name, c.Path, c.Secure = "__Host-"+name, "/", true
	}
	return c
}

// sessionOf returns a request's session, or nil. Of two cookies, one was
// planted by another host of the site, so neither counts.
func (d *door) sessionOf(r *http.Request) (*session, error) {
	cookies := r.CookiesNamed(d.cookie(r).Name)
	if len(cookies) != 1 {
		return nil, nil
	}
	pass, err := d.Manager.FindPass(sessionPass, cookies[0].Value)
	if pass == nil {
		return nil, err
	}
	return &session{Pass: *pass, secret: cookies[0].Value}, nil
}

// outlive returns once ctx or a session has ended, wherever it was signed out.
func (d *door) outlive(ctx context.Context, s *session) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(sessionCheck):
		}
		if pass, err := d.Manager.FindPass(sessionPass, s.secret); pass == nil && err == nil {
			return
		}
	}
}
