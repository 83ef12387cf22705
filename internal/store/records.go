package store

import (
	"github.com/amberbox/amberbox/apiv1"
)

// The tables.
var (
	Accounts  = table[Account]("accounts")
	Groups    = table[Group]("groups")
	Keys      = table[Key]("keys")
	Secrets   = table[Secret]("secrets")
	Images    = table[Image]("images")
	Sandboxes = table[Sandbox]("sandboxes")
	Snapshots = table[Snapshot]("snapshots")
	Events    = table[Event]("events")
	Ports     = table[Port]("ports")
	Usages    = table[Usage]("usage")
	Credits   = table[Credit]("credits")
	Replays   = table[Replay]("replays")
	Passes    = table[Pass]("passes")
)

// Sealed is encrypted data. Empty data stays empty.
type Sealed string

// Owner places a record in an account and one of its groups.
type Owner struct {
	AccountID string `db:"account_id"`
	GroupID   string `db:"group_id"`
}

// Account is a tenant of the server.
type Account struct {
	Row
	Name          string `db:"name"`
	Plan          string `db:"plan"`
	Operator      bool   `db:"operator"` // the first account, which has the admin key
	BalanceMicros int64  `db:"balance_micros"`
	DefaultGroup  string `db:"default_group"`
}

// Group bounds the sandboxes in it.
type Group struct {
	Row
	AccountID        string                     `db:"account_id"`
	Name             string                     `db:"name"`
	ConcurrencyLimit int64                      `db:"concurrency_limit"`
	NetworkCeiling   JSON[*apiv1.NetworkPolicy] `db:"network_ceiling"`
	DefaultPolicy    JSON[*apiv1.NetworkPolicy] `db:"default_policy"`
	OpenCIDRs        JSON[[]string]             `db:"open_cidrs"`
}

// Key is an API key. Its GroupID is empty unless it is bound to a group.
type Key struct {
	Row
	Owner
	Name     string `db:"name"`
	Hash     string `db:"hash"`
	Hint     string `db:"hint"`
	ReadOnly bool   `db:"read_only"`
	Admin    bool   `db:"admin"`
	RestedAt Time   `db:"rested_at"` // see CountRequest
}

// Secret is a credential that the gateway adds to requests.
type Secret struct {
	Row
	Owner
	Name     string `db:"name"`
	Host     string `db:"host"`
	Header   string `db:"header"`
	Username string `db:"username"`
	Value    Sealed `db:"value"`
}

// Image is an account's name for a stored image.
type Image struct {
	Row
	AccountID string `db:"account_id"` // empty for base
	Name      string `db:"name"`
	Digest    string `db:"digest"`
	SizeBytes int64  `db:"size_bytes"`
}

// Caps are what a size meant when a sandbox got it. They stay with the sandbox
// and its snapshots if the operator redefines the size.
type Caps struct {
	CPUs        int   `json:"cpus"`
	MemoryBytes int64 `json:"memory_bytes"`
	DiskBytes   int64 `json:"disk_bytes"`
	Processes   int   `json:"processes"`
}

// Ingress says how requests that come with a token reach a sandbox's ports.
type Ingress struct {
	Private  bool   `json:"private,omitzero"`   // the token in a port's host name is not enough
	Host     string `json:"host,omitzero"`      // the Host that the guest sees, where ${PORT} is the port
	TLSPorts []int  `json:"tls_ports,omitzero"` // those that speak HTTPS
}

// Heritage is what passes from a sandbox to its snapshots.
type Heritage struct {
	Image       string               `db:"image"`
	ImageDigest string               `db:"image_digest"`
	Settings    JSON[apiv1.Settings] `db:"settings"`
	Caps        JSON[Caps]           `db:"caps"`
	Env         Sealed               `db:"env"`
	Ingress     JSON[Ingress]        `db:"ingress"`
}

// Sandbox is the record of a sandbox.
type Sandbox struct {
	Row
	Owner
	Heritage
	Name         string                  `db:"name"`
	Metadata     JSON[map[string]string] `db:"metadata"`
	Status       apiv1.Status            `db:"status"`
	StatusReason string                  `db:"status_reason"`
	EnvKeys      JSON[[]string]          `db:"env_keys"`
	Secrets      JSON[[]string]          `db:"secrets"`
	Headers      Sealed                  `db:"headers"`    // its own secrets
	TokenKeys    string                  `db:"token_keys"` // see TokenHolders
	Inherited    JSON[[]string]          `db:"inherited"`
	SourceID     string                  `db:"source_id"` // the snapshot that it was made from
	ParentID     string                  `db:"parent_id"` // the sandbox that it came from
	HeadID       string                  `db:"head_id"`   // the parent of its next snapshot

	// What it holds on the node. Each is recorded before it is made.
	Machine    string `db:"machine"`
	Disk       string `db:"disk"`
	Checkpoint string `db:"checkpoint"`

	// These are empty on a single host.
	Node   string `db:"node"`   // that alone may change it. One that is stored may have none
	Parcel string `db:"parcel"` // the last upload that its disk comes from
	Stored bool   `db:"stored"` // it is suspended, and that upload is all of it
	Moving bool   `db:"moving"` // a drain has suspended it, and its run is to go on
	// Stranded marks one that failed with its node, whose files have yet to be recovered.
	Stranded       bool   `db:"stranded"`
	LastSnapshotID string `db:"last_snapshot_id"` // of one that failed with its node

	BaseBytes   int64 `db:"base_bytes"`   // what its disk started with
	StoredBytes int64 `db:"stored_bytes"` // its disk and checkpoint, while suspended
	BootCount   int64 `db:"boot_count"`

	StartedAt      Time `db:"started_at"` // of the present run
	MeteredAt      Time `db:"metered_at"` // up to when the present run is charged
	ExpiresAt      Time `db:"expires_at"`
	SuspendedAt    Time `db:"suspended_at"`
	ResumableUntil Time `db:"resumable_until"`
	EndedAt        Time `db:"ended_at"` // when it failed or was deleted
}

// Snapshot is the record of a snapshot. Its volume and checkpoint on the node
// are named by its id.
type Snapshot struct {
	Row
	Owner
	Heritage
	SandboxID   string `db:"sandbox_id"`
	ParentID    string `db:"parent_id"`
	Name        string `db:"name"`
	Kind        string `db:"kind"`
	Status      string `db:"status"`
	Error       string `db:"error"`
	Held        bool   `db:"held"` // whether the node may hold anything for it
	Node        string `db:"node"` // that captured it, in a cluster
	Parcel      string `db:"parcel"`
	DiskBytes   int64  `db:"disk_bytes"`
	MemoryBytes int64  `db:"memory_bytes"`
	AvailableAt Time   `db:"available_at"`
	ExpiresAt   Time   `db:"expires_at"`
	EndedAt     Time   `db:"ended_at"` // when it failed or was deleted
}

// Event is an entry of a sandbox's log.
type Event struct {
	Row
	SandboxID string              `db:"sandbox_id"`
	Type      string              `db:"type"`
	Subject   string              `db:"subject"`
	Message   string              `db:"message"`
	Egress    JSON[*apiv1.Egress] `db:"egress"`
	Count     int64               `db:"count"`
	LastAt    Time                `db:"last_at"`
}

// Port is a port of a sandbox that has a URL.
type Port struct {
	Row
	SandboxID string `db:"sandbox_id"`
	Port      int    `db:"port"`
	Hash      string `db:"hash"`
	Label     Sealed `db:"label"` // the secret start of the URL's host
}

// Usage is what one sandbox ran on one day.
type Usage struct {
	Row
	Owner
	SandboxID  string `db:"sandbox_id"`
	Day        string `db:"day"`
	Size       string `db:"size"`
	Seconds    int64  `db:"seconds"`
	CostMicros int64  `db:"cost_micros"`
}

// Credit is a payment into an account's balance.
type Credit struct {
	Row
	AccountID    string `db:"account_id"`
	AmountMicros int64  `db:"amount_micros"`
}

// Replay remembers what a request with an idempotency key made.
type Replay struct {
	Row
	Fingerprint string         `db:"fingerprint"`
	Results     JSON[[]string] `db:"results"`
}

// Pass stands in for a key for a while. Its id is a hash of its secret.
type Pass struct {
	Row
	KeyID     string `db:"key_id"`
	Kind      string `db:"kind"`
	Content   Sealed `db:"content"` // under its secret
	ExpiresAt Time   `db:"expires_at"`
}
