package apiv1

import (
	"encoding/json/v2"
	"time"
)

// The values of NetworkPolicy.Type.
const (
	AllowAll  = "allow_all"
	DenyAll   = "deny_all"
	AllowList = "allow_list"
)

// The values of Rule.Protocol.
const (
	ProtocolHTTPS = "https"
	ProtocolHTTP  = "http"
)

// NetworkPolicy says what a sandbox may reach.
type NetworkPolicy struct {
	Type      string   `json:"type" enum:"allow_all,deny_all,allow_list"`
	Rules     []Rule   `json:"rules,omitempty" maxItems:"1000" doc:"With allow_list: what is allowed."`
	DenyCIDRs []string `json:"deny_cidrs,omitempty" maxItems:"1000" doc:"With allow_all: ranges that stay shut."`
}

// Rule allows one host or one address range. In a request, a plain string
// stands for a rule with that host.
type Rule struct {
	Host     string `json:"host,omitempty" doc:"An exact name, or *.example.com for its subdomains."`
	Protocol string `json:"protocol,omitempty" doc:"With host: https (port 443, the default) or http (port 80)."`
	CIDR     string `json:"cidr,omitempty" doc:"An IPv4 range, for TCP and UDP."`
	Ports    []int  `json:"ports,omitzero" doc:"With cidr: the ports allowed. All of them if left out."`
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *Rule) UnmarshalJSON(b []byte) error {
	if len(b) > 0 && b[0] == '"' {
		return json.Unmarshal(b, &r.Host)
	}
	type fields Rule
	return json.Unmarshal(b, (*fields)(r), json.RejectUnknownMembers(true))
}

// Secret is a credential that the gateway adds to HTTPS requests for one host.
type Secret struct {
	Object    string    `json:"object" enum:"secret"`
	ID        string    `json:"id"`
	GroupID   string    `json:"group_id"`
	Name      string    `json:"name"`
	Host      string    `json:"host"`
	Header    string    `json:"header"`
	Username  *string   `json:"username"`
	CreatedAt time.Time `json:"created_at"`
}

// PutSecret creates a secret, or replaces the one of that name.
type PutSecret struct {
	Name     string `json:"name" pattern:"^[A-Za-z0-9][A-Za-z0-9_.-]*$" patternDescription:"letters, digits, dots, dashes and underscores" maxLength:"128"`
	Host     string `json:"host" doc:"The exact host whose requests get the header."`
	Header   string `json:"header,omitempty" maxLength:"256" doc:"Authorization if left out."`
	Value    string `json:"value" minLength:"1" maxLength:"16384" doc:"Write-only."`
	Username string `json:"username,omitempty" maxLength:"256" doc:"Sends the value as this user's Basic password."`
}

// The values of Event.Type.
const (
	EventCreated       = "sandbox.created"
	EventSuspended     = "sandbox.suspended"
	EventResumed       = "sandbox.resumed"
	EventDied          = "sandbox.died"
	EventDeleted       = "sandbox.deleted"
	EventRolledBack    = "sandbox.rolled_back"
	EventSnapshot      = "snapshot.created"
	EventCommand       = "command.started"
	EventOutOfMemory   = "process.out_of_memory"
	EventPolicyChanged = "policy.changed"
	EventPolicyWidened = "policy.widened"
	EventEgressAllowed = "egress.allowed"
	EventEgressDenied  = "egress.denied"
)

// Event is one entry of a sandbox's log.
type Event struct {
	Object    string    `json:"object" enum:"event"`
	ID        string    `json:"id"`
	SandboxID string    `json:"sandbox_id"`
	Type      string    `json:"type"`
	Message   string    `json:"message"`
	Egress    *Egress   `json:"egress,omitzero"`
	Count     int64     `json:"count" doc:"Equal egress verdicts share one event."`
	CreatedAt time.Time `json:"created_at"`
	LastAt    time.Time `json:"last_at"`
}

// Egress is the gateway's verdict on one lookup, connection or request.
type Egress struct {
	Protocol string `json:"protocol" enum:"dns,https,http,tcp,udp"`
	Host     string `json:"host,omitempty"`
	Address  string `json:"address,omitempty"`
	Port     int    `json:"port,omitzero"`
	Allowed  bool   `json:"allowed"`
	Reason   string `json:"reason,omitempty" doc:"Why it was refused."`
}

// EventFilter narrows a sandbox's events.
type EventFilter struct {
	Type string `query:"type" doc:"A type, or its part before the dot."`
}
