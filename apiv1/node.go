package apiv1

import "time"

// The statuses of a node.
const (
	NodeReady    = "ready"
	NodeDraining = "draining"
	NodeLost     = "lost"
)

// Node is a host of a cluster that runs sandboxes.
type Node struct {
	Object          string    `json:"object" enum:"node"`
	ID              string    `json:"id"`
	Name            string    `json:"name"`
	Address         string    `json:"address"`
	Status          string    `json:"status" enum:"ready,draining,lost"`
	Open            bool      `json:"open" doc:"Whether it takes new sandboxes. It does not while it starts, drains, or is short of memory or disk."`
	Running         int64     `json:"running" doc:"Sandboxes, as of seen_at."`
	FreeMemoryBytes int64     `json:"free_memory_bytes"`
	FreeDiskBytes   int64     `json:"free_disk_bytes"`
	SeenAt          time.Time `json:"seen_at" doc:"When it last renewed its lease."`
	CreatedAt       time.Time `json:"created_at"`
}
