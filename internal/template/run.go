package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

const (
	// scriptFile is in memory, so no snapshot of the disk holds it.
	scriptFile = "/dev/shm/amberbox-heredoc"
	// maxRefusals is how many refused hosts a failure names.
	maxRefusals = 5
)

// running is the action of RUN.
type running struct {
	Argv   []string
	Script string // what scriptFile is to hold, if anything
	Cwd    string // set by WORKDIR, so that a user who cannot enter it is an error
	Args   variables
}

func planRun(c instructions.RunCommand, s *scope) (*running, error) {
	r := &running{Argv: c.CmdLine, Cwd: s.defaults.Cwd, Args: layered(s.args)}
	maps.DeleteFunc(r.Args, func(name, _ string) bool { _, set := s.defaults.Env[name]; return set })
	if len(c.CmdLine) == 0 {
		return nil, errors.New("RUN has no command")
	}
	if !c.PrependShell {
		return r, nil
	}
	script := strings.Join(c.CmdLine, " ")
	if len(c.Files) == 1 && parser.MustParseHeredoc(script) != nil { // The heredoc is the script.
		if script = c.Files[0].Data; c.Files[0].Chomp {
			script = parser.ChompHeredocContent(script)
		}
		if rest, ok := strings.CutPrefix(script, "#!"); ok {
			interpreter, _, _ := strings.Cut(rest, "\n")
			r.Argv, r.Script = append(strings.Fields(interpreter), scriptFile), script
			return r, nil
		}
	} else {
		for _, heredoc := range c.Files {
			script += "\n" + heredoc.Data + heredoc.Name
		}
	}
	r.Argv = []string{"/bin/sh", "-c", script}
	return r, nil
}

func (r *running) apply(ctx context.Context, b *builder, sandboxID string) error {
	if r.Script != "" {
		if err := b.api.WriteFile(ctx, sandboxID, scriptFile, []byte(r.Script)); err != nil {
			return err
		}
	}
	// The build's env goes with the command, because a snapshot would store the sandbox's.
	result, err := b.api.Run(ctx, sandboxID, apiv1.Exec{Argv: r.Argv, Cwd: r.Cwd, Env: layered(r.Args, b.Env), TimeoutMS: new(int64(0))},
		client.Streams{Stdout: b.Output, Stderr: b.Output})
	if err != nil || succeeded(result) {
		return err
	}
	return fmt.Errorf("the command %s%s", outcome(result), b.refusals(ctx, sandboxID, "--build-allow"))
}

func succeeded(e *apiv1.Execution) bool { return e.ExitCode != nil && *e.ExitCode == 0 }

// outcome says how a command ended.
func outcome(e *apiv1.Execution) string {
	if e.ExitCode == nil {
		return "was lost, as its sandbox died"
	}
	return fmt.Sprintf("ended with exit code %d", *e.ExitCode)
}

// refusals returns a line on what a sandbox's policy has refused, if anything, for the end of an error.
func (b *builder) refusals(ctx context.Context, sandboxID, flag string) string {
	var hosts []string
	for event, err := range b.api.Events(ctx, sandboxID, apiv1.EventFilter{Type: apiv1.EventEgressDenied}) {
		if err != nil || len(hosts) == maxRefusals {
			break
		}
		if host := cmp.Or(event.Egress.Host, event.Egress.Address); !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	if len(hosts) == 0 {
		return ""
	}
	return fmt.Sprintf("\nThe network refused %s; %s opens a host", strings.Join(hosts, ", "), flag)
}
