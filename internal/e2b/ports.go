package e2b

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/preview"
)

// envdPort is the port by which the SDKs mean the sandbox plane.
const envdPort = "49983"

var errNoSuchHost = fault.NotFound("no sandbox has this host name; get it from getHost again")

// namesPort reports whether a request's headers send it to a server in a sandbox.
func namesPort(r *http.Request) bool {
	port := r.Header.Get(headerPort)
	return port != "" && port != envdPort
}

// visitByHost serves the hosts of getHost, whose label is PORT-ID.TOKEN.
func (d *door) visitByHost(w http.ResponseWriter, r *http.Request, label string) error {
	name, token, _ := strings.Cut(label, ".")
	port, id, _ := strings.Cut(name, "-")
	if err := d.relay.ToSandbox(w, r, ourID(id)); err != nil {
		return err
	}
	purpose := control.ForPorts
	if private := r.Header.Get(headerTrafficToken); private != "" {
		purpose, token = control.ForPrivatePorts, private
	}
	caller, err := d.m.AuthenticateToken(ourID(id), purpose, token)
	switch wrong := fault.Is(err, apiv1.ErrUnauthorized); {
	case wrong && purpose == control.ForPorts:
		return errNoSuchHost
	case wrong:
		return fault.New(apiv1.ErrForbidden, "the header %s is wrong; give the sandbox's trafficAccessToken", headerTrafficToken)
	case err != nil:
		return err
	}
	return guest{door: d, caller: caller, id: ourID(id)}.visit(w, r, purpose, port, d.ports.Domain.URL(r, label))
}

// visitByHeaders serves clients that reach a port as they reach the sandbox plane.
func (d *door) visitByHeaders(w http.ResponseWriter, r *http.Request) error {
	g, err := d.guestOf(w, r)
	if err != nil {
		return err
	}
	r.Header.Del(headerAccessToken)
	return g.visit(w, r, control.ForGuest, r.Header.Get(headerPort), "")
}

func (g guest) visit(w http.ResponseWriter, r *http.Request, purpose control.Purpose, port, url string) error {
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return fault.Invalid("%.20q is not a port; give a number up to 65535", port)
	}
	line, ingress, err := g.m.OpenPorts(r.Context(), g.caller, g.id, purpose)
	if err != nil {
		return g.notRunning(err)
	}
	defer line.Close()
	r.Header.Del(headerTrafficToken)
	err = g.ports.Forward(w, r, line, preview.Target{
		Port: int(number), URL: url, Host: ingress.HostFor(int(number)), TLS: slices.Contains(ingress.TLSPorts, int(number)),
	})
	if errors.Is(err, agent.ErrClosedPort) {
		return answer(w, http.StatusBadGateway, map[string]any{
			"code": http.StatusBadGateway, "message": "The sandbox is running but port is not open", "sandboxId": theirID(g.id), "port": number,
		})
	}
	return g.notRunning(err)
}
