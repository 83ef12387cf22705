package apiv1

import "time"

// Exec runs a command. Give Command or Argv.
type Exec struct {
	Command    string            `json:"command,omitempty" doc:"Run by bash -c, or by sh -c where there is no bash."`
	Argv       []string          `json:"argv,omitempty" doc:"Run without a shell."`
	Cwd        string            `json:"cwd,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	User       string            `json:"user,omitempty" doc:"name, uid, name:group or uid:gid. Default: the image's user."`
	Stdin      string            `json:"stdin,omitempty"`
	OpenStdin  bool              `json:"open_stdin,omitzero" doc:"Keeps stdin open for later writes."`
	TimeoutMS  *int64            `json:"timeout_ms,omitzero" minimum:"0" maximum:"3153600000000" doc:"Running time; 0 for none. Default 600000, or none in the background."`
	Encoding   string            `json:"encoding,omitempty" enum:"utf8,base64" doc:"Of stdin and the output. Default utf8."`
	Background bool              `json:"background,omitzero" doc:"Returns as soon as the command has started."`
	Terminal   *TerminalSize     `json:"terminal,omitzero" doc:"Runs it on a terminal, whose output is all stdout. With neither command nor argv, runs the user's login shell."`
}

// The values of Execution.Status.
const (
	ExecRunning   = "running"
	ExecCompleted = "completed"
	ExecTimeout   = "timeout"
	ExecKilled    = "killed"
	ExecLost      = "lost"
)

// Execution is a command and its result so far.
type Execution struct {
	Object     string    `json:"object" enum:"execution"`
	ID         string    `json:"id"`
	SandboxID  string    `json:"sandbox_id"`
	Command    string    `json:"command" doc:"The start of the command line."`
	PID        int       `json:"pid"`
	Terminal   bool      `json:"terminal,omitzero" required:"false" doc:"It runs on a terminal."`
	Status     string    `json:"status" enum:"running,completed,timeout,killed,lost"`
	ExitCode   *int      `json:"exit_code" doc:"124 on timeout, 128 plus the signal if killed, null while running or if lost."`
	Stdout     string    `json:"stdout"`
	Stderr     string    `json:"stderr"`
	Encoding   string    `json:"encoding" enum:"utf8,base64"`
	Truncated  bool      `json:"truncated" doc:"The middle of the output was cut; its start and end are kept."`
	DurationMS int64     `json:"duration_ms"`
	CreatedAt  time.Time `json:"created_at"`
}

// HeaderExecutionID names the execution in the reply that streams it.
const HeaderExecutionID = "Amberbox-Execution-Id"

// The server-sent events of an execution: any number of output events, and
// then exit, whose data is an Execution with no output, or error, whose data
// is an ErrorBody.
const (
	SSEOutput = "output"
	SSEExit   = "exit"
	SSEError  = "error"
)

// The values of Output.Stream.
const (
	Stdout = "stdout"
	Stderr = "stderr"
)

// Output is a piece of a streamed command's output.
type Output struct {
	Stream     string `json:"stream" enum:"stdout,stderr"`
	Data       string `json:"data"`
	Offset     int64  `json:"offset" doc:"Of its first byte within the stream."`
	NextOffset int64  `json:"next_offset" doc:"Reattach from here to go on after it."`
}

// Attach selects the output of an execution.
type Attach struct {
	StdoutOffset int64  `query:"stdout_offset" minimum:"0"`
	StderrOffset int64  `query:"stderr_offset" minimum:"0"`
	Encoding     string `query:"encoding" enum:"utf8,base64" default:"utf8"`
	Wait         bool   `query:"wait" doc:"Answers once the command has ended. A stream always waits."`
}

// Signal is sent to an execution's process group; KILL ends all that it started.
type Signal struct {
	Signal string `json:"signal" doc:"A name such as TERM or SIGINT, or a number."`
}
