package cli

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

func eventsCommand() *cobra.Command {
	var filter apiv1.EventFilter
	cmd := &cobra.Command{
		Use:   "events SANDBOX",
		Short: "Show a sandbox's log, with what the network refused and why",
		Example: `  amberbox events dev
  amberbox events dev --denied`,
		Args: takes(1, 1), ValidArgsFunction: firstArg(completeSandbox),
	}
	denied := cmd.Flags().Bool("denied", false, "show only refused traffic")
	completedFlag(cmd, &filter.Type, "type", "show one `type`, or one family such as egress", oneOf("sandbox", "snapshot", "command", "process", "policy", "egress"))
	cmd.MarkFlagsMutuallyExclusive("denied", "type")
	return online(cmd, func(s *session, args []string) error {
		box, err := s.sandbox(args[0])
		if err != nil {
			return err
		}
		if *denied {
			filter.Type = apiv1.EventEgressDenied
		}
		events, err := client.Collect(s.api.Events(s.ctx, box.ID, filter))
		if err != nil {
			return err
		}
		slices.Reverse(events)
		if s.json {
			return s.printJSON(events)
		}
		rows := [][]string{{"TIME", "TYPE", "COUNT", "DETAIL"}}
		for _, event := range events {
			rows = append(rows, []string{event.CreatedAt.Local().Format(time.DateTime), event.Type, fmt.Sprint(event.Count), describeEvent(event)})
		}
		return s.printRows(rows)
	})
}

func describeEvent(event apiv1.Event) string {
	verdict := event.Egress
	if verdict == nil {
		return event.Message
	}
	text := verdict.Protocol + " " + cmp.Or(verdict.Host, verdict.Address)
	if verdict.Port != 0 {
		text += fmt.Sprintf(":%d", verdict.Port)
	}
	if verdict.Reason != "" {
		text += " (" + verdict.Reason + ")"
	}
	return text
}
