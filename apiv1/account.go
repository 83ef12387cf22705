package apiv1

import (
	"encoding/json"
	"time"
)

// Plan is what an account may use and what it pays. A limit of 0 is no limit.
type Plan struct {
	Name                  string           `json:"name" toml:"-"`
	Prepaid               bool             `json:"prepaid" toml:"prepaid" doc:"Whether sandboxes need credit to run."`
	PriceMicros           map[string]int64 `json:"price_micros" toml:"price-micros" doc:"Millionths of a unit of credit per second, by size."`
	GroupSandboxes        int64            `json:"group_sandboxes" toml:"group-sandboxes" doc:"Concurrent sandboxes in a group."`
	AccountSandboxes      int64            `json:"account_sandboxes" toml:"account-sandboxes"`
	Snapshots             int64            `json:"snapshots" toml:"snapshots"`
	StoredBytes           int64            `json:"stored_bytes" toml:"stored-bytes"`
	CapturesInFlight      int64            `json:"captures_in_flight" toml:"captures-in-flight"`
	SnapshotExpirySeconds int64            `json:"snapshot_expiry_seconds" toml:"snapshot-expiry-seconds" doc:"The default."`
	MaxExpirySeconds      int64            `json:"max_snapshot_expiry_seconds" toml:"max-snapshot-expiry-seconds"`
	MaxTimeoutSeconds     int64            `json:"max_timeout_seconds" toml:"max-timeout-seconds"`
	RequestsPerSecond     int              `json:"requests_per_second" toml:"requests-per-second" doc:"For each key."`
	RequestBurst          int              `json:"request_burst" toml:"request-burst"`
}

// Account owns keys, groups and all that is in them.
type Account struct {
	Object         string    `json:"object" enum:"account"`
	ID             string    `json:"id"`
	Name           string    `json:"name"`
	Plan           string    `json:"plan"`
	Limits         Plan      `json:"limits"`
	BalanceMicros  int64     `json:"balance_micros" doc:"Millionths of a unit of credit."`
	DefaultGroupID string    `json:"default_group_id"`
	CreatedAt      time.Time `json:"created_at"`
}

// CreateAccount adds an account with a default group and no key.
type CreateAccount struct {
	Name string `json:"name" minLength:"1" maxLength:"128"`
	Plan string `json:"plan,omitempty" doc:"Default standard."`
}

// UpdateAccount changes the fields that it names.
type UpdateAccount struct {
	Name *string `json:"name,omitzero" minLength:"1" maxLength:"128"`
	Plan *string `json:"plan,omitzero"`
}

// AddCredit changes a balance. A negative amount takes credit back.
type AddCredit struct {
	AmountMicros int64 `json:"amount_micros" minimum:"-1000000000000000" maximum:"1000000000000000"`
}

// Usage is what one sandbox ran on one day, in UTC.
type Usage struct {
	Object     string `json:"object" enum:"usage"`
	ID         string `json:"id"`
	SandboxID  string `json:"sandbox_id"`
	GroupID    string `json:"group_id"`
	Day        string `json:"day" format:"date"`
	Size       string `json:"size"`
	Seconds    int64  `json:"seconds"`
	CostMicros int64  `json:"cost_micros"`
}

// UsageFilter narrows the usage.
type UsageFilter struct {
	SandboxID string `query:"sandbox_id"`
	From      string `query:"from" format:"date" doc:"The first day."`
	To        string `query:"to" format:"date" doc:"The last day."`
}

// Key is an API key.
type Key struct {
	Object    string    `json:"object" enum:"key"`
	ID        string    `json:"id"`
	AccountID string    `json:"account_id"`
	Name      *string   `json:"name"`
	GroupID   *string   `json:"group_id" doc:"The one group that it may use."`
	ReadOnly  bool      `json:"read_only"`
	Admin     bool      `json:"admin"`
	Hint      string    `json:"hint" doc:"Its last four characters."`
	Key       string    `json:"key,omitempty" doc:"Shown once, on creation."`
	CreatedAt time.Time `json:"created_at"`
}

// CreateKey adds a key.
type CreateKey struct {
	Name     string `json:"name,omitempty" maxLength:"128"`
	GroupID  string `json:"group_id,omitempty"`
	ReadOnly bool   `json:"read_only,omitzero"`
}

// Group bounds the sandboxes in it.
type Group struct {
	Object               string         `json:"object" enum:"group"`
	ID                   string         `json:"id"`
	Name                 string         `json:"name"`
	Default              bool           `json:"default"`
	ConcurrencyLimit     int64          `json:"concurrency_limit" doc:"0 if only the plan limits it."`
	NetworkCeiling       *NetworkPolicy `json:"network_ceiling"`
	DefaultNetworkPolicy *NetworkPolicy `json:"default_network_policy"`
	OpenCIDRs            []string       `json:"open_cidrs" nullable:"false"`
	CreatedAt            time.Time      `json:"created_at"`
}

// GroupFields are the settings of a group. In an update, those left out are kept.
type GroupFields struct {
	Name                 *string     `json:"name,omitzero" minLength:"1" maxLength:"128"`
	ConcurrencyLimit     *int64      `json:"concurrency_limit,omitzero" minimum:"0"`
	NetworkCeiling       PolicyField `json:"network_ceiling,omitzero" doc:"Traffic must pass both this and the sandbox's policy. Null removes it."`
	DefaultNetworkPolicy PolicyField `json:"default_network_policy,omitzero" doc:"Replaces allow_all as the default. Null removes it."`
	OpenCIDRs            []string    `json:"open_cidrs,omitzero" maxItems:"1000" doc:"Admin only: special ranges that its sandboxes may reach where their policy allows."`
}

// PolicyField is a policy that may be left out (it is kept) or null (it is removed).
type PolicyField struct {
	Set    bool
	Policy *NetworkPolicy
}

// MarshalJSON implements json.Marshaler.
func (p PolicyField) MarshalJSON() ([]byte, error) { return json.Marshal(p.Policy) }

// UnmarshalJSON implements json.Unmarshaler.
func (p *PolicyField) UnmarshalJSON(b []byte) error {
	p.Set = true
	return json.Unmarshal(b, &p.Policy)
}
