package cli

import (
	"fmt"
	"iter"
	"math/big"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
)

func accountCommand() *cobra.Command {
	cmd := online(&cobra.Command{
		Use: "account", Aliases: []string{"accounts"},
		Short: "Show your plan, limits and balance; with the admin key, manage accounts",
		Args:  cobra.NoArgs,
	}, func(s *session, _ []string) error {
		account, err := s.api.Account(s.ctx)
		if err != nil {
			return err
		}
		if s.json {
			return s.printJSON(account)
		}
		plan := account.Limits
		return s.printRows([][]string{
			{"Account", account.Name + " (" + account.ID + ")"},
			{"Server", s.api.URL()},
			{"Plan", account.Plan},
			{"Balance", formatCredit(account.BalanceMicros)},
			{"Sandboxes in a group", limit(plan.GroupSandboxes, humanize.Comma)},
			{"Sandboxes in all", limit(plan.AccountSandboxes, humanize.Comma)},
			{"Runtime", limit(plan.MaxTimeoutSeconds, formatSeconds)},
			{"Snapshots", limit(plan.Snapshots, humanize.Comma)},
			{"Snapshot expiry", limit(plan.MaxExpirySeconds, formatSeconds)},
			{"Stored bytes", limit(plan.StoredBytes, byteSize)},
		})
	})
	cmd.AddCommand(accountCreateCommand(),
		listing(&cobra.Command{Use: "ls", Short: "List accounts"}, accountTable,
			func(s *session, _ []string) iter.Seq2[apiv1.Account, error] { return s.api.Admin().Accounts(s.ctx) }),
		accountUpdateCommand(), accountCreditCommand())
	return cmd
}

var accountTable = table[apiv1.Account]{
	header: []string{"ID", "NAME", "PLAN", "BALANCE", "CREATED"},
	row: func(a apiv1.Account) []string {
		return []string{a.ID, a.Name, a.Plan, formatCredit(a.BalanceMicros), relative(&a.CreatedAt, blank)}
	},
}

// accountID finds an account by its id or its name, which must be unique.
func (s *session) accountID(ref string) (string, error) {
	var named []string
	for account, err := range s.api.Admin().Accounts(s.ctx) {
		if err != nil || account.ID == ref {
			return account.ID, err
		}
		if account.Name == ref {
			named = append(named, account.ID)
		}
	}
	if len(named) != 1 {
		return "", fmt.Errorf("%d accounts have the name or id %q; 'amberbox account ls' lists their ids", len(named), ref)
	}
	return named[0], nil
}

var completePlan = oneOf("standard", "metered")

func accountCreateCommand() *cobra.Command {
	var req apiv1.CreateAccount
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Add an account and print its id",
		Example: `  amberbox account create acme --plan metered
  amberbox account credit acme 25
  amberbox key create --account acme`,
		Args: takes(1, 1),
	}
	completedFlag(cmd, &req.Plan, "plan", "its `plan` (default standard)", completePlan)
	return online(cmd, func(s *session, args []string) error {
		req.Name = args[0]
		account, err := s.api.Admin().CreateAccount(s.ctx, req)
		if err != nil {
			return err
		}
		return s.result(account, account.ID)
	})
}

func accountUpdateCommand() *cobra.Command {
	var plan string
	cmd := &cobra.Command{Use: "update ACCOUNT", Short: "Rename an account or change its plan", Args: takes(1, 1)}
	name := cmd.Flags().String("name", "", "the new `name`")
	completedFlag(cmd, &plan, "plan", "the new `plan`", completePlan)
	return online(cmd, func(s *session, args []string) error {
		if err := s.needChange(); err != nil {
			return err
		}
		id, err := s.accountID(args[0])
		if err != nil {
			return err
		}
		account, err := s.api.Admin().UpdateAccount(s.ctx, id, apiv1.UpdateAccount{Name: given(s.flags, "name", *name), Plan: given(s.flags, "plan", plan)})
		if err != nil {
			return err
		}
		return s.result(account, account.ID)
	})
}

func accountCreditCommand() *cobra.Command {
	return online(&cobra.Command{
		Use:   "credit ACCOUNT AMOUNT",
		Short: "Add credit to an account, and print its balance",
		Example: `  amberbox account credit acme 25
  amberbox account credit acme -- -2.50`,
		Args: takes(2, 2),
	}, func(s *session, args []string) error {
		micros, err := parseCredit(args[1])
		if err != nil {
			return err
		}
		id, err := s.accountID(args[0])
		if err != nil {
			return err
		}
		account, err := s.api.Admin().AddCredit(s.ctx, id, micros)
		if err != nil {
			return err
		}
		return s.result(account, formatCredit(account.BalanceMicros))
	})
}

func usageCommand() *cobra.Command {
	var filter apiv1.UsageFilter
	cmd := &cobra.Command{
		Use:     "usage [SANDBOX]",
		Short:   "Show running time and cost by sandbox and day",
		Example: `  amberbox usage --from 2030-01-01 --to 2030-01-31`,
		Args:    takes(0, 1), ValidArgsFunction: firstArg(completeSandbox),
	}
	cmd.Flags().StringVar(&filter.From, "from", "", "the first day, as `YYYY-MM-DD` in UTC")
	cmd.Flags().StringVar(&filter.To, "to", "", "the last day, as `YYYY-MM-DD` in UTC")
	return listing(cmd, table[apiv1.Usage]{
		header: []string{"SANDBOX", "DAY", "SIZE", "TIME", "COST"},
		row: func(u apiv1.Usage) []string {
			return []string{u.SandboxID, u.Day, u.Size, formatSeconds(u.Seconds), formatCredit(u.CostMicros)}
		},
	}, func(s *session, args []string) iter.Seq2[apiv1.Usage, error] {
		if len(args) > 0 {
			box, err := s.sandbox(args[0])
			if err != nil {
				return failedList[apiv1.Usage](err)
			}
			filter.SandboxID = box.ID
		}
		return s.api.Usage(s.ctx, filter)
	})
}

const microsPerUnit = 1_000_000

var creditPattern = regexp.MustCompile(`^[+-]?\d{1,9}(\.\d{1,6})?$`)

// parseCredit reads a decimal amount exactly, as millionths.
func parseCredit(text string) (int64, error) {
	if !creditPattern.MatchString(text) {
		return 0, fmt.Errorf("%q is not an amount; write it as 25 or 0.50, with up to nine digits and six decimals", text)
	}
	amount, _ := new(big.Rat).SetString(text)
	return amount.Mul(amount, big.NewRat(microsPerUnit, 1)).Num().Int64(), nil
}

// formatCredit writes millionths with two decimals, or as many more as they need.
func formatCredit(micros int64) string {
	text := big.NewRat(micros, microsPerUnit).FloatString(6)
	return text[:len(text)-4] + strings.TrimRight(text[len(text)-4:], "0")
}
