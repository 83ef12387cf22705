package apiv1

// TerminalSize is the size of a terminal in characters. Zero means 24 rows, or 80 columns.
type TerminalSize struct {
	Rows int `json:"rows,omitzero" query:"rows" required:"false" minimum:"0" maximum:"65535" doc:"Default 24."`
	Cols int `json:"cols,omitzero" query:"cols" required:"false" minimum:"0" maximum:"65535" doc:"Default 80."`
}

// OpenTerminal selects the terminal that a WebSocket starts or attaches to.
type OpenTerminal struct {
	ExecutionID string `query:"execution_id" doc:"Attaches to this terminal instead of starting one."`
	Offset      int64  `query:"offset" minimum:"0" doc:"With execution_id: how many bytes of output to skip."`
	Command     string `query:"command" doc:"Run by bash -c. Default: the user's login shell."`
	User        string `query:"user"`
	Cwd         string `query:"cwd"`
}

// The values of Control.Type. A client must ignore those that it does not know.
const (
	ControlResize    = "resize"     // from a client, with Rows and Cols
	ControlReady     = "ready"      // first from the server, with Execution
	ControlOffset    = "offset"     // the next output is at Offset, and does not follow the last
	ControlExit      = "exit"       // last from the server, with Execution
	ControlError     = "error"      // last from the server, with Error
	ControlEOF       = "eof"        // in a tunnel: the sender will send no more bytes
	ControlKeepAlive = "keep_alive" // from the server, so that proxies keep the connection
)

// Control is a text frame of a terminal's or a tunnel's WebSocket. Binary frames are bytes.
type Control struct {
	Type string `json:"type"`
	TerminalSize
	Offset    int64      `json:"offset,omitzero"`
	Execution *Execution `json:"execution,omitzero"`
	Error     *Error     `json:"error,omitzero"`
}

// MaxFrameBytes is the largest WebSocket message that either side takes.
const MaxFrameBytes = 1 << 20
