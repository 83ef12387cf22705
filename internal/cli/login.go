package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/client"
)

func keyFromEnv() string { return strings.TrimSpace(os.Getenv(client.EnvAPIKey)) }

func loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "login",
		Short: "Check a server's URL and key, and save them",
		Long: `Check a server's URL and key, and save them in a file that only you can read.

The key is read from stdin, or asked for on a terminal.`,
		Example: `  amberbox login --url https://sandboxes.example.com
  sudo cat /var/lib/amberbox/admin.key | amberbox login`,
		Args: takes(0, 0),
	}
	url := cmd.Flags().String("url", "", "the server's `URL` (default: "+client.EnvURL+", else this host's server)")
	return offline(cmd, func(s *session, _ []string) error {
		// The saved URL is no default: a new key must not go to an old server unasked.
		api, err := client.New(client.Config{URL: cmp.Or(*url, os.Getenv(client.EnvURL), thisHost().url())})
		if err != nil {
			return err
		}
		key, err := s.readSecret("API key for " + api.URL())
		if err != nil {
			return err
		}
		if err := s.use(client.Config{URL: api.URL(), APIKey: strings.TrimSpace(key)}); err != nil {
			return err
		}
		account, err := s.api.Account(s.ctx)
		if err != nil {
			s.api = nil // The usual advice, to log in, would not help.
			return fmt.Errorf("log in to %s: %w", api.URL(), err)
		}
		if err := s.config.Save(); err != nil {
			return fmt.Errorf("save the login: %w", err)
		}
		if keyFromEnv() != "" {
			s.notef("%s is set, and takes precedence over the saved key.", client.EnvAPIKey)
		}
		return s.result(account, fmt.Sprintf("Logged in to %s as %s", api.URL(), account.Name))
	})
}
