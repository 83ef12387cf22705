package e2b

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"hash"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

// signatureShape is a SHA-256 in base64.
var signatureShape = regexp.MustCompile(`^v1_[A-Za-z0-9+/]{43}$`)

// guestOfFile is guestOf for a transfer, whose URL may be signed instead.
// Such a URL names no sandbox, so its signature is tried with each one's tokens.
func (d *door) guestOfFile(w http.ResponseWriter, r *http.Request, operation string) (g guest, err error) {
	query := r.URL.Query()
	signature, expiry, user := query.Get("signature"), query.Get("signature_expiration"), query.Get("username")
	if signature == "" {
		g, err = d.guestOf(w, r)
		g.user = cmp.Or(user, g.user)
		return g, err
	}
	if !signatureShape.MatchString(signature) {
		return g, fault.New(apiv1.ErrUnauthorized, "the signature is malformed; use the URL as the SDK gave it")
	}
	if expiry != "" {
		at, err := strconv.ParseInt(expiry, 10, 64)
		if err != nil || at < time.Now().Unix() {
			return g, fault.New(apiv1.ErrUnauthorized, "signature is already expired")
		}
		expiry = ":" + strconv.FormatInt(at, 10)
	}
	// Hashing the path once keeps a long one from costing more with each sandbox.
	signed := sha256.New()
	signed.Write([]byte(query.Get("path") + ":" + operation + ":" + user + ":"))
	id, token, err := d.tokens.Find(r.Context(), func(token string) bool {
		sum, err := signed.(hash.Cloner).Clone()
		if err != nil {
			return false
		}
		sum.Write([]byte(token + expiry))
		return subtle.ConstantTimeCompare([]byte(signature), []byte("v1_"+base64.RawStdEncoding.EncodeToString(sum.Sum(nil)))) == 1
	})
	if err != nil {
		return g, err
	} else if token == "" {
		return g, fault.New(apiv1.ErrUnauthorized, "the signature is invalid, or its sandbox has ended")
	}
	if err := d.relay.ToSandbox(w, r, id); err != nil {
		return g, err
	}
	g = guest{door: d, id: id, user: user}
	g.caller, err = d.m.AuthenticateToken(id, control.ForGuest, token)
	return g, err
}
