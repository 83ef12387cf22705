package cli

import (
	"context"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/internal/server"
)

// runsNode has the command run a node when it is given no subcommand.
func runsNode(cmd *cobra.Command) *cobra.Command {
	cmd.Long = `Run sandboxes for a cluster, as root, or manage the cluster's nodes.

Each flag is also a variable (--database-url is AMBERBOX_DATABASE_URL) and a key
of the config file. Give the database's URL in one of those, since a command
line is visible to the host's users.`
	return configured(cmd, (*server.Config).NodeFlags, func(ctx context.Context, s *session, config server.Config) error {
		syscall.Umask(guestUmask)
		return server.RunNode(ctx, config, server.Options{Log: s.stderr})
	})
}

func clusterCommand() *cobra.Command {
	var dataDir string
	create := offline(&cobra.Command{Use: "init DIR", Short: "Write the keys and certificates that a cluster's members share", Args: takes(1, 1)},
		func(s *session, args []string) error {
			if err := server.InitCluster(args[0], dataDir); err != nil {
				return err
			}
			s.notef("Give %s to every replica and node as --cluster-dir. The admin key is in %s there.\nBack it up: nothing that the cluster stores opens without it.", args[0], server.AdminKeyFile)
			return nil
		})
	create.Flags().StringVar(&dataDir, "from-data-dir", "", "take the keys of the single host whose data `folder` is to move")
	move := configured(&cobra.Command{
		Use: "move", Short: "Make a stopped single host the first node of a cluster",
		Long: `Copy a stopped single host's records into an empty database, and upload its
images, snapshots and suspended sandboxes. Give it the flags of "amberbox node",
and run that within the hour. Running sandboxes go on.`,
	}, (*server.Config).NodeFlags, func(ctx context.Context, s *session, config server.Config) error {
		syscall.Umask(guestUmask)
		if err := server.Move(ctx, config, server.Options{Log: s.stderr}); err != nil {
			return err
		}
		s.notef("Moved. Now run 'amberbox node' with the same flags, and start the replicas.")
		return nil
	})
	return parent("cluster", "Set up a cluster", create, move)
}
