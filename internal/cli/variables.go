package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/client"
)

func variablesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Print the variables that point an SDK at the server",
		Long:  "Print the variables that point an SDK at the server, for a shell to evaluate. They hold your key.",
		Example: `  eval "$(amberbox env)"
  eval "$(amberbox env --e2b)"`,
		Args: takes(0, 0),
	}
	e2b := cmd.Flags().Bool("e2b", false, "print those of E2B's SDKs")
	return online(cmd, func(s *session, _ []string) error {
		if _, err := s.api.Account(s.ctx); err != nil {
			return err
		}
		url, key := s.api.URL(), s.config.APIKey
		variables := map[string]string{client.EnvURL: url, client.EnvAPIKey: key}
		if *e2b {
			// With that domain, nothing falls back to E2B's own hosts.
			variables = map[string]string{"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": key, "E2B_DOMAIN": "localhost"}
		}
		var lines []string
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			lines = append(lines, fmt.Sprintf("export %s='%s'", name, strings.ReplaceAll(variables[name], "'", `'\''`)))
		}
		return s.result(variables, strings.Join(lines, "\n"))
	})
}
