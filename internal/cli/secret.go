package cli

import (
	"errors"
	"fmt"
	"iter"
	"os"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

func secretCommand() *cobra.Command {
	var group string
	set, list, remove := secretSetCommand(&group),
		listing(&cobra.Command{Use: "ls", Short: "List secrets, without their values"}, secretTable,
			func(s *session, _ []string) iter.Seq2[apiv1.Secret, error] {
				group, err := s.groupOrDefault(group)
				if err != nil {
					return failedList[apiv1.Secret](err)
				}
				return s.api.Secrets(s.ctx, group)
			}),
		removing(&cobra.Command{Use: "rm NAME...", Short: "Delete secrets"}, func(s *session, name string) error {
			group, err := s.groupOrDefault(group)
			if err != nil {
				return err
			}
			return s.api.DeleteSecret(s.ctx, group, name)
		})
	cmd := parent("secret", "Manage credentials that the gateway adds to requests", set, list, remove)
	cmd.PersistentFlags().StringVar(&group, "group", "", "the secrets' `group` (default: the key's, else the default group)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("group", completeGroup))
	return cmd
}

var secretTable = table[apiv1.Secret]{
	header: []string{"NAME", "HOST", "HEADER", "USERNAME", "CREATED"},
	row: func(secret apiv1.Secret) []string {
		return []string{secret.Name, secret.Host, secret.Header, orBlank(secret.Username), relative(&secret.CreatedAt, blank)}
	},
}

func secretSetCommand(group *string) *cobra.Command {
	var req apiv1.PutSecret
	cmd := &cobra.Command{
		Use:   "set NAME --host HOST",
		Short: "Create or replace a secret, with its value from stdin or a variable",
		Long: `Create or replace a secret, with its value from stdin or a variable.

The gateway sets the header to the value on HTTPS requests to the host, for
sandboxes made with --secret NAME. The sandbox never holds the value, and its
network policy must still allow the host.`,
		Example: `  echo "Bearer $TOKEN" | amberbox secret set api --host api.example.com
  amberbox secret set git --host git.example.com --username me --from-env GIT_TOKEN
  amberbox run --secret api --allow api.example.com -- curl https://api.example.com`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return errors.New("a value on the command line is visible to others; pipe it to stdin, or use --from-env")
			}
			return takes(1, 1)(cmd, args)
		},
	}
	cmd.Flags().StringVar(&req.Host, "host", "", "the exact `host` whose requests get the header (required)")
	cmd.Flags().StringVar(&req.Header, "header", "", "the header's `name` (default Authorization)")
	cmd.Flags().StringVar(&req.Username, "username", "", "send the value as the Basic password of this `user`, as git needs")
	variable := cmd.Flags().String("from-env", "", "take the value from the variable of this `name`")
	cobra.CheckErr(cmd.MarkFlagRequired("host"))
	return online(cmd, func(s *session, args []string) error {
		group, err := s.groupOrDefault(*group)
		if err != nil {
			return err
		}
		req.Name = args[0]
		if *variable == "" {
			req.Value, err = s.readSecret("secret's value")
		} else if req.Value = os.Getenv(*variable); req.Value == "" {
			// The argument is not quoted: it may be the value itself, by mistake.
			err = errors.New("--from-env names a variable that is empty or not exported; give its name, without a $")
		}
		if err != nil {
			return err
		}
		secret, err := s.api.PutSecret(s.ctx, group, req)
		if err != nil {
			return err
		}
		return s.result(secret, secret.Name)
	})
}

// groupOrDefault returns group, or if that is empty the one in which the key creates sandboxes.
func (s *session) groupOrDefault(group string) (string, error) {
	if group != "" {
		return group, nil
	}
	groups, err := client.Collect(s.api.Groups(s.ctx))
	if err != nil {
		return "", err
	}
	for _, group := range groups {
		if group.Default || len(groups) == 1 {
			return group.ID, nil
		}
	}
	return "", fmt.Errorf("none of the %d groups is the default; name one with --group", len(groups))
}
