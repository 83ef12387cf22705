package egress

import (
	"encoding/base64"
	"net/netip"
	"slices"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/policy"
)

// Rules say what one sandbox may reach.
type Rules struct {
	// Policies must all allow the traffic. The sandbox's own comes first.
	// With none, everything is refused.
	Policies []apiv1.NetworkPolicy
	// OpenCIDRs adds to Config.AllowCIDRs.
	OpenCIDRs []netip.Prefix
	Secrets   []Secret
	// Record, if set, gets each verdict, concurrently. It must not block, nor
	// take a lock that is held while calling Bind or Close, which wait for it.
	Record func(apiv1.Egress)
}

// Secret replaces a header of the HTTPS requests to one host.
type Secret struct {
	Host     string // as policy.Host returns it
	Header   string
	Value    string
	Username string // if set, Value is this user's Basic password
}

func (s Secret) headerValue() string {
	if s.Username == "" {
		return s.Value
	}
	return basicAuth(s.Username, s.Value)
}

func basicAuth(username, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(username+":"+password))
}

const errSecretsChanged policy.Refusal = "the secrets for this host changed"

// A ruleset is Rules, ready for use. It never changes.
type ruleset struct {
	*policy.Matcher
	secrets map[string][]Secret // by host; only of hosts that the policies allow
	record  func(apiv1.Egress)
}

// compile returns a closed ruleset along with any error.
func compile(r Rules, opened []netip.Prefix) (*ruleset, error) {
	matcher, err := policy.Compile(r.Policies, slices.Concat(opened, r.OpenCIDRs))
	if err != nil {
		matcher = policy.Closed()
	}
	rs := &ruleset{Matcher: matcher, secrets: map[string][]Secret{}, record: r.Record}
	for _, s := range r.Secrets {
		if matcher.Host(s.Host, policy.PortHTTPS) == nil {
			rs.secrets[s.Host] = append(rs.secrets[s.Host], s)
		}
	}
	return rs, err
}

// sameSecrets refuses a connection to name that was set up for other secrets
// than the present ones.
func (rs *ruleset) sameSecrets(name string, port uint16, used []Secret) error {
	if port == policy.PortHTTPS && !slices.Equal(rs.secrets[name], used) {
		return errSecretsChanged
	}
	return nil
}
