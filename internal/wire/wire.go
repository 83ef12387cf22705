// Package wire is the protocol between the host and the guest, the program
// that is PID 1 in each sandbox.
//
// A connection begins with the host's Hello frame, and carries one call at a
// time. Closing it cancels the call. The host sends a Request; what follows
// depends on the Op. The guest may end any reply with an Error frame, after which
// the connection takes no more calls. The host is the one to hang up.
//
// A snapshot keeps the guest that it was taken with, so the host must go on
// speaking every Version that it ever did. Unknown JSON fields are ignored.
package wire

import (
	"cmp"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
)

// Version changes when a frame or an Op changes its meaning.
const Version = 1

// Limits that the guest keeps and the host enforces.
const (
	// OutputHead and OutputTail are how much of the start and of the end of
	// each stream an execution keeps.
	OutputHead = 2 << 20
	OutputTail = 2 << 20
	// MaxRunning is how many executions may run at once.
	MaxRunning = 1024
	// MaxFinished is how many ended executions are remembered.
	MaxFinished = 1000
	// MaxCommand is how many bytes of its command line describe an execution.
	MaxCommand = 256
	// MaxEntries is how many entries a listing may have.
	MaxEntries = 100_000
)

// Op names a call.
type Op string

// The calls. A body is any number of Data frames and then End; a series is any
// number of Message frames and then End.
const (
	OpPing        Op = "ping"         // replies End
	OpKillLargest Op = "kill_largest" // replies a string

	OpExec       Op = "exec"       // replies as its Watch says
	OpRehearse   Op = "rehearse"   // loads an OpExec's program and runs none of it; replies as WatchEnd says
	OpAttach     Op = "attach"     // replies as its Watch says
	OpExecutions Op = "executions" // replies a series of apiv1.Execution, newest first
	OpStdin      Op = "stdin"      // takes a body; replies End
	OpSignal     Op = "signal"     // replies End
	OpResize     Op = "resize"     // replies End
	OpType       Op = "type"       // replies End

	OpConnect Op = "connect" // replies End; then takes a body and replies one, both at once

	OpStat   Op = "stat"   // replies an apiv1.File
	OpList   Op = "list"   // replies an apiv1.File and a series of apiv1.Entry
	OpRead   Op = "read"   // replies a File and a body
	OpPack   Op = "pack"   // replies an apiv1.File and a body, which is a tar
	OpWrite  Op = "write"  // see below
	OpUnpack Op = "unpack" // takes a body, which is a tar; replies an apiv1.File
	OpRemove Op = "remove" // replies the apiv1.File that is gone
	OpWatch  Op = "watch"  // replies a series of apiv1.FileEvent that has no End
)

// OpWrite takes a body, and then a message with the count of further bytes that
// the host has put on the disk itself. After ShortcutBytes it replies with the DiskPath
// of its draft, or after a shorter body with none, and at the end with an apiv1.File.

// ShortcutBytes is the size from which a file's content is worth taking by way of the disk.
const ShortcutBytes = 256 << 10

// A Direct OpPack of a folder that the host can read replies only a File, with its DiskPath.
//
// A Direct OpUnpack replies a Stage. If that has no path, the call goes on as any
// other. Else the host makes that folder, fills it and sends a tree.Batch; the
// guest replies to each with the next Stage, or to the last with an apiv1.File.

// Stage says where the host is to unpack a part of a tree, and for whom.
type Stage struct {
	DiskPath string `json:"disk_path,omitzero"`
	// Destination is the DiskPath of the folder that the tree is for.
	Destination string `json:"destination,omitzero"`
	UID         uint32 `json:"uid"`
	GID         uint32 `json:"gid"`
}

// File describes a file that is being read.
type File struct {
	apiv1.File
	// DiskPath is its path with no symlinks, or empty if it is small or not on the root disk.
	DiskPath string `json:"disk_path,omitzero"`
}

// DiskFull is the message of a write that the sandbox's disk has no room for.
const DiskFull = "the sandbox's disk is full; delete some files"

// Request opens a call.
type Request struct {
	Op Op `json:"op"`
	// User runs the command or owns new files; empty means root.
	User string `json:"user,omitzero"`

	Execution string   `json:"execution,omitzero"`
	Command   *Command `json:"command,omitzero"`
	Watch     Watch    `json:"watch,omitzero"`
	// Offsets are where the output of stdout and of stderr is to begin.
	Offsets    [2]int64 `json:"offsets,omitzero"`
	Signal     string   `json:"signal,omitzero"`
	CloseStdin bool     `json:"close_stdin,omitzero"`

	Size apiv1.TerminalSize `json:"size,omitzero"`
	Keys []byte             `json:"keys,omitzero"`
	// Stamp tells a repeat of the last OpType from a new one.
	Stamp string `json:"stamp,omitzero"`

	Port uint16 `json:"port,omitzero"`

	Path        string  `json:"path,omitzero"`
	Mode        *uint32 `json:"mode,omitzero"`
	Recursive   bool    `json:"recursive,omitzero"`
	Depth       int     `json:"depth,omitzero"`
	Destination string  `json:"destination,omitzero"`
	// Direct offers that the host reads or writes a tree on the disk itself.
	Direct bool `json:"direct,omitzero"`
	// Attributes are the extended attributes of a file that is written.
	Attributes map[string]string `json:"attributes,omitzero"`
}

// Command is what OpExec runs: Script through a shell, or else Argv.
type Command struct {
	Script string   `json:"script,omitzero"`
	Argv   []string `json:"argv,omitzero"`
	// Env holds NAME=value pairs, of which later ones win.
	Env []string `json:"env,omitzero"`
	// Cwd must be usable. Without it, WorkDir is used if it can be.
	Cwd       string `json:"cwd,omitzero"`
	WorkDir   string `json:"work_dir,omitzero"`
	Stdin     []byte `json:"stdin,omitzero"`
	OpenStdin bool   `json:"open_stdin,omitzero"`
	Tag       string `json:"tag,omitzero"`
	// TimeoutMS is running time; zero means no limit.
	TimeoutMS int64 `json:"timeout_ms,omitzero"`
	// Terminal replaces the pipes. With it, an empty command is a login shell.
	Terminal *apiv1.TerminalSize `json:"terminal,omitzero"`
}

// Timeout returns TimeoutMS as a duration.
func (c *Command) Timeout() time.Duration { return time.Duration(c.TimeoutMS) * time.Millisecond }

// Describe returns the start of a command line, which keeps none of the rest in memory.
func Describe(script string, argv []string) string {
	line := cmp.Or(script, strings.Join(argv, " "), "login shell")
	return strings.Clone(strings.ToValidUTF8(line[:min(len(line), MaxCommand)], ""))
}

// Watch says how an execution is reported. Every report ends with Stdout and
// Stderr frames and then an apiv1.Execution that holds no output.
type Watch string

// The ways to report an execution.
const (
	WatchNow    Watch = ""       // at once, with the output that is kept
	WatchEnd    Watch = "end"    // once it has ended, with the output that is kept
	WatchFollow Watch = "follow" // an apiv1.Execution at once, then all output as it comes
)

// Streams are the names of the streams, in the order of Request.Offsets and of
// the kinds Stdout and Stderr.
var Streams = [2]string{apiv1.Stdout, apiv1.Stderr}
