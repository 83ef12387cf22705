package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/mcp"
	"github.com/amberbox/amberbox/internal/policy"
)

func mcpCommand() *cobra.Command {
	var create createFlags
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Give a model sandboxes, as an MCP server on stdin and stdout",
		Long: `Give a model sandboxes, as an MCP server on stdin and stdout.

The flags apply to each sandbox that the model creates. It stays in one group,
and cannot make or use a sandbox with a wider network policy.`,
		Example: `  amberbox mcp --network deny_all
  amberbox mcp --from ready --allow api.example.com --timeout 1h`,
		Args: takes(0, 0),
	}
	create.register(cmd, "timeout")
	return online(cmd, func(s *session, _ []string) (err error) {
		scope := &mcp.Scope{API: s.api, Widens: policy.Widens}
		if scope.Template, err = create.read(s); err != nil {
			return err
		}
		if given := scope.Template.NetworkPolicy; given != nil {
			if *given, err = policy.Normalize(*given); err != nil {
				return err
			}
		}
		if scope.Group, err = s.groupOrOwn(scope.Template.GroupID); err != nil {
			return err
		}
		return mcp.Serve(s.ctx, scope, s.stdin, s.stdout)
	})
}

// groupOrOwn returns the group ref or, if that is empty, the one in which the key's sandboxes are made.
func (s *session) groupOrOwn(ref string) (apiv1.Group, error) {
	groups, err := client.Collect(s.api.Groups(s.ctx))
	if err != nil {
		return apiv1.Group{}, err
	}
	for _, group := range groups {
		// A key that is bound to a group sees no other.
		if group.ID == ref || group.Name == ref || ref == "" && (group.Default || len(groups) == 1) {
			return group, nil
		}
	}
	return apiv1.Group{}, errors.New("--group names no group of this key; 'amberbox group ls' lists them")
}
