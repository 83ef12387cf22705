package wire

import "github.com/amberbox/amberbox/apiv1"

// The calls that tell more of processes and files than /v1 does.
const (
	OpProcesses Op = "processes" // replies a series of Process, oldest first
	OpInspect   Op = "inspect"   // replies the path's Info, or with a Depth a series of those below it
	OpMakeDir   Op = "make_dir"  // replies an Info
	OpMove      Op = "move"      // replies the Info of the Destination
)

// Limits on what describes a process or a file.
const (
	MaxArgv       = 8 << 10 // the rest is cut
	MaxTag        = 256
	MaxAttributes = 8 << 10 // names and values together; the rest is left out
)

// NoSuchUser starts the message of the error for a Request whose User is unknown.
const NoSuchUser = "the sandbox has no user"

// Process is the main process of a running execution.
type Process struct {
	Execution string   `json:"execution"`
	PID       int      `json:"pid"`
	Argv      []string `json:"argv"`
	Cwd       string   `json:"cwd,omitzero"` // as it was asked for
	Tag       string   `json:"tag,omitzero"`
	Terminal  bool     `json:"terminal,omitzero"`
	// Offsets are the present ends of its output.
	Offsets [2]int64 `json:"offsets"`
}

// Info describes a path in full.
type Info struct {
	Path string `json:"path"`
	apiv1.Entry
	Owner string `json:"owner"`
	Group string `json:"group"`
	// Attributes are the extended attributes in the user namespace.
	Attributes map[string]string `json:"attributes,omitzero"`
	// Resolved is where a symlink leads, if anywhere. Its Name is an absolute path.
	Resolved *apiv1.Entry `json:"resolved,omitzero"`
}
