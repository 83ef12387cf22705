package control

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/store"
)

const (
	maxHeaders     = 100 // for each sandbox
	maxHeaderBytes = 16 << 10
	maxPortHost    = 255
)

// Header is a secret of one sandbox rather than of its group. Like a secret,
// it passes to a fork and not to a restore.
type Header struct {
	Host  string `json:"host"`
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Ingress says how requests that come with a token reach a sandbox's ports.
type Ingress store.Ingress

// HostFor returns the Host that a port's server is to see, or nothing for the usual one.
func (in Ingress) HostFor(port int) string {
	return strings.ReplaceAll(in.Host, "${PORT}", strconv.Itoa(port))
}

func (in Ingress) check() error {
	if len(in.Host) > maxPortHost || !httpguts.ValidHostHeader(in.HostFor(1)) {
		return fault.Invalid("%.100q is not a host for requests to ports; write it like example.com:${PORT}", in.Host)
	}
	if len(in.TLSPorts) > MaxPorts || slices.ContainsFunc(in.TLSPorts, func(port int) bool { return port < 1 || port > math.MaxUint16 }) {
		return fault.Invalid("give at most %d HTTPS ports, each from 1 to 65535", MaxPorts)
	}
	return nil
}

// OpenPorts is OpenLine for a caller whose token had that purpose.
func (m *Manager) OpenPorts(ctx context.Context, c Caller, id string, p Purpose) (*Line, Ingress, error) {
	sb, err := findSandbox(m.db, c, id)
	if err := cmp.Or(c.mayWrite(), err); err != nil {
		return nil, Ingress{}, err
	}
	if sb.Ingress.V.Private && p == ForPorts {
		return nil, Ingress{}, fault.New(apiv1.ErrForbidden, "the sandbox's ports are private; send its traffic access token")
	}
	line, err := m.openLine(ctx, &Line{SandboxID: id, caller: c})
	return line, Ingress(sb.Ingress.V), err
}

// Extras are what a create may give beyond the fields of /v1.
type Extras struct {
	Headers []Header
	// DenyCIDRs are shut on top of the policy that the sandbox gets otherwise.
	DenyCIDRs []string
	// Each of these replaces its part of the inherited Ingress, unless it is nil.
	PrivatePorts *bool
	PortHost     *string
	TLSPorts     *[]int
	// ShareToken saves a call of that method.
	ShareToken bool
}

// addExtras lays x over a new sandbox whose settings are resolved.
func (m *Manager) addExtras(c Caller, sb *store.Sandbox, x Extras) (err error) {
	set(&sb.Ingress.V.Private, x.PrivatePorts)
	set(&sb.Ingress.V.Host, x.PortHost)
	set(&sb.Ingress.V.TLSPorts, x.TLSPorts)
	if x.ShareToken {
		sb.TokenKeys = c.key.ID
	}
	if len(x.Headers) > 0 {
		sb.Headers, err = m.sealHeaders(x.Headers)
	}
	return cmp.Or(err, Ingress(sb.Ingress.V).check(), deny(&sb.Settings.V, x.DenyCIDRs))
}

// SetEgress replaces a sandbox's network policy and its headers together.
func (m *Manager) SetEgress(c Caller, id string, p apiv1.NetworkPolicy, headers []Header) error {
	_, err := m.edit(c, id, func(tx *store.Tx, sb *store.Sandbox, plan apiv1.Plan) error {
		before, req := sb.Settings.V.NetworkPolicy, apiv1.Restrictions{NetworkPolicy: &p}
		widened, err := restrict(&sb.Settings.V, req, plan)
		if err != nil {
			return err
		}
		sb.Inherited.V = withoutGiven(sb.Inherited.V, req)
		if sb.Headers, err = m.sealHeaders(headers); err != nil {
			return err
		}
		return m.logPolicy(tx, id, widened, before, sb.Settings.V.NetworkPolicy)
	})
	return err
}

func (m *Manager) sealHeaders(headers []Header) (_ store.Sealed, err error) {
	if len(headers) == 0 {
		return "", nil
	} else if len(headers) > maxHeaders {
		return "", fault.Invalid("a sandbox can have %d injected headers at most", maxHeaders)
	}
	headers = slices.Clone(headers)
	for i := range headers {
		h := &headers[i]
		h.Name = http.CanonicalHeaderKey(h.Name)
		if h.Host, err = policy.Host(h.Host); err != nil {
			return "", err
		}
		if len(h.Name)+len(h.Value) > maxHeaderBytes {
			return "", fault.Invalid("an injected header can have %d bytes at most", maxHeaderBytes)
		}
		if err := checkHeader(h.Name, h.Value); err != nil {
			return "", err
		}
	}
	plain, err := json.Marshal(headers)
	return m.vault.seal(plain), err
}

// openHeaders returns a sandbox's headers as the gateway takes them.
func (m *Manager) openHeaders(sb store.Sandbox) (secrets []egress.Secret, _ error) {
	if sb.Headers == "" {
		return nil, nil
	}
	plain, err := m.vault.open(sb.Headers)
	if err != nil {
		return nil, err
	}
	var headers []Header
	err = json.Unmarshal(plain, &headers)
	for _, h := range headers {
		secrets = append(secrets, egress.Secret{Host: h.Host, Header: h.Name, Value: h.Value})
	}
	return secrets, err
}
