package server

import (
	"cmp"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/api"
	"github.com/amberbox/amberbox/internal/cluster"
	"github.com/amberbox/amberbox/internal/console"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/e2b"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/mcp"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/preview"
)

// doors returns the handler of every front door. Each leaves what is not its own to the one before it here.
func (p *parts) doors(m *control.Manager, relay *cluster.Relay, metrics *api.Metrics) http.Handler {
	domain := p.front.previews
	v1 := api.New(m, relay, p.log, metrics, domain)
	h := mcpDoor(m, p.log, v1)
	h = console.New(console.Config{Manager: m, Relay: relay, V1: v1, Previews: domain, PublicURL: p.PublicURL, Log: p.log}, h)
	h = (&preview.Proxy{Domain: domain, Open: m.OpenPreview, Relay: relay, Log: p.log}).Before(h)
	return e2b.New(m, relay, p.log, domain, h)
}

// mcpDoor adds /v1/mcp to v1, which its tools call with the request's key.
func mcpDoor(m *control.Manager, log *slog.Logger, v1 http.Handler) http.Handler {
	serve := mcp.NewHandler()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/mcp" {
			v1.ServeHTTP(w, r)
		} else if scope, err := mcpScope(m, v1, r); err != nil {
			api.WriteError(w, fault.Report(log, err))
		} else {
			serve(w, r, scope)
		}
	})
}

func mcpScope(m *control.Manager, v1 http.Handler, r *http.Request) (*mcp.Scope, error) {
	if new(http.CrossOriginProtection).Check(r) != nil { // as MCP's transport requires
		return nil, fault.New(apiv1.ErrForbidden, "a page of another origin cannot use MCP; call from a program, with no Origin header")
	}
	key := api.BearerKey(r)
	caller, err := m.Authenticate(key)
	if err != nil {
		return nil, err
	}
	scope := &mcp.Scope{Widens: policy.Widens}
	if scope.Template, err = mcpTemplate(r.URL.RawQuery); err != nil {
		return nil, err
	}
	if scope.Group, err = m.GetGroup(caller, scope.Template.GroupID); err != nil {
		return nil, err
	}
	scope.API, err = client.New(client.Config{APIKey: key}, client.InProcess(http.HandlerFunc(func(w http.ResponseWriter, call *http.Request) {
		call.Host, call.TLS = r.Host, r.TLS // A port's URL is made from these.
		v1.ServeHTTP(w, call)
	})))
	return scope, err
}

// mcpTemplate reads the operator's settings from the URL. It refuses whatever
// it does not understand, since a misspelt policy must not mean an open network.
func mcpTemplate(rawQuery string) (req apiv1.CreateSandbox, err error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return req, fault.Invalid("the URL's query is malformed; write it like ?allow=api.example.com&allow=example.com")
	}
	var network apiv1.NetworkPolicy
	single := map[string]*string{"network": &network.Type, "group": &req.GroupID, "image": &req.Image, "from": &req.SnapshotID, "size": &req.Size}
	for name, values := range query {
		switch {
		case slices.Contains(values, ""):
			return req, fault.Invalid("the parameter %.100q has no value", name)
		case name == "allow":
			for host := range strings.SplitSeq(strings.Join(values, ","), ",") {
				network.Rules = append(network.Rules, apiv1.Rule{Host: host})
			}
		case name == "secret":
			req.Secrets = values
		case single[name] == nil:
			return req, fault.Invalid("unknown parameter %.100q; there are allow, network, group, image, from, size and secret", name)
		case len(values) > 1:
			return req, fault.Invalid("give %s once", name)
		default:
			*single[name] = values[0]
		}
	}
	if req.Image != "" && req.SnapshotID != "" {
		return req, fault.Invalid("give image or from, not both")
	}
	if network.Type != "" || network.Rules != nil {
		network.Type = cmp.Or(network.Type, apiv1.AllowList)
		network, err = policy.Normalize(network)
		req.NetworkPolicy = &network
	}
	return req, err
}
