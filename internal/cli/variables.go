package cli

import "github.com/spf13/cobra"

func variablesCommand() *cobra.Command { return &cobra.Command{Use: "env"} }
