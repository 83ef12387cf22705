//go:build !linux

package cli

import "github.com/spf13/cobra"

func hostCommands() []*cobra.Command { return nil }

func hostImageCommands() []*cobra.Command { return nil }

func runsNode(cmd *cobra.Command) *cobra.Command { return cmd }
