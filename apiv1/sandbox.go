package apiv1

import "time"

// Status is where a sandbox stands in its life.
type Status string

// The statuses of a sandbox.
const (
	Provisioning Status = "provisioning"
	Running      Status = "running"
	Suspending   Status = "suspending"
	Suspended    Status = "suspended"
	Resuming     Status = "resuming"
	Deleting     Status = "deleting"
	Gone         Status = "deleted"
	Failed       Status = "failed"
)

// The values of OnTimeout.
const (
	OnTimeoutTerminate = "terminate"
	OnTimeoutSuspend   = "suspend"
	OnTimeoutShutdown  = "shutdown" // suspends with only the disk
)

// Settings are what a snapshot records of its sandbox and a restore inherits.
type Settings struct {
	Size               string          `json:"size"`
	NetworkPolicy      NetworkPolicy   `json:"network_policy"`
	NetworkBounds      []NetworkPolicy `json:"network_bounds,omitempty" doc:"Further policies that traffic must pass, until a request names a network_policy."`
	TimeoutSeconds     int64           `json:"timeout_seconds"`
	OnTimeout          string          `json:"on_timeout" enum:"terminate,suspend,shutdown"`
	IdleTimeoutSeconds int64           `json:"idle_timeout_seconds"`
	AutoResume         bool            `json:"auto_resume"`
	RetentionSeconds   int64           `json:"retention_seconds"`
	StartCommand       *string         `json:"start_command"`
	Defaults           Defaults        `json:"defaults"`
}

// Defaults are what commands and file calls start from. A sandbox's are laid
// over its image's, and under its env. They are not secret.
type Defaults struct {
	User string            `json:"user,omitempty" maxLength:"256" doc:"name, uid, name:group or uid:gid."`
	Cwd  string            `json:"cwd,omitempty" maxLength:"4096" doc:"An absolute path."`
	Env  map[string]string `json:"env,omitempty" doc:"Shown in replies and kept by snapshots, so not for credentials."`
}

// Sandbox is an isolated Linux environment.
type Sandbox struct {
	Object       string            `json:"object" enum:"sandbox"`
	ID           string            `json:"id"`
	Name         *string           `json:"name"`
	Metadata     map[string]string `json:"metadata"`
	GroupID      string            `json:"group_id"`
	Image        string            `json:"image"`
	SnapshotID   *string           `json:"snapshot_id" doc:"The snapshot that it was restored from."`
	ParentID     *string           `json:"parent_id" doc:"The sandbox that it was forked from, or whose snapshot it restored."`
	Status       Status            `json:"status" enum:"provisioning,running,suspending,suspended,resuming,deleting,deleted,failed"`
	StatusReason *string           `json:"status_reason"`
	Settings
	EnvKeys        []string   `json:"env_keys" nullable:"false"`
	Secrets        []string   `json:"secrets" nullable:"false"`
	Inherited      []string   `json:"inherited" nullable:"false" doc:"The settings that came from its source."`
	BootCount      int64      `json:"boot_count" doc:"How often it has booted from its disk, or been created."`
	CreatedAt      time.Time  `json:"created_at"`
	ExpiresAt      *time.Time `json:"expires_at" doc:"When the runtime limit is reached."`
	SuspendedAt    *time.Time `json:"suspended_at"`
	ResumableUntil *time.Time `json:"resumable_until"`
	Node           *string    `json:"node" doc:"In a cluster, the name of the node that has it."`
	LastSnapshotID *string    `json:"last_snapshot_id" doc:"If it failed because its node was lost, the newest snapshot to restore it from."`
}

// Restrictions are the settings that a create, a fork and an update may give.
// What is left out is inherited, kept or defaulted.
type Restrictions struct {
	NetworkPolicy      *NetworkPolicy `json:"network_policy,omitzero"`
	TimeoutSeconds     *int64         `json:"timeout_seconds,omitzero" minimum:"0" maximum:"3153600000" doc:"Continuous runtime; 0 disables. Default 86400."`
	TimeoutMinutes     *int64         `json:"timeout_minutes,omitzero" minimum:"0" maximum:"52560000" doc:"timeout_seconds in minutes."`
	OnTimeout          *string        `json:"on_timeout,omitzero" enum:"terminate,suspend,shutdown"`
	IdleTimeoutSeconds *int64         `json:"idle_timeout_seconds,omitzero" minimum:"0" maximum:"3153600000" doc:"Suspends after this long without activity; 0 disables. Default 900."`
	AutoResume         *bool          `json:"auto_resume,omitzero" doc:"Whether activity resumes it. Default true."`
	RetentionSeconds   *int64         `json:"retention_seconds,omitzero" minimum:"0" maximum:"3153600000" doc:"How long it can be resumed after a suspension; 0 for ever. Default 30 days."`
}

// Overrides are the fields that a create and a fork share.
type Overrides struct {
	Name     string            `json:"name,omitempty" maxLength:"128"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Env      map[string]string `json:"env,omitempty" doc:"Write-only. Given to every new command."`
	// Secrets tells nil (left out) from empty (none).
	Secrets []string `json:"secrets,omitzero" maxItems:"100" doc:"Names of group secrets that the gateway may add to requests."`
	Restrictions
	StartCommand *string   `json:"start_command,omitzero" maxLength:"65536" doc:"Run in the background at each boot from disk."`
	Defaults     *Defaults `json:"defaults,omitzero" doc:"Replaces the inherited defaults."`
	InheritEnv   *bool     `json:"inherit_env,omitzero" doc:"Adds the source's env. Default false for a restore, true for a fork."`
	Processes    *bool     `json:"processes,omitzero" doc:"False takes only the source's disk."`
}

// CreateSandbox starts a sandbox from an image or a snapshot.
type CreateSandbox struct {
	GroupID    string `json:"group_id,omitempty"`
	Image      string `json:"image,omitempty" maxLength:"512" doc:"A stored image, or a registry reference to pull. Default base."`
	SnapshotID string `json:"snapshot_id,omitempty" doc:"An id, or a name within the group."`
	Size       string `json:"size,omitempty" doc:"small (the default), medium, large, or one that the operator defined."`
	Overrides
}

// UpdateSandbox changes the fields that it names.
type UpdateSandbox struct {
	Name     *string            `json:"name,omitzero" maxLength:"128"`
	Metadata map[string]string  `json:"metadata,omitzero" doc:"Replaces the metadata."`
	Env      map[string]*string `json:"env,omitempty" doc:"Merged; null removes a key."`
	Secrets  []string           `json:"secrets,omitzero" maxItems:"100"`
	Defaults *Defaults          `json:"defaults,omitzero" doc:"Replaces the defaults."`
	Restrictions
}

// ExtendSandbox moves the runtime limit of the present run.
type ExtendSandbox struct {
	AdditionalSeconds int64 `json:"additional_seconds,omitzero" minimum:"1" maximum:"3153600000"`
	AdditionalMinutes int64 `json:"additional_minutes,omitzero" minimum:"1" maximum:"52560000"`
}

// SandboxFilter narrows a list of sandboxes.
type SandboxFilter struct {
	Status   []string `query:"status" enum:"provisioning,running,suspending,suspended,resuming,deleting,deleted,failed" doc:"Comma-separated. Default: all but deleted."`
	GroupID  string   `query:"group_id"`
	Name     string   `query:"name"`
	Metadata []string `query:"metadata,explode" doc:"key=value; may be repeated."`
}

// Metrics is what a sandbox uses now.
type Metrics struct {
	Object           string    `json:"object" enum:"metrics"`
	ID               string    `json:"id" doc:"The sandbox's id."`
	At               time.Time `json:"at"`
	CPUSeconds       float64   `json:"cpu_seconds" doc:"Used since the present run began."`
	CPULimit         int       `json:"cpu_limit"`
	MemoryBytes      int64     `json:"memory_bytes"`
	MemoryLimitBytes int64     `json:"memory_limit_bytes"`
	DiskBytes        int64     `json:"disk_bytes"`
	DiskLimitBytes   int64     `json:"disk_limit_bytes"`
}
