// Package cli is the amberbox command. Results go to stdout, and progress and
// errors to stderr. The commands in host_*.go act on this host; the others call
// a server through package client.
package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

const (
	exitFailure = 1
	// exitOwnFailure tells amberbox's failure from that of a command whose exit code it passes on.
	exitOwnFailure = 125
	exitNotFound   = 127
	// exitSignalBase plus a signal's number is the code of a process that the signal ended.
	exitSignalBase = 128
)

// passesExitCode annotates the commands that fail with exitOwnFailure.
const passesExitCode = "passes-exit-code"

// exitCode ends the process with that code and no message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Main runs a command line and returns the exit code.
func Main(args []string) int {
	root := rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	cmd.PrintErrln("amberbox:", printableLines(strings.ReplaceAll(strings.TrimSpace(err.Error()), "\t", "  ")))
	if _, ok := cmd.Annotations[passesExitCode]; ok {
		return exitOwnFailure
	}
	return exitFailure
}

func rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "amberbox",
		Short: "Run untrusted code in sandboxes that snapshot, suspend and restore",
		Long: `Amberbox runs untrusted code in sandboxes that snapshot, suspend and restore.

A SANDBOX is named by its name, its id, or a unique start of its id. The server
is the one in AMBERBOX_URL and AMBERBOX_API_KEY, else the one that "amberbox
login" saved, else this host's.`,
		Example: `  amberbox run -- python3 -c 'print(6 * 7)'
  amberbox create --name dev --allow pypi.org --allow files.pythonhosted.org
  amberbox exec dev -- pip install requests
  amberbox snapshot create dev --name ready
  amberbox run --from ready -- python3 -c 'import requests'`,
		Version:           version(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DefaultShellCompDirective: new(cobra.ShellCompDirectiveNoFileComp)},
	}
	root.SetFlagErrorFunc(usageError)
	// pflag writes this after every switch, which buries the flags' names.
	cobra.AddTemplateFunc("plainSwitches", strings.NewReplacer("[=true|false]", "             ").Replace)
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages", ".FlagUsages | plainSwitches"))
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Sandboxes", runCommand(), createCommand(), listCommand(), inspectCommand(), updateCommand(),
		suspendCommand(), resumeCommand(), extendCommand(), removeCommand())
	section("Commands and files", execCommand(), shellCommand(), executionsCommand(), logsCommand(), attachCommand(), killCommand(), copyCommand(), watchCommand())
	section("Snapshots and images", snapshotCommand(), diffCommand(), forkCommand(), rollbackCommand(), buildCommand(), imageCommand())
	section("Network", portCommand(), portForwardCommand(), eventsCommand(), policyCommand(), secretCommand())
	section("Accounts and nodes", loginCommand(), accountCommand(), groupCommand(), keyCommand(), usageCommand(), nodeCommand())
	section("Other ways in", consoleCommand(), mcpCommand(), variablesCommand())
	if host := hostCommands(); len(host) > 0 {
		section("This host", host...)
	}
	root.AddCommand(versionCommand(), launchCommand())
	return root
}

// parent returns a command that only holds others.
func parent(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Aliases: []string{name + "s"}, Short: short,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError(cmd, fmt.Errorf("unknown command %q", args[0]))
			}
			return cmd.Help()
		},
	}
	cmd.AddCommand(children...)
	return cmd
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nUsage: %s\nSee '%s --help'", err, cmd.UseLine(), cmd.CommandPath())
}

// many is the upper bound of a command that takes any number of arguments.
const many = int(^uint(0) >> 1)

// takes accepts from least to most arguments.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError(cmd, errors.New("an argument is missing"))
		case len(args) > most:
			return usageError(cmd, errors.New("too many arguments"))
		}
		return nil
	}
}
