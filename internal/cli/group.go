package cli

import (
	"fmt"
	"iter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
)

func groupCommand() *cobra.Command {
	return parent("group", "Manage groups, which bound the sandboxes in them",
		groupCreateCommand(),
		listing(&cobra.Command{Use: "ls", Short: "List groups"}, groupTable,
			func(s *session, _ []string) iter.Seq2[apiv1.Group, error] { return s.api.Groups(s.ctx) }),
		inspecting(&cobra.Command{Use: "inspect GROUP...", Short: "Print groups as JSON", ValidArgsFunction: completeGroup},
			func(s *session, ref string) (*apiv1.Group, error) { return s.api.Group(s.ctx, ref) }),
		groupUpdateCommand(),
		removing(&cobra.Command{Use: "rm GROUP...", Short: "Delete groups", ValidArgsFunction: completeGroup},
			func(s *session, ref string) error { return s.api.DeleteGroup(s.ctx, ref) }),
	)
}

var groupTable = table[apiv1.Group]{
	header: []string{"ID", "NAME", "CONCURRENCY", "CEILING", "DEFAULT POLICY"},
	row: func(g apiv1.Group) []string {
		return []string{g.ID, g.Name, limit(g.ConcurrencyLimit, humanize.Comma), summarizePolicy(g.NetworkCeiling), summarizePolicy(g.DefaultNetworkPolicy)}
	},
}

const groupPolicies = `

The --ceiling flags describe the network ceiling, which the traffic of every
sandbox in the group must pass as well as its own policy. The --default flags
describe the policy of a sandbox that names none.`

// groupFlags are the settings of a group.
type groupFlags struct {
	concurrency       int64
	ceiling, fallback policyFlags
	openCIDRs         []string
}

func (f *groupFlags) register(cmd *cobra.Command) {
	cmd.Long = cmd.Short + "." + groupPolicies
	cmd.Flags().Int64Var(&f.concurrency, "concurrency", 0, "how many sandboxes may run at once; 0 leaves it to the plan")
	f.ceiling.register(cmd, "ceiling-")
	f.fallback.register(cmd, "default-")
	cmd.Flags().StringSliceVar(&f.openCIDRs, "open-cidr", nil, "admin only: a private `CIDR` that policies may allow (repeatable)")
}

func (f *groupFlags) read(s *session) (req apiv1.GroupFields, err error) {
	req = apiv1.GroupFields{ConcurrencyLimit: given(s.flags, "concurrency", f.concurrency), OpenCIDRs: f.openCIDRs}
	if req.NetworkCeiling, err = policyField(s, &f.ceiling, "no-ceiling"); err != nil {
		return req, err
	}
	req.DefaultNetworkPolicy, err = policyField(s, &f.fallback, "no-default-policy")
	return req, err
}

// policyField returns the policy that flags give, or its removal if the command has removeFlag and it is set.
func policyField(s *session, flags *policyFlags, removeFlag string) (apiv1.PolicyField, error) {
	policy, err := flags.read(s)
	remove, _ := s.flags.GetBool(removeFlag)
	if policy != nil && remove {
		err = fmt.Errorf("--%s cannot go with flags that describe that policy", removeFlag)
	}
	return apiv1.PolicyField{Set: policy != nil || remove, Policy: policy}, err
}

func groupCreateCommand() *cobra.Command {
	var flags groupFlags
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Add a group and print its id",
		Example: `  amberbox group create evals --concurrency 50 --ceiling-allow pypi.org --default-network deny_all`,
		Args:    takes(1, 1),
	}
	flags.register(cmd)
	return online(cmd, func(s *session, args []string) error {
		req, err := flags.read(s)
		if err != nil {
			return err
		}
		req.Name = &args[0]
		group, err := s.api.CreateGroup(s.ctx, req)
		if err != nil {
			return err
		}
		return s.result(group, group.ID)
	})
}

func groupUpdateCommand() *cobra.Command {
	var flags groupFlags
	cmd := &cobra.Command{
		Use:     "update GROUP",
		Short:   "Change a group",
		Example: `  amberbox group update evals --concurrency 100 --no-ceiling`,
		Args:    takes(1, 1), ValidArgsFunction: firstArg(completeGroup),
	}
	name := cmd.Flags().String("name", "", "the new `name`")
	flags.register(cmd)
	cmd.Flags().Bool("no-ceiling", false, "remove the network ceiling")
	cmd.Flags().Bool("no-default-policy", false, "remove the default policy")
	closeCIDRs := cmd.Flags().Bool("no-open-cidrs", false, "admin only: shut the private ranges again")
	cmd.MarkFlagsMutuallyExclusive("open-cidr", "no-open-cidrs")
	return online(cmd, func(s *session, args []string) error {
		if err := s.needChange(); err != nil {
			return err
		}
		req, err := flags.read(s)
		if err != nil {
			return err
		}
		req.Name = given(s.flags, "name", *name)
		if *closeCIDRs {
			req.OpenCIDRs = []string{}
		}
		group, err := s.api.UpdateGroup(s.ctx, args[0], req)
		if err != nil {
			return err
		}
		return s.result(group, group.ID)
	})
}
