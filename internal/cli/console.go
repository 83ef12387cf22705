package cli

import (
	"net/http"
	"net/url"
	"os/exec"
	"runtime"
	"time"

	"github.com/spf13/cobra"
)

func consoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Open the web console, signed in with your key",
		Long: `Open the web console, signed in with your key, and print the link.

The link signs in one browser, within two minutes. It does not hold the key.`,
		Args: takes(0, 0),
	}
	noOpen := cmd.Flags().Bool("no-open", false, "only print the link")
	return online(cmd, func(s *session, _ []string) error {
		var link struct {
			Code      string    `json:"code"`
			ExpiresAt time.Time `json:"expires_at"`
		}
		if err := s.api.Do(s.ctx, http.MethodPost, "/console/links", nil, &link); err != nil {
			return err
		}
		address := s.api.URL() + "/console/sign-in#" + url.PathEscape(link.Code)
		if !*noOpen && browser(address).Start() != nil {
			s.notef("No browser could be started. Open this link within two minutes:")
		}
		return s.result(map[string]any{"url": address, "expires_at": link.ExpiresAt}, address)
	})
}

// browser returns the command that shows an address in the user's browser.
func browser(address string) *exec.Cmd {
	switch runtime.GOOS {
	case "darwin":
		return exec.Command("open", address)
	case "windows":
		return exec.Command("rundll32", "url.dll,FileProtocolHandler", address)
	}
	return exec.Command("xdg-open", address)
}
