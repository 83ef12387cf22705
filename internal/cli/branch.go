package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
)

// maxCopies is the most that the server forks at once.
const maxCopies = 100

func forkCommand() *cobra.Command {
	var settings settingFlags
	cmd := &cobra.Command{
		Use:   "fork SANDBOX",
		Short: "Start copies of a sandbox and print their ids",
		Long: `Start copies of a sandbox and print their ids.

Copies have its files, processes, network policy, timers, env and secrets. With
--name and several copies, they are numbered: NAME-1, NAME-2 and so on.`,
		Example: `  amberbox fork dev -n 3 --name try
  amberbox fork dev --no-credentials --network deny_all`,
		Args: takes(1, 1), ValidArgsFunction: firstArg(completeSandbox),
	}
	count := cmd.Flags().IntP("count", "n", 1, "how many copies")
	noProcesses := cmd.Flags().Bool("no-processes", false, "copy only the disk")
	noCredentials := cmd.Flags().Bool("no-credentials", false, "leave out the source's env and secrets")
	settings.register(cmd, "timeout")
	return online(cmd, func(s *session, args []string) error {
		if *count < 1 || *count > maxCopies {
			return fmt.Errorf("--count must be from 1 to %d", maxCopies)
		}
		overrides, readErr := settings.read(s)
		source, err := s.sandbox(args[0])
		if err := errors.Join(readErr, err); err != nil {
			return err
		}
		req := apiv1.Fork{Each: make([]apiv1.Copy, *count), Overrides: overrides}
		req.Processes = given(s.flags, "no-processes", !*noProcesses)
		if *noCredentials {
			req.InheritEnv, req.Secrets = new(false), append([]string{}, req.Secrets...)
		}
		for i := range req.Each {
			if req.Name != "" && *count > 1 {
				req.Each[i].Name = fmt.Sprint(req.Name, "-", i+1)
			}
		}
		copies, err := s.api.Fork(s.ctx, source.ID, req)
		if err != nil {
			return err
		}
		ids := make([]string, len(copies))
		for i, c := range copies {
			ids[i] = c.ID
		}
		return s.result(copies, strings.Join(ids, "\n"))
	})
}

func rollbackCommand() *cobra.Command {
	var policy policyFlags
	cmd := &cobra.Command{
		Use:   "rollback SANDBOX SNAPSHOT",
		Short: "Return a sandbox to a snapshot's state",
		Long: `Return a sandbox to the state of one of its own snapshots, or its ancestors'.

Its id, URLs and settings stay. If its network policy is wider than the
snapshot's, name the one that it is to have.`,
		Example: `  amberbox rollback dev ready`,
		Args:    takes(2, 2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return completeSandbox(cmd, args, typed)
			}
			return firstArg(completeSnapshot)(cmd, args[1:], typed)
		},
	}
	noProcesses := cmd.Flags().Bool("no-processes", false, "take only the snapshot's disk")
	policy.register(cmd, "")
	return online(cmd, func(s *session, args []string) error {
		named, readErr := policy.read(s)
		box, err := s.sandbox(args[0])
		if err := errors.Join(readErr, err); err != nil {
			return err
		}
		box, err = s.api.Rollback(s.ctx, box.ID, apiv1.Rollback{
			SnapshotID: args[1], NetworkPolicy: named, Processes: given(s.flags, "no-processes", !*noProcesses),
		})
		if err != nil {
			return err
		}
		return s.result(box, box.ID)
	})
}
