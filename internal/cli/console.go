package cli

import "github.com/spf13/cobra"

func consoleCommand() *cobra.Command { return &cobra.Command{Use: "console"} }
