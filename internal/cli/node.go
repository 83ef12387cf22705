package cli

import (
	"context"
	"iter"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// nodeCommand manages a cluster's nodes and, on a host that can, runs one.
func nodeCommand() *cobra.Command {
	cordon := func(use, short string, call func(client.Admin, context.Context, string) (*apiv1.Node, error)) *cobra.Command {
		return online(&cobra.Command{Use: use, Short: short, Args: takes(1, 1)}, func(s *session, args []string) error {
			n, err := call(s.api.Admin(), s.ctx, args[0])
			if err != nil {
				return err
			}
			return s.result(n, n.Name)
		})
	}
	return runsNode(parent("node", "Run or manage a cluster's nodes",
		listing(&cobra.Command{Use: "ls", Short: "List nodes"}, nodeTable, func(s *session, _ []string) iter.Seq2[apiv1.Node, error] {
			return s.api.Admin().Nodes(s.ctx)
		}),
		cordon("drain NODE", "Close a node, and move its sandboxes away with their processes", client.Admin.DrainNode),
		cordon("undrain NODE", "Open a drained node again", client.Admin.UndrainNode),
		removing(&cobra.Command{Use: "rm NODE...", Short: "Forget lost nodes, and the files that only they have"}, func(s *session, node string) error {
			return s.api.Admin().DeleteNode(s.ctx, node)
		}),
	))
}

var nodeTable = table[apiv1.Node]{
	header: []string{"NAME", "STATUS", "ADDRESS", "RUNNING", "FREE MEMORY", "FREE DISK", "SEEN"},
	row: func(n apiv1.Node) []string {
		if n.Status == apiv1.NodeReady && !n.Open {
			n.Status = "closed"
		}
		return []string{
			n.Name, n.Status, n.Address, strconv.FormatInt(n.Running, 10),
			humanize.IBytes(uint64(n.FreeMemoryBytes)), humanize.IBytes(uint64(n.FreeDiskBytes)), relative(&n.SeenAt, blank),
		}
	},
}
