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

// Egress is a change of what a sandbox may reach. The policy stays as it is
// unless Policy, Clear or ReplaceDenied says otherwise.
type Egress struct {
	// Policy replaces the policy and its bounds.
	Policy *apiv1.NetworkPolicy
	// KeepBounds spares from that the bounds that allow only what they list.
	KeepBounds bool
	// Clear goes back to the policy of a new sandbox in the group.
	Clear bool
	// ReplaceDenied lifts the ranges denied so far, but for those of the group's default.
	ReplaceDenied bool
	// DenyCIDRs are shut on top of the result.
	DenyCIDRs []string
	// Headers replace the sandbox's own.
	Headers []Header
}

func (e Egress) apply(s *apiv1.Settings, groupDefault *apiv1.NetworkPolicy) error {
	open := defaultSettings().NetworkPolicy
	fallback, all, denied := *cmp.Or(groupDefault, &open), policies(*s), e.DenyCIDRs
	isOpen := func(p apiv1.NetworkPolicy) bool { return p.Type == apiv1.AllowAll }
	switch {
	case e.Policy != nil:
		next, err := policy.Normalize(*e.Policy)
		if err != nil {
			return err
		}
		bounds := slices.DeleteFunc(all[1:], func(p apiv1.NetworkPolicy) bool { return isOpen(p) || !e.KeepBounds })
		all = append([]apiv1.NetworkPolicy{next}, bounds...)
	case e.Clear:
		all = []apiv1.NetworkPolicy{fallback}
	case e.ReplaceDenied:
		if all = slices.DeleteFunc(all, isOpen); len(all) == 0 {
			all = append(all, open)
		}
		denied = slices.Concat(fallback.DenyCIDRs, denied)
	}
	s.NetworkPolicy, s.NetworkBounds = all[0], all[1:]
	return deny(s, denied)
}

// SetEgress changes a sandbox's network policy and its headers together.
// Nothing changes the settings that plan is given until its change is made.
func (m *Manager) SetEgress(c Caller, id string, plan func(apiv1.Settings) (Egress, error)) error {
	_, err := m.edit(c, id, func(tx *store.Tx, sb *store.Sandbox, _ apiv1.Plan) error {
		before := sb.Settings.V
		group, groupErr := store.Groups.Get(tx, sb.GroupID)
		e, err := plan(before)
		if err := cmp.Or(groupErr, err); err != nil {
			return err
		}
		sb.Headers, err = m.sealHeaders(e.Headers)
		if err := cmp.Or(err, e.apply(&sb.Settings.V, group.DefaultPolicy.V)); err != nil {
			return err
		}
		after := sb.Settings.V
		if e.Policy != nil || e.Clear {
			sb.Inherited.V = withoutGiven(sb.Inherited.V, apiv1.Restrictions{NetworkPolicy: &after.NetworkPolicy})
		}
		widened := slices.ContainsFunc(policies(before), func(old apiv1.NetworkPolicy) bool {
			return !slices.ContainsFunc(policies(after), func(p apiv1.NetworkPolicy) bool { return !policy.Widens(old, p) })
		})
		return m.logPolicy(tx, id, widened, before.NetworkPolicy, after.NetworkPolicy)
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
