package cli

import (
	"context"
	"errors"
	"iter"
	"maps"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// onSandbox turns a call that needs a sandbox's id into one that takes any of its names.
func onSandbox[T any](call func(s *session, id string) (*T, error)) func(*session, string) (*T, error) {
	return func(s *session, ref string) (*T, error) {
		box, err := s.sandbox(ref)
		if err != nil {
			return nil, err
		}
		return call(s, box.ID)
	}
}

func createCommand() *cobra.Command {
	var flags createFlags
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Start a sandbox and print its id",
		Example: `  amberbox create --name dev --env-file .env
  amberbox create --image python:3.13 --allow pypi.org --allow files.pythonhosted.org
  amberbox create --from ready --timeout 0 --idle-timeout 5m --retention 90d`,
		Args: takes(0, 0),
	}
	flags.register(cmd, "timeout")
	return online(cmd, func(s *session, _ []string) error {
		req, err := flags.read(s)
		if err != nil {
			return err
		}
		if err := s.ensureImage(req.Image); err != nil {
			return err
		}
		box, err := s.api.CreateSandbox(s.ctx, req)
		if err != nil {
			return err
		}
		return s.result(box, box.ID)
	})
}

var sandboxTable = table[apiv1.Sandbox]{
	header: []string{"ID", "NAME", "STATUS", "IMAGE", "SIZE", "NETWORK", "CREATED"},
	row: func(box apiv1.Sandbox) []string {
		return []string{box.ID, orBlank(box.Name), string(box.Status), box.Image, box.Size, summarizePolicy(&box.NetworkPolicy), relative(&box.CreatedAt, blank)}
	},
}

func listCommand() *cobra.Command {
	var filter apiv1.SandboxFilter
	cmd := &cobra.Command{
		Use: "ls", Aliases: []string{"ps"},
		Short: "List sandboxes",
		Example: `  amberbox ls --status suspended
  amberbox rm $(amberbox ls -q --label job=42)`,
	}
	all := cmd.Flags().BoolP("all", "a", false, "include deleted ones")
	cmd.Flags().StringSliceVar(&filter.Status, "status", nil, "only those with this `status` (repeatable)")
	cmd.Flags().StringVar(&filter.Name, "name", "", "only those with this `name`")
	cmd.Flags().StringArrayVarP(&filter.Metadata, "label", "l", nil, "only those with metadata `KEY=VALUE` (repeatable)")
	completedFlag(cmd, &filter.GroupID, "group", "only those in this `group`", completeGroup)
	return listing(cmd, sandboxTable, func(s *session, _ []string) iter.Seq2[apiv1.Sandbox, error] {
		if *all && filter.Status == nil {
			for _, status := range []apiv1.Status{
				apiv1.Provisioning, apiv1.Running, apiv1.Suspending, apiv1.Suspended, apiv1.Resuming, apiv1.Deleting, apiv1.Gone, apiv1.Failed,
			} {
				filter.Status = append(filter.Status, string(status))
			}
		}
		return s.api.Sandboxes(s.ctx, filter)
	})
}

func inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "inspect SANDBOX...",
		Short:             "Print sandboxes as JSON",
		Example:           `  amberbox inspect dev | jq .network_policy`,
		ValidArgsFunction: completeSandbox,
	}
	metrics := cmd.Flags().Bool("metrics", false, "print the CPU, memory and disk in use instead")
	return inspecting(cmd, func(s *session, ref string) (*any, error) {
		box, err := s.sandbox(ref)
		if err != nil || !*metrics {
			return new(any(box)), err
		}
		used, err := s.api.Metrics(s.ctx, box.ID)
		return new(any(used)), err
	})
}

// transition makes cmd apply a call to each sandbox that it names.
func transition(cmd *cobra.Command, call func(*client.Client, context.Context, string) (*apiv1.Sandbox, error)) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = takes(1, many), completeSandbox
	apply := onSandbox(func(s *session, id string) (*apiv1.Sandbox, error) { return call(s.api, s.ctx, id) })
	return online(cmd, func(s *session, args []string) error {
		return each(args, func(ref string) error {
			box, err := apply(s, ref)
			if err != nil {
				return err
			}
			return s.result(box, ref)
		})
	})
}

func suspendCommand() *cobra.Command {
	return transition(&cobra.Command{Use: "suspend SANDBOX...", Short: "Write sandboxes to disk with their processes, and free their memory"}, (*client.Client).Suspend)
}

func resumeCommand() *cobra.Command {
	return transition(&cobra.Command{Use: "resume SANDBOX...", Short: "Wake suspended sandboxes"}, (*client.Client).Resume)
}

func removeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm SANDBOX...", Aliases: []string{"remove", "delete"}, Short: "Delete sandboxes and their disks; their snapshots stay"}
	cmd.Flags().BoolP("force", "f", false, "has no effect, since rm works in every state")
	return transition(cmd, (*client.Client).DeleteSandbox)
}

func extendCommand() *cobra.Command {
	return online(&cobra.Command{
		Use:     "extend SANDBOX DURATION",
		Short:   "Put off a sandbox's runtime limit, and print the new one",
		Example: `  amberbox extend dev 2h`,
		Args:    takes(2, 2), ValidArgsFunction: firstArg(completeSandbox),
	}, func(s *session, args []string) error {
		var more *int64
		if err := seconds(&more).Set(args[1]); err != nil {
			return err
		}
		if *more == 0 {
			return errors.New("the duration must be more than 0; 'amberbox update --timeout 0' removes the limit")
		}
		box, err := s.sandbox(args[0])
		if err != nil {
			return err
		}
		if box, err = s.api.Extend(s.ctx, box.ID, apiv1.ExtendSandbox{AdditionalSeconds: *more}); err != nil {
			return err
		}
		return s.result(box, timestamp(box.ExpiresAt))
	})
}

func updateCommand() *cobra.Command {
	var settings settingFlags
	cmd := &cobra.Command{
		Use:   "update SANDBOX",
		Short: "Change a sandbox's name, labels, env, secrets, network policy or timers",
		Long: `Change a sandbox's name, labels, env, secrets, network policy or timers.

Labels and env are merged with those it has. The network flags replace its whole
policy, and cut the open connections that the new one forbids. --secret replaces
its secrets.`,
		Example: `  amberbox update dev --network deny_all
  amberbox update dev --idle-timeout 1h -e DEBUG=1 --unset-env TOKEN`,
		Args: takes(1, 1), ValidArgsFunction: firstArg(completeSandbox),
	}
	settings.register(cmd, "timeout")
	unsetEnv := cmd.Flags().StringSlice("unset-env", nil, "remove a variable by its `KEY` (repeatable)")
	unsetLabels := cmd.Flags().StringArray("unset-label", nil, "remove a label by its `KEY` (repeatable)")
	noSecrets := cmd.Flags().Bool("no-secrets", false, "remove all its secrets")
	cmd.MarkFlagsMutuallyExclusive("secret", "no-secrets")
	return online(cmd, func(s *session, args []string) error {
		if err := s.needChange(); err != nil {
			return err
		}
		changes, err := settings.read(s)
		if err != nil {
			return err
		}
		box, err := s.sandbox(args[0])
		if err != nil {
			return err
		}
		req := apiv1.UpdateSandbox{
			Name: given(s.flags, "name", changes.Name), Env: map[string]*string{}, Secrets: changes.Secrets, Restrictions: changes.Restrictions,
		}
		if *noSecrets {
			req.Secrets = []string{}
		}
		for key, value := range changes.Env {
			req.Env[key] = &value
		}
		for _, key := range *unsetEnv {
			req.Env[key] = nil
		}
		if len(changes.Metadata)+len(*unsetLabels) > 0 {
			req.Metadata = map[string]string{}
			maps.Copy(req.Metadata, box.Metadata)
			maps.Copy(req.Metadata, changes.Metadata)
			for _, key := range *unsetLabels {
				delete(req.Metadata, key)
			}
		}
		if box, err = s.api.UpdateSandbox(s.ctx, box.ID, req); err != nil {
			return err
		}
		return s.result(box, args[0])
	})
}
