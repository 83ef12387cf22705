package apiv1

import "time"

// ExposePort asks for the URL of a port in a sandbox.
type ExposePort struct {
	Port int `json:"port" minimum:"1" maximum:"65535"`
}

// Port is a port in a sandbox that has a URL.
type Port struct {
	Object    string    `json:"object" enum:"port"`
	ID        string    `json:"id"`
	SandboxID string    `json:"sandbox_id"`
	Port      int       `json:"port"`
	URL       *string   `json:"url" doc:"Whoever has it can reach the port. Null for a read-only key."`
	CreatedAt time.Time `json:"created_at"`
}
