package console

import (
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/api"
	"github.com/amberbox/amberbox/internal/fault"
)

const signInPage = home + "sign-in"

var errSignedOut = fault.New(apiv1.ErrUnauthorized, "the session has ended; sign in again")

// createLink gives the holder of a key the code of a sign-in link. The code
// goes in the link's fragment, which reaches no proxy's log.
func (d *door) createLink(w http.ResponseWriter, r *http.Request) {
	key := api.BearerKey(r)
	if _, err := d.Manager.Authenticate(key); err != nil {
		d.fail(w, r, nil, err)
		return
	}
	code, _ := d.links.issue(key)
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
		link := d.links.spend(code)
		if link == nil {
			d.fail(w, r, nil, fault.Invalid("this link has been used or has expired; run 'amberbox console' for a new one"))
			return
		}
		key = link.key
	}
	c, err := d.Manager.Authenticate(key)
	if fault.Is(err, apiv1.ErrUnauthorized) {
		err = fault.Invalid("this server has no such key; it may have been revoked")
	}
	if err != nil {
		d.fail(w, r, nil, err)
		return
	}
	if old := d.sessionOf(r); old != nil {
		old.end()
	}
	cookie := d.cookie(r)
	secret, csrf := d.sessions.issue(key)
	cookie.Value = secret
	http.SetCookie(w, cookie)
	d.Log.Info("console sign-in", "key", c.KeyID())
	reply(w, data{"next": home, "token": csrf})
}

func signOut(v *visit) error {
	v.session.end()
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
func (d *door) sessionOf(r *http.Request) *pass {
	if cookies := r.CookiesNamed(d.cookie(r).Name); len(cookies) == 1 {
		return d.sessions.find(cookies[0].Value)
	}
	return nil
}
