package cli

import (
	"iter"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

func keyCommand() *cobra.Command {
	var account string
	keys := func(s *session) (client.Keys, error) {
		if account == "" {
			return s.api.Keys(), nil
		}
		id, err := s.accountID(account)
		return s.api.Admin().Keys(id), err
	}
	cmd := parent("key", "Manage API keys",
		keyCreateCommand(keys),
		listing(&cobra.Command{Use: "ls", Short: "List keys"}, keyTable, func(s *session, _ []string) iter.Seq2[apiv1.Key, error] {
			keys, err := keys(s)
			if err != nil {
				return failedList[apiv1.Key](err)
			}
			return keys.List(s.ctx)
		}),
		removing(&cobra.Command{Use: "rm ID...", Short: "Revoke keys"}, func(s *session, id string) error {
			keys, err := keys(s)
			if err != nil {
				return err
			}
			return keys.Delete(s.ctx, id)
		}),
	)
	cmd.PersistentFlags().StringVar(&account, "account", "", "admin only: the keys of another `account`")
	return cmd
}

var keyTable = table[apiv1.Key]{
	header: []string{"ID", "NAME", "ENDS IN", "ACCESS", "GROUP", "CREATED"},
	row: func(key apiv1.Key) []string {
		access := "full"
		if key.Admin {
			access = "admin"
		} else if key.ReadOnly {
			access = "read-only"
		}
		return []string{key.ID, orBlank(key.Name), key.Hint, access, orBlank(key.GroupID), relative(&key.CreatedAt, blank)}
	},
}

func keyCreateCommand(keys func(*session) (client.Keys, error)) *cobra.Command {
	var req apiv1.CreateKey
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Add a key and print it, for the only time",
		Example: `  amberbox key create --name ci --group evals
  amberbox key create --account acme`,
		Args: takes(0, 0),
	}
	cmd.Flags().StringVar(&req.Name, "name", "", "the key's `name`")
	completedFlag(cmd, &req.GroupID, "group", "bind it to one `group`", completeGroup)
	cmd.Flags().BoolVar(&req.ReadOnly, "read-only", false, "let it change nothing")
	return online(cmd, func(s *session, _ []string) error {
		keys, err := keys(s)
		if err != nil {
			return err
		}
		key, err := keys.Create(s.ctx, req)
		if err != nil {
			return err
		}
		s.notef("Created %s. Store the key now: it cannot be shown again.", key.ID)
		return s.result(key, key.Key)
	})
}
