package cli

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

func watchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch SANDBOX:PATH",
		Short: "Print the changes to a file or folder as they happen",
		Long: `Print the changes to a file or folder as they happen, until interrupted.

The first line says ready. Each later one is create, write, remove, rename or
chmod and a path; overflow means that changes may have been missed. With --json
each line is an object. Watching does not keep a sandbox awake.`,
		Example: `  amberbox watch -r dev:/workspace`,
		Args:    takes(1, 2), ValidArgsFunction: firstArg(completeSandbox),
	}
	recursive := cmd.Flags().BoolP("recursive", "r", false, "also watch the folders within, new ones included")
	return online(cmd, func(s *session, args []string) error {
		name, path, _ := strings.Cut(strings.Join(args, ":"), ":")
		if path == "" {
			path = "."
		}
		box, err := s.sandbox(name)
		if err != nil {
			return err
		}
		for event, err := range s.api.Watch(s.ctx, box.ID, path, *recursive) {
			switch {
			case err != nil:
			case s.json:
				err = json.NewEncoder(s.stdout).Encode(event)
			default:
				_, err = fmt.Fprintf(s.stdout, "%-8s %s\n", printable(event.Type), printable(event.Path))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
