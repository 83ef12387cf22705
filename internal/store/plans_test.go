package store

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

// crowd fills s with that many sandboxes of one account and group. All but one
// in a thousand have the given status.
func crowd(t *testing.T, s *Store, count int, status apiv1.Status) {
	t.Helper()
	first := addSandbox(t, s, "first", status, nil)
	columns := slices.Clone(Sandboxes.columns)
	for column, value := range map[string]string{"id": "'sbx' || n", "seq": "n", "status": "iif(n % 1000, status, 'running')"} {
		columns[slices.Index(columns, column)] = value
	}
	require.NoError(t, s.Write(Scope{}, func(tx *Tx) error {
		return tx.exec(`WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
			INSERT INTO sandboxes (`+strings.Join(Sandboxes.columns, ", ")+`)
			SELECT `+strings.Join(columns, ", ")+` FROM numbers, sandboxes WHERE id = ?`, count, first.ID)
	}))
}

// planOf runs work, and returns the steps by which its queries reach their tables.
func planOf(t *testing.T, s *Store, work func(*Tx) error) (steps []string) {
	t.Helper()
	writer := s.engine.(*sqlite).writer
	writer.prepared.Clear()
	require.NoError(t, s.Write(Scope{}, work))
	for query := range writer.prepared.Range {
		var rows []struct {
			ID, Parent, Notused int
			Detail              string
		}
		args := make([]any, strings.Count(query.(string), "?"))
		require.NoError(t, sqlx.Select(writer.db, &rows, fmt.Sprint("EXPLAIN QUERY PLAN ", query), args...))
		for _, row := range rows {
			if strings.HasPrefix(row.Detail, "SCAN") || strings.HasPrefix(row.Detail, "SEARCH") || strings.Contains(row.Detail, "ORDER BY") {
				steps = append(steps, strings.NewReplacer("USING ", "", "COVERING ", "", "INDEX ", "", "sqlite_autoindex_", "").Replace(row.Detail))
			}
		}
	}
	return steps
}

func errOf[T any](_ T, err error) error { return err }

func listing[T any](table Table[T], w Where) func(*Tx) error {
	return func(tx *Tx) error {
		_, _, err := table.Page(tx, w, apiv1.Page{Limit: 100})
		return err
	}
}

func selecting[T any](table Table[T], w Where) func(*Tx) error {
	return func(tx *Tx) error { return errOf(table.All(tx, w)) }
}

func counting[T any](table Table[T], w Where) func(*Tx) error {
	return func(tx *Tx) error { return errOf(table.Count(tx, w)) }
}

// Each query that a request or a timer makes must go straight to the rows that
// it wants. A SCAN is allowed only of what holds nothing else.
func TestQueryPlans(t *testing.T) {
	own := Is("account_id", "acc").Scoped()
	group := own.Is("group_id", "grp")
	const (
		byID     = "SEARCH sandboxes sandboxes_1 (id=?)"
		labelled = "SEARCH sandboxes sandboxes_2 (id=? AND status=?)"
		// With a LIMIT, SQLite reads one page for each value of an IN, and merges them.
		merge = "USE TEMP B-TREE FOR ORDER BY"
	)
	cases := []struct {
		name string
		work func(*Tx) error
		want []string
	}{
		{"get", func(tx *Tx) error { return errOf(Sandboxes.Get(tx, "sbx7")) }, []string{byID}},
		{"list", listing(Sandboxes, own.Listed()), []string{"SEARCH sandboxes sandboxes_listed (account_id=?)"}},
		{"next page", func(tx *Tx) error {
			_, _, err := Sandboxes.Page(tx, own.Listed(), apiv1.Page{Limit: 100, StartingAfter: "sbx5000"})
			return err
		}, []string{byID, "SEARCH sandboxes sandboxes_listed (account_id=? AND seq<?)"}},
		{"by status", listing(Sandboxes, own.In("status", "running")), []string{"SEARCH sandboxes sandboxes_by_status (status=? AND account_id=?)"}},
		{"by statuses", listing(Sandboxes, own.In("status", "running", "suspended")), []string{"SEARCH sandboxes sandboxes_by_status (status=? AND account_id=?)", merge}},
		{"by group", listing(Sandboxes, group.Listed()), []string{"SEARCH sandboxes sandboxes_listed_by_group (account_id=? AND group_id=?)"}},
		{"by group and status", listing(Sandboxes, group.In("status", "running")), []string{"SEARCH sandboxes sandboxes_by_group (account_id=? AND group_id=? AND status=?)"}},
		{"by name", listing(Sandboxes, own.Is("name", "a").Listed()), []string{"SEARCH sandboxes sandboxes_listed_by_name (account_id=? AND name=?)"}},
		{"by name in a group", listing(Sandboxes, group.Is("name", "a").Listed()), []string{"SEARCH sandboxes sandboxes_listed_by_name (account_id=? AND name=?)"}},
		{"by name and status", listing(Sandboxes, group.In("status", "running").Is("name", "a")), []string{"SEARCH sandboxes sandboxes_by_name (account_id=? AND name=? AND status=?)"}},
		{"by metadata", listing(Sandboxes, own.Listed().Labelled("a=b")), []string{"SEARCH labels labels_listed (account_id=? AND label=?)", labelled}},
		{"by metadata in a group", listing(Sandboxes, group.Listed().Labelled("a=b")), []string{"SEARCH labels labels_listed (account_id=? AND label=?)", labelled}},
		{"by metadata and status", listing(Sandboxes, group.In("status", "running").Labelled("a=b")), []string{"SEARCH labels labels_by_status (account_id=? AND label=? AND status=?)", labelled}},
		{"by two pairs", listing(Sandboxes, own.Listed().Labelled("a=b").Labelled("c=d")), []string{"SEARCH labels labels_listed (account_id=? AND label=?)", labelled, "SEARCH more EXISTS labels_1 (id=? AND label=?)"}},

		{"create: the account's slots", counting(Sandboxes, own.Active()), []string{"SEARCH sandboxes sandboxes_by_status (status=? AND account_id=?)"}},
		{"create: the group's slots", counting(Sandboxes, group.Active()), []string{"SEARCH sandboxes sandboxes_by_group (account_id=? AND group_id=? AND status=?)"}},
		{"create: labels", func(tx *Tx) error { return SetLabels(tx, "sbx7", map[string]string{"a": "b"}) }, []string{"SEARCH labels labels_1 (id=?)", byID}},
		{"a change of status", func(tx *Tx) error { return tx.exec("UPDATE sandboxes SET status = ? WHERE id = ?", "deleting", "sbx7") }, []string{byID, "SEARCH labels labels_1 (id=?)"}},
		{"stored bytes", func(tx *Tx) error { return errOf(StoredBytes(tx, "acc")) }, []string{ // only for a plan that caps them
			"SEARCH images images_2 (account_id=?)", "SEARCH sandboxes sandboxes_by_status (status=? AND account_id=?)",
			"SEARCH snapshots snapshots_by_status (status=? AND account_id=?)",
		}},

		{"snapshots", listing(Snapshots, own), []string{"SEARCH snapshots snapshots_by_account (account_id=?)"}},
		{"snapshots by status", listing(Snapshots, own.In("status", "failed")), []string{"SEARCH snapshots snapshots_by_status (status=? AND account_id=?)"}},
		{"snapshots by group", listing(Snapshots, group), []string{"SEARCH snapshots snapshots_by_group (account_id=? AND group_id=?)"}},
		{"snapshots by name", listing(Snapshots, own.Is("name", "a")), []string{"SEARCH snapshots snapshots_by_name (account_id=? AND name=?)"}},
		{"snapshots by sandbox", listing(Snapshots, group.Is("sandbox_id", "a")), []string{"SEARCH snapshots snapshots_by_sandbox (account_id=? AND sandbox_id=?)"}},
		{"a snapshot's name", listing(Snapshots, Is("name", "a").Is("group_id", "grp")), []string{"SEARCH snapshots snapshots_named (group_id=? AND name=?)"}},
		{"snapshots kept", counting(Snapshots, own.In("status", "pending", "available").Unexpired(1)), []string{"SEARCH snapshots snapshots_by_status (status=? AND account_id=?)"}},
		{"usage by sandbox", listing(Usages, group.Is("sandbox_id", "a")), []string{"SEARCH usage usage_by_sandbox (account_id=? AND sandbox_id=?)"}},
		{"events", listing(Events, Is("sandbox_id", "a")), []string{"SEARCH events events_by_sandbox (sandbox_id=?)"}},

		{"meter: accounts", func(tx *Tx) error { return errOf(MeteredAccounts(tx, "")) }, []string{"SEARCH accounts accounts_1 (id=?)", "SCAN sandboxes sandboxes_metered"}},
		{"meter: sandboxes", selecting(Sandboxes, own.Metered()), []string{"SEARCH sandboxes sandboxes_metered (account_id=?)"}},
		{"lapsed sandboxes", selecting(Sandboxes, LapsedSandboxes(1)), []string{"SEARCH sandboxes sandboxes_retained (resumable_until>? AND resumable_until<?)"}},
		{"lapsed snapshots", selecting(Snapshots, LapsedSnapshots(1)), []string{"SEARCH snapshots snapshots_expiring (expires_at>? AND expires_at<?)"}},
		{"next lapse", func(tx *Tx) error { return errOf(NextLapse(tx, "")) }, []string{"SEARCH sandboxes sandboxes_retained (resumable_until>?)", "SEARCH snapshots snapshots_expiring (expires_at>?)"}},
		{"tidy: sandboxes", selecting(Sandboxes, UnreleasedSandboxes()), []string{"SEARCH sandboxes sandboxes_by_status (status=?)", "SEARCH sandboxes sandboxes_unreleased (status=?)"}},
		{"tidy: snapshots", selecting(Snapshots, UnreleasedSnapshots()), []string{"SEARCH snapshots snapshots_ended (held=? AND ended_at>?)"}},
		{"tidy: forget", func(tx *Tx) error { return Forget(tx, 1, 1) }, []string{
			"SEARCH sandboxes sandboxes_ended (ended_at>? AND ended_at<?)", "SEARCH events events_by_sandbox (sandbox_id=?)", "SEARCH ports ports_3 (sandbox_id=?)", "SEARCH labels labels_1 (id=?)",
			"SEARCH snapshots snapshots_ended (held=? AND ended_at>? AND ended_at<?)", "SEARCH replays replays_by_age (created_at<?)",
			"SCAN passes", "SCAN commits", // a few for each key, and none
		}},
		{"tidy: images", func(tx *Tx) error { return errOf(PinnedImages(tx)) }, []string{
			"SEARCH sandboxes sandboxes_pinning (image_digest>?)", "SEARCH snapshots snapshots_pinning (image_digest>?)",
			"SCAN CONSTANT ROW", "SEARCH candidates", "SCAN pinned", "SCAN images", merge, // one row for each image
		}},
	}
	for _, most := range []apiv1.Status{apiv1.Gone, apiv1.Suspended} {
		t.Run("mostly "+string(most), func(t *testing.T) {
			t.Parallel()
			s := openSQLite(t)
			crowd(t, s, 100_000, most)
			for _, c := range cases {
				got := planOf(t, s, c.work)
				assert.Equal(t, slices.Sorted(slices.Values(c.want)), slices.Compact(slices.Sorted(slices.Values(got))), c.name)
			}
		})
	}
}
