package e2b

import (
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

// The headers of the sandbox plane.
const (
	headerSandbox      = "E2b-Sandbox-Id"
	headerPort         = "E2b-Sandbox-Port"
	headerAccessToken  = "X-Access-Token"
	headerTrafficToken = "E2b-Traffic-Access-Token"
)

// A guest is the one sandbox that a request's token opens, as one of its users.
type guest struct {
	*door
	caller control.Caller
	id     string
	user   string            // empty for the sandbox's own
	body   *control.HeldBody // of an RPC
}

func (d *door) guestOf(w http.ResponseWriter, r *http.Request) (g guest, err error) {
	g = guest{door: d, id: ourID(r.Header.Get(headerSandbox))}
	if err := d.relay.ToSandbox(w, r, g.id); err != nil {
		return g, err
	}
	g.user, _, _ = r.BasicAuth()
	g.caller, err = d.m.AuthenticateToken(g.id, control.ForGuest, r.Header.Get(headerAccessToken))
	return g, err
}

// use calls f while it holds the running sandbox.
func (g guest) use(access control.Access, f func(*control.Use) error) error {
	use, err := g.m.Use(g.caller, g.id, access)
	if err != nil {
		return g.notRunning(err)
	}
	defer use.Done()
	use.Guest = use.Guest.As(g.user)
	return f(use)
}

// ask is use for one call of the guest.
func ask[T any](g guest, access control.Access, f func(*agent.Client) (T, error)) (result T, err error) {
	err = g.use(access, func(use *control.Use) error {
		result, err = f(use.Guest)
		return err
	})
	return result, err
}

// notRunning translates control's refusal to enter a sandbox.
func (g guest) notRunning(err error) error {
	if fault.Is(err, apiv1.ErrInvalidState) || fault.Is(err, apiv1.ErrNotFound) {
		return errNotRunning(g.id)
	}
	return err
}

// health says whether the sandbox would take a command, and does not wake it.
func (d *door) health(w http.ResponseWriter, r *http.Request) error {
	g, err := d.guestOf(w, r)
	if err != nil {
		return err
	}
	sb, err := d.m.GetSandbox(g.caller, g.id)
	if state := states[sb.Status]; err == nil && (state == "" || state == paused && !sb.AutoResume) {
		err = errNotRunning(g.id)
	}
	return confirm(w, g.notRunning(err))
}
