package apiv1

// Fork copies a sandbox, processes included. Give Count or Each.
type Fork struct {
	Count int    `json:"count,omitzero" minimum:"1" maximum:"100" doc:"Default 1."`
	Each  []Copy `json:"each,omitzero" minItems:"1" maxItems:"100" doc:"One entry for each copy."`
	Overrides
}

// Copy is what sets one copy of a fork apart. It is laid over the fork's own fields.
type Copy struct {
	Name     string            `json:"name,omitempty" maxLength:"128"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
}

// Rollback returns a sandbox to a snapshot's state. Its id, URLs and settings stay.
type Rollback struct {
	SnapshotID    string         `json:"snapshot_id" minLength:"1" doc:"An id or name: one of the sandbox's own snapshots, or its ancestors'."`
	NetworkPolicy *NetworkPolicy `json:"network_policy,omitzero" doc:"Required if the present policy is wider than the snapshot's."`
	Processes     *bool          `json:"processes,omitzero" doc:"False takes only the snapshot's disk."`
}
