package apiv1

// The values of FileEvent.Type, which also name the server-sent events of a watch.
const (
	FileReady    = "ready" // the first event: changes from now on are reported
	FileCreate   = "create"
	FileWrite    = "write"
	FileRemove   = "remove"
	FileRename   = "rename" // has the old path; the new one gets a create
	FileChmod    = "chmod"
	FileOverflow = "overflow" // changes may have been missed
)

// FileEvent is a change to a watched path.
type FileEvent struct {
	Type      string `json:"type" enum:"ready,create,write,remove,rename,chmod,overflow"`
	Path      string `json:"path" doc:"Absolute. For ready and overflow, the watched path."`
	Directory bool   `json:"directory"`
}
