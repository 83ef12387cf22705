package mcp

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/amberbox/amberbox/apiv1"
)

const (
	// defaultSeconds is within the minute after which clients tend to give up on a call.
	defaultSeconds = 50
	maxSeconds     = 24 * 60 * 60
	// keptStart is how much of a stream's start a sandbox keeps when it drops the middle.
	keptStart = 2 << 20
)

func addCommandTools(server *sdk.Server) {
	addOn(server, "run_command", anything,
		"Run a shell command in a sandbox, and return its exit code and output. Each call has a new shell, so cd and export do not carry over. "+
			"Of long output you get the start and the end. Use background for servers, and for work that takes more than a minute.", (*Scope).run)
	addOn(server, "read_output", reads,
		"Get the status and output of an earlier command: one in the background, or one whose output was cut.", (*Scope).readOutput)
}

type runArgs struct {
	Target
	Command        string `json:"command" jsonschema:"Run by bash -c."`
	Cwd            string `json:"cwd,omitempty" jsonschema:"The folder to run it in."`
	TimeoutSeconds int64  `json:"timeout_seconds,omitempty" jsonschema:"Kills it after this long. Default 50, or never in the background."`
	Background     bool   `json:"background,omitempty" jsonschema:"Returns at once, with an execution id for read_output."`
}

func (s *Scope) run(ctx context.Context, in runArgs) (string, error) {
	if err := checkSeconds("timeout_seconds", in.TimeoutSeconds); err != nil {
		return "", err
	}
	if !in.Background {
		in.TimeoutSeconds = cmp.Or(in.TimeoutSeconds, defaultSeconds)
	}
	// As base64, the output's offsets are exact.
	e, err := s.API.Exec(ctx, in.Sandbox, apiv1.Exec{
		Command: in.Command, Cwd: in.Cwd, Background: in.Background, TimeoutMS: new(in.TimeoutSeconds * 1000), Encoding: apiv1.EncodingBase64,
	})
	if err != nil {
		return "", err
	}
	return summarize(e)
}

func checkSeconds(name string, seconds int64) error {
	if seconds < 0 || seconds > maxSeconds {
		return fmt.Errorf("%s must be from 1 to %d", name, maxSeconds)
	}
	return nil
}

type outputArgs struct {
	Target
	Execution   string `json:"execution" jsonschema:"The execution id that run_command gave."`
	WaitSeconds int64  `json:"wait_seconds,omitempty" jsonschema:"First waits up to this long for the command to end. Keep it under a minute."`
	Stream      string `json:"stream,omitempty" jsonschema:"stdout or stderr, to read that from offset on. Without it you get the start and end of both."`
	Offset      int64  `json:"offset,omitempty" jsonschema:"With stream: the byte to start at."`
}

func (s *Scope) readOutput(ctx context.Context, in outputArgs) (string, error) {
	const pastTheEnd = 1 << 50
	from := apiv1.Attach{Encoding: apiv1.EncodingBase64}
	switch {
	case !strings.HasPrefix(in.Execution, "exe_"):
		return "", errors.New("execution must be an id that run_command gave")
	case in.Stream == apiv1.Stdout:
		from.StdoutOffset, from.StderrOffset = in.Offset, pastTheEnd
	case in.Stream == apiv1.Stderr:
		from.StdoutOffset, from.StderrOffset = pastTheEnd, in.Offset
	case in.Stream != "" || in.Offset != 0:
		return "", errors.New("stream must be stdout or stderr")
	}
	if err := checkSeconds("wait_seconds", in.WaitSeconds); err != nil {
		return "", err
	}
	if in.WaitSeconds > 0 {
		waiting, cancel := context.WithTimeout(ctx, time.Duration(in.WaitSeconds)*time.Second)
		// However the wait ends, the next call says how things stand.
		_, _ = s.API.Execution(waiting, in.Sandbox, in.Execution, apiv1.Attach{Wait: true, StdoutOffset: pastTheEnd, StderrOffset: pastTheEnd})
		cancel()
	}
	e, err := s.API.Execution(ctx, in.Sandbox, in.Execution, from)
	switch {
	case err != nil:
		return "", err
	case in.Stream == "":
		return summarize(e)
	}
	rest, err := base64.StdEncoding.DecodeString(e.Stdout + e.Stderr) // one is empty
	if err != nil {
		return "", err
	}
	limit := int64(pageBytes)
	if e.Truncated {
		if limit = min(limit, keptStart-in.Offset); limit <= 0 {
			return "", errors.New(dropped)
		}
	}
	shown := head(rest, int(limit))
	reply := status(e) + "\n" + text(shown)
	if len(shown) < len(rest) {
		reply += fmt.Sprintf("\n[More follows: call read_output with offset %d.]", in.Offset+int64(len(shown)))
	}
	return reply, nil
}

const dropped = "the output was so long that the sandbox kept only its start and end; to get it all, redirect it to a file"

func status(e *apiv1.Execution) string {
	switch {
	case e.Status == apiv1.ExecRunning:
		return fmt.Sprintf("Running as execution %s, with pid %d.", e.ID, e.PID)
	case e.Status == apiv1.ExecTimeout:
		return "Killed at its timeout. Raise timeout_seconds, or run it in the background."
	case e.ExitCode == nil:
		return "Lost: the sandbox's processes ended. Its files are kept."
	}
	return fmt.Sprintf("Exit code %d.", *e.ExitCode)
}

// summarize fits an execution into a page. What one stream leaves of its half goes to the other.
func summarize(e *apiv1.Execution) (string, error) {
	stdout, outErr := base64.StdEncoding.DecodeString(e.Stdout)
	stderr, errErr := base64.StdEncoding.DecodeString(e.Stderr)
	reply := status(e)
	if e.Truncated {
		reply += " Note: " + dropped + "."
	}
	section := func(stream string, output []byte, other int) {
		if len(output) == 0 {
			return
		}
		reply = strings.TrimSuffix(reply, "\n") + "\n--- " + stream + " ---\n"
		room := pageBytes - min(other, pageBytes/2)
		if len(output) <= room {
			reply += text(output)
			return
		}
		start, end := head(output, room/2), tail(output, room/2)
		reply += fmt.Sprintf("%s\n[%d bytes were cut here. To see them, call read_output with execution %s, stream %s and offset %d.]\n%s",
			text(start), len(output)-len(start)-len(end), e.ID, stream, len(start), text(end))
	}
	section(apiv1.Stdout, stdout, len(stderr))
	section(apiv1.Stderr, stderr, len(stdout))
	return reply, errors.Join(outErr, errErr)
}
