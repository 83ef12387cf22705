package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/server"
)

func hostCommands() []*cobra.Command {
	return []*cobra.Command{serveCommand(), stopCommand(), doctorCommand(), purgeCommand(), clusterCommand()}
}

func hostImageCommands() []*cobra.Command { return []*cobra.Command{bootstrapCommand()} }

// guestUmask lets guests read what is shared with them.
const guestUmask = 0o022

// configured gives a command a server's or a node's settings, of which it lists those named, or all.
func configured(cmd *cobra.Command, flagsOf func(*server.Config) *pflag.FlagSet, run func(context.Context, *session, server.Config) error, listed ...string) *cobra.Command {
	var config server.Config
	flags := flagsOf(&config)
	cmd.Args = takes(0, 0)
	cmd.Flags().SortFlags = false
	if len(listed) == 0 {
		cmd.Flags().AddFlagSet(flags)
	}
	for _, name := range listed {
		cmd.Flags().AddFlag(flags.Lookup(name))
	}
	return offline(cmd, func(s *session, _ []string) error {
		if err := config.Fill(flags); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(s.ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		return run(ctx, s, config)
	})
}

func serveCommand() *cobra.Command {
	return configured(&cobra.Command{
		Use:   "serve",
		Short: "Run the server",
		Long: `Run the server, as root. The first start writes the admin key to admin.key in
the data folder. Sandboxes keep running when the server stops.

With --database-url, --object-store and --cluster-dir it is instead one of a
cluster's API replicas, which need neither root nor a data folder.

Each flag is also a variable (--data-dir is AMBERBOX_DATA_DIR) and a key of the
config file. A flag beats a variable, which beats the file.`,
	}, (*server.Config).Flags, func(ctx context.Context, s *session, config server.Config) error {
		syscall.Umask(guestUmask)
		return server.Run(ctx, config, server.Options{Log: s.stderr})
	})
}

func stopCommand() *cobra.Command {
	return configured(&cobra.Command{Use: "stop", Short: "Stop the server; its sandboxes keep running"}, (*server.Config).NodeFlags,
		func(ctx context.Context, s *session, config server.Config) error {
			stopped, err := server.Stop(ctx, config.DataDir)
			if err == nil && !stopped {
				s.notef("No server is running on %s.", config.DataDir)
			}
			return err
		}, "data-dir", "config")
}

func doctorCommand() *cobra.Command {
	return configured(&cobra.Command{Use: "doctor", Short: "Check that this host can run the server"}, (*server.Config).NodeFlags,
		func(_ context.Context, s *session, config server.Config) error {
			findings := server.Doctor(config)
			var report string
			var failure error
			for _, f := range findings {
				if f.OK {
					report += fmt.Sprintf("ok       %s\n", f.Name)
					continue
				}
				report += fmt.Sprintf("MISSING  %s: %s\n         Fix: %s\n", f.Name, f.Problem, f.Fix)
				failure = exitCode(exitFailure)
			}
			return errors.Join(s.result(findings, report[:len(report)-1]), failure)
		})
}

func purgeCommand() *cobra.Command {
	var yes bool
	cmd := configured(&cobra.Command{Use: "purge", Short: "End a stopped server's sandboxes and remove all its data"}, (*server.Config).NodeFlags,
		func(ctx context.Context, _ *session, config server.Config) error {
			if !yes {
				return fmt.Errorf("this removes every sandbox, snapshot, image and key in %s; add --yes to go ahead", config.DataDir)
			}
			return server.Purge(ctx, config)
		}, "data-dir", "pool-dir", "config")
	cmd.Flags().BoolVar(&yes, "yes", false, "confirm")
	return cmd
}

func bootstrapCommand() *cobra.Command {
	var output string
	var packages []string
	cmd := offline(&cobra.Command{Use: "bootstrap -o FILE", Short: "Build the base image as an archive", Args: takes(0, 0)},
		func(s *session, _ []string) error {
			ctx, stop := signal.NotifyContext(s.ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			return image.Bootstrap(ctx, output, s.stderr, packages...)
		})
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `file` to write")
	cmd.Flags().StringSliceVar(&packages, "include", nil, "also install these Debian `packages`")
	_ = cmd.MarkFlagRequired("output") // fails only for an unknown flag
	return cmd
}
