package store

import (
	"slices"
	"strings"
)

// Where selects records. The zero value selects all.
type Where struct {
	conditions []string
	args       []any
	owner      *Where // what Scoped froze
	// lead is the table that orders a page, if it is not the records' own, and join leads from it to them.
	lead, join  string
	oldestFirst bool
}

// Is selects the records whose column has a value.
func Is(column string, value any) Where { return Where{}.Is(column, value) }

// Is narrows w to the records whose column has a value.
func (w Where) Is(column string, value any) Where { return w.and(column+" = ?", value) }

// Match is like Is, but an empty value matches all.
func (w Where) Match(column, value string) Where {
	if value == "" {
		return w
	}
	return w.Is(column, value)
}

// In narrows w to the records whose column has one of the values, if any is given.
func (w Where) In(column string, values ...string) Where {
	values = slices.Compact(slices.Sorted(slices.Values(values)))
	if len(values) == 0 {
		return w
	}
	args := make([]any, len(values))
	for i, v := range values {
		args[i] = v
	}
	return w.and(column+" IN ("+placeholders(len(args))+")", args...)
}

// Between narrows w to the records whose column lies within the bounds that are not empty.
func (w Where) Between(column, from, to string) Where {
	if from != "" {
		w = w.and(column+" >= ?", from)
	}
	if to != "" {
		w = w.and(column+" <= ?", to)
	}
	return w
}

// CreatedSince narrows w to the records that were not made before a time.
func (w Where) CreatedSince(t Time) Where { return w.and("created_at >= ?", t) }

// OldestFirst reverses the order of pages.
func (w Where) OldestFirst() Where {
	w.oldestFirst = true
	return w
}

// Scoped marks w as all that a caller may see. Conditions added later only
// filter, so a page's cursor need not meet them.
func (w Where) Scoped() Where {
	owner := w
	w.owner = &owner
	return w
}

func (w Where) scope() Where {
	if w.owner != nil {
		return *w.owner
	}
	return w
}

func (w Where) and(condition string, args ...any) Where {
	w.conditions = append(slices.Clip(w.conditions), condition)
	w.args = slices.Concat(w.args, args)
	return w
}

func (w Where) sql() string {
	if len(w.conditions) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(w.conditions, " AND ")
}

func placeholders(n int) string { return strings.TrimSuffix(strings.Repeat("?, ", n), ", ") }
