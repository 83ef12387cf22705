package apiv1

import "time"

// The values of Snapshot.Kind.
const (
	KindFilesystem = "filesystem"
	KindRuntime    = "runtime"
)

// The values of Snapshot.Status.
const (
	SnapshotPending   = "pending"
	SnapshotAvailable = "available"
	SnapshotFailed    = "failed"
	SnapshotDeleted   = "deleted"
)

// Snapshot is a sandbox's state at one moment.
type Snapshot struct {
	Object    string  `json:"object" enum:"snapshot"`
	ID        string  `json:"id"`
	SandboxID string  `json:"sandbox_id" doc:"Empty if it was imported."`
	GroupID   string  `json:"group_id"`
	ParentID  *string `json:"parent_id" doc:"The snapshot that the sandbox last came from or was captured in."`
	Name      *string `json:"name"`
	Kind      string  `json:"kind" enum:"filesystem,runtime"`
	Status    string  `json:"status" enum:"pending,available,failed,deleted"`
	Image     string  `json:"image"`
	Settings
	SizeBytes   int64      `json:"size_bytes" doc:"What its sandbox had written, plus any memory."`
	Error       *string    `json:"error"`
	CreatedAt   time.Time  `json:"created_at"`
	AvailableAt *time.Time `json:"available_at"`
	ExpiresAt   *time.Time `json:"expires_at"`
	DeletedAt   *time.Time `json:"deleted_at"`

	ImageDefaults *Defaults `json:"image_defaults,omitzero" doc:"Its image's user, folder and env. Given when one available snapshot is read."`
}

// CreateSnapshot captures a sandbox.
type CreateSnapshot struct {
	Name      string `json:"name,omitempty" maxLength:"128"`
	Kind      string `json:"kind,omitempty" enum:"filesystem,runtime" doc:"filesystem (the default) holds the disk; runtime adds memory and processes."`
	ExpiresAt Expiry `json:"expires_at,omitzero" doc:"Null for never. The plan gives the default."`
}

// UpdateSnapshot changes the fields that it names.
type UpdateSnapshot struct {
	Name      *string `json:"name,omitzero" maxLength:"128"`
	ExpiresAt Expiry  `json:"expires_at,omitzero"`
}

// SnapshotFilter narrows a list of snapshots.
type SnapshotFilter struct {
	Status    []string `query:"status" enum:"pending,available,failed,deleted" doc:"Comma-separated."`
	SandboxID string   `query:"sandbox_id"`
	GroupID   string   `query:"group_id"`
	Name      string   `query:"name"`
}

// ImportSnapshot says what to make of an exported snapshot.
type ImportSnapshot struct {
	Name      string `query:"name" maxLength:"128"`
	GroupID   string `query:"group_id"`
	Size      string `query:"size" doc:"Replaces the size that the archive names."`
	Processes string `query:"processes" enum:"true,false" doc:"false takes only the disk of a runtime snapshot."`
}
