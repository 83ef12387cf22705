package cli

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

var executionTable = table[apiv1.Execution]{
	header: []string{"ID", "STATUS", "STARTED", "COMMAND"},
	row: func(e apiv1.Execution) []string {
		status := e.Status
		if e.ExitCode != nil {
			status += fmt.Sprintf(" (%d)", *e.ExitCode)
		}
		return []string{e.ID, status, relative(&e.CreatedAt, blank), e.Command}
	},
}

func executionsCommand() *cobra.Command {
	return listing(&cobra.Command{
		Use:   "executions SANDBOX",
		Short: "List a sandbox's commands",
		Args:  takes(1, 1), ValidArgsFunction: firstArg(completeSandbox),
	}, executionTable, func(s *session, args []string) iter.Seq2[apiv1.Execution, error] {
		box, err := s.sandbox(args[0])
		if err != nil {
			return failedList[apiv1.Execution](err)
		}
		return s.api.Executions(s.ctx, box.ID)
	})
}

// onExecution makes cmd act on the execution that its arguments name. If they
// name none, that is the newest one that is running, else the newest.
func onExecution(cmd *cobra.Command, run func(s *session, sandboxID, id string) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = takes(1, 2), firstArg(completeSandbox)
	cmd.Long = cmd.Short + ".\n\nEXECUTION is what 'exec -d' printed. The default is the newest command that is\nstill running, or else the newest of all."
	return online(cmd, func(s *session, args []string) error {
		box, err := s.sandbox(args[0])
		if err != nil {
			return err
		}
		if len(args) == 2 {
			return run(s, box.ID, args[1])
		}
		executions, err := client.Collect(s.api.Executions(s.ctx, box.ID))
		if err != nil {
			return err
		}
		if len(executions) == 0 {
			return fmt.Errorf("sandbox %s has run no command", args[0])
		}
		for _, execution := range executions {
			if execution.Status == apiv1.ExecRunning {
				return run(s, box.ID, execution.ID)
			}
		}
		return run(s, box.ID, executions[0].ID)
	})
}

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs SANDBOX [EXECUTION]",
		Short: "Print a command's output",
		Example: `  amberbox exec -d dev -- npm test
  amberbox logs -f dev`,
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "go on until the command ends; Ctrl-C leaves it running")
	return onExecution(cmd, func(s *session, sandboxID, id string) error {
		if s.json {
			execution, err := s.api.Execution(s.ctx, sandboxID, id, apiv1.Attach{Wait: *follow})
			if err != nil {
				return err
			}
			return s.printJSON(execution)
		}
		show := s.showOutput
		if *follow {
			show = s.followOutput
		}
		execution, err := show(sandboxID, id)
		if err == nil && execution.Truncated {
			s.notef("amberbox: part of the output is missing")
		}
		return err
	})
}

func (s *session) showOutput(sandboxID, id string) (*apiv1.Execution, error) {
	execution, err := s.api.Execution(s.ctx, sandboxID, id, apiv1.Attach{Encoding: apiv1.EncodingBase64})
	if err != nil {
		return nil, err
	}
	write := func(w io.Writer, encoded string) error {
		_, err := io.Copy(w, base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
		return err
	}
	return execution, errors.Join(write(s.stdout, execution.Stdout), write(s.stderr, execution.Stderr))
}

func (s *session) followOutput(sandboxID, id string) (*apiv1.Execution, error) {
	process, err := s.api.Attach(s.ctx, sandboxID, id, client.Streams{Stdout: s.stdout, Stderr: s.stderr})
	if err != nil {
		return nil, err
	}
	return process.Wait()
}

func attachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:         "attach SANDBOX [EXECUTION]",
		Short:       "Bring a command to the foreground, with its output, signals and exit code",
		Annotations: map[string]string{passesExitCode: ""},
	}
	interactive := cmd.Flags().BoolP("interactive", "i", false, "pass stdin to a command that 'exec -d -i' started")
	return onExecution(cmd, func(s *session, sandboxID, id string) error {
		signals, release := catchSignals()
		defer release()
		return s.foreground(*interactive, signals, func(ctx context.Context, streams client.Streams) (*client.Process, error) {
			return s.api.Attach(ctx, sandboxID, id, streams)
		})
	})
}

func killCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "kill SANDBOX [EXECUTION]", Short: "Signal a command"}
	name := cmd.Flags().StringP("signal", "s", "KILL", "the signal's `name` or number; KILL ends all that the command started")
	return onExecution(cmd, func(s *session, sandboxID, id string) error {
		if err := s.api.Signal(s.ctx, sandboxID, id, *name); err != nil {
			return err
		}
		return s.result(map[string]string{"id": id, "signal": *name}, id)
	})
}
