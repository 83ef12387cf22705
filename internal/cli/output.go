package cli

import (
	"encoding/json"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/client"
)

// printable escapes what could steer a terminal, reorder text or break a table.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

// printableLines is printable for text that may have several lines.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}

// notef writes a line for the user that is not part of the result.
func (s *session) notef(format string, args ...any) {
	fmt.Fprintln(s.stderr, printable(fmt.Sprintf(format, args...)))
}

func (s *session) printJSON(value any) error {
	encoder := json.NewEncoder(s.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// result prints a resource under --json, and otherwise text, usually its id.
func (s *session) result(resource any, text string) error {
	if s.json {
		return s.printJSON(resource)
	}
	_, err := fmt.Fprintln(s.stdout, printableLines(text))
	return err
}

func (s *session) printRows(rows [][]string) error {
	w := tabwriter.NewWriter(s.stdout, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	return w.Flush()
}

// table says how a kind of resource is listed. Its first column is what --quiet prints.
type table[T any] struct {
	header []string
	row    func(T) []string
}

// listing makes cmd print the list that fetch returns: as a table, as a JSON array, or its first column alone.
func listing[T any](cmd *cobra.Command, t table[T], fetch func(*session, []string) iter.Seq2[T, error]) *cobra.Command {
	if cmd.Name() == "ls" {
		cmd.Aliases = append(cmd.Aliases, "list")
	}
	if cmd.Args == nil {
		cmd.Args = takes(0, 0)
	}
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only the "+t.header[0]+" column")
	return online(cmd, func(s *session, args []string) error {
		items, err := client.Collect(fetch(s, args))
		if err != nil {
			return err
		}
		if s.json {
			return s.printJSON(items)
		}
		rows := [][]string{t.header}
		for _, item := range items {
			rows = append(rows, t.row(item))
		}
		if *quiet {
			rows = rows[1:]
			for i := range rows {
				rows[i] = rows[i][:1]
			}
		}
		return s.printRows(rows)
	})
}

// failedList is the list whose fetching failed before its first page.
func failedList[T any](err error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		yield(none, err)
	}
}

// inspecting makes cmd print as JSON what get returns for each argument.
func inspecting[T any](cmd *cobra.Command, get func(*session, string) (*T, error)) *cobra.Command {
	cmd.Args = takes(1, many)
	return online(cmd, func(s *session, args []string) error {
		return each(args, func(arg string) error {
			resource, err := get(s, arg)
			if err != nil {
				return err
			}
			return s.printJSON(resource)
		})
	})
}

// removing makes cmd remove each argument, and print those that it removed.
func removing(cmd *cobra.Command, remove func(*session, string) error) *cobra.Command {
	cmd.Args, cmd.Aliases = takes(1, many), []string{"remove", "delete"}
	return online(cmd, func(s *session, args []string) error {
		return each(args, func(arg string) error {
			if err := remove(s, arg); err != nil {
				return err
			}
			return s.result(map[string]any{"id": arg, "deleted": true}, arg)
		})
	})
}

// blank fills a cell that has no value.
const blank = "-"

func orBlank(text *string) string {
	if text == nil || *text == "" {
		return blank
	}
	return *text
}

// relative writes a time as "3 minutes ago" or "2 days from now".
func relative(t *time.Time, unset string) string {
	if t == nil {
		return unset
	}
	return humanize.Time(*t)
}

func byteSize(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// limit writes a limit for which 0 means none.
func limit(n int64, format func(int64) string) string {
	if n == 0 {
		return "no limit"
	}
	return format(n)
}

func timestamp(t *time.Time) string {
	if t == nil {
		return "never"
	}
	return t.Local().Format(time.RFC3339)
}
