package store

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

func TestBothDatabases(t *testing.T) {
	for database, open := range map[string]func(*testing.T) *Store{"SQLite": openSQLite, "PostgreSQL": openPostgres} {
		for name, test := range map[string]func(*testing.T, *Store){
			"labels follow their sandbox":   testLabelsFollowTheirSandbox,
			"pinned images":                 testPinnedImages,
			"a failed write leaves nothing": testFailedWriteLeavesNothing,
			"writes take turns":             testWritesTakeTurns,
			"any text":                      testAnyText,
			"events":                        testEvents,
			"ledger":                        testLedger,
			"holdings and lapses by node":   testByNode,
		} {
			t.Run(database+"/"+name, func(t *testing.T) { test(t, open(t)) })
		}
	}
}

func addSandbox(t *testing.T, s *Store, id string, status apiv1.Status, metadata map[string]string) Sandbox {
	t.Helper()
	sb := Sandbox{Row: Row{ID: id}, Owner: Owner{AccountID: "acc", GroupID: "grp"}, Status: status, Metadata: JSON[map[string]string]{metadata}}
	if sb.ImageDigest = "image of " + id; status != apiv1.Gone {
		sb.Disk = "disk"
	}
	require.NoError(t, s.Write(Scope{}, func(tx *Tx) error { return errors.Join(Sandboxes.Insert(tx, &sb), SetLabels(tx, id, metadata)) }))
	return sb
}

func testLabelsFollowTheirSandbox(t *testing.T, s *Store) {
	both := map[string]string{"team": "red", "job": "1"}
	addSandbox(t, s, "a", apiv1.Running, both)
	addSandbox(t, s, "b", apiv1.Running, map[string]string{"team": "red"})
	addSandbox(t, s, "c", apiv1.Running, both)
	addSandbox(t, s, "d", apiv1.Running, map[string]string{"team": "blue", "job": "1"})
	pages := func(w Where) (ids string) {
		for page := (apiv1.Page{Limit: 1}); ; {
			records, next, err := Sandboxes.Page(s, w, page)
			require.NoError(t, err)
			for _, sb := range records {
				ids += sb.ID
			}
			if page.StartingAfter = next; next == "" {
				return ids
			}
		}
	}
	red := Is("account_id", "acc").Scoped().Labelled("team=red")
	require.Equal(t, "cba", pages(red.Listed()))
	require.Equal(t, "ca", pages(red.Listed().Labelled("job=1")))
	require.Empty(t, pages(Is("account_id", "other").Scoped().Labelled("team=red")))

	require.NoError(t, s.Write(Scope{}, func(tx *Tx) error {
		return errOf(Sandboxes.Update(tx, "c", func(sb *Sandbox) error {
			sb.Status, sb.Disk, sb.EndedAt = apiv1.Gone, "", 1
			return nil
		}))
	}))
	require.Equal(t, "ba", pages(red.Listed()))
	require.Equal(t, "c", pages(red.In("status", "deleted")))

	require.NoError(t, s.Write(Scope{}, func(tx *Tx) error { return Forget(tx, 2, 0) }))
	labels, err := scalar[int](s, "SELECT count(*) FROM labels WHERE id = 'c'")
	require.NoError(t, err)
	require.Zero(t, labels)
}

func testPinnedImages(t *testing.T, s *Store) {
	addSandbox(t, s, "a", apiv1.Running, nil)
	addSandbox(t, s, "b", apiv1.Gone, nil)
	addSandbox(t, s, "d", apiv1.Suspended, nil)
	require.NoError(t, s.Write(Scope{}, func(tx *Tx) (err error) {
		for id, held := range map[string]bool{"a": true, "c": true, "e": false, "f": true} {
			snapshot := Snapshot{Row: Row{ID: id}, Owner: Owner{AccountID: "acc"}, Heritage: Heritage{ImageDigest: "image of " + id}, Held: held}
			err = errors.Join(err, Snapshots.Insert(tx, &snapshot))
		}
		return errors.Join(err, Images.Insert(tx, &Image{Digest: "named"}))
	}))
	pinned, err := PinnedImages(s)
	require.NoError(t, err)
	require.Equal(t, map[string]bool{"image of a": true, "image of c": true, "image of d": true, "image of f": true, "named": true}, pinned)
}

func testFailedWriteLeavesNothing(t *testing.T, s *Store) {
	refusal := errors.New("refused")
	require.ErrorIs(t, s.Write(Scope{}, func(tx *Tx) error {
		return errors.Join(AddCredit(tx, Credit{AccountID: "acc", AmountMicros: 5}), refusal)
	}), refusal)
	account, err := Accounts.Get(s, "acc")
	require.NoError(t, err)
	require.Zero(t, account.BalanceMicros)
}

// Every scope that covers the account must exclude the others.
func testWritesTakeTurns(t *testing.T, s *Store) {
	addSandbox(t, s, "a", apiv1.Running, nil)
	var writers sync.WaitGroup
	for _, scope := range []Scope{{}, Within("acc"), Within("acc"), Sandboxes.Owning("a", "unknown")} {
		writers.Go(func() {
			for range 20 {
				assert.NoError(t, s.Write(scope, addMicro))
			}
		})
	}
	writers.Wait()
	require.EqualValues(t, 80, must(Accounts.Get(s, "acc")).BalanceMicros)
}

// addMicro reads and then writes, so it loses a count unless it has its turn.
func addMicro(tx *Tx) error {
	return errOf(Accounts.Update(tx, "acc", func(a *Account) error {
		a.BalanceMicros++
		return nil
	}))
}

func testAnyText(t *testing.T, s *Store) {
	var long strings.Builder // which does not compress
	for i := range 200 {
		long.WriteString(label(fmt.Sprint(i)))
	}
	addSandbox(t, s, "a", apiv1.Running, map[string]string{"long": long.String(), "nul": "a\x00b"})
	for pair, want := range map[string]int{"long=" + long.String(): 1, "nul=a\x00b": 1, "nul=a\uFFFDb": 0} {
		found, _, err := Sandboxes.Page(s, Is("account_id", "acc").Labelled(pair), apiv1.Page{Limit: 5})
		require.NoError(t, err)
		require.Len(t, found, want)
	}
	require.ErrorIs(t, errOf(Sandboxes.Get(s, "a\x00\xff")), ErrNotFound)
	require.NoError(t, s.Write(Scope{}, func(tx *Tx) error { return AddEvent(tx, Event{SandboxID: "a", Message: "? $1 \x00"}) }))
	require.Contains(t, must(Events.Newest(s, Where{})).Message, "? $1 ")
}

func testEvents(t *testing.T, s *Store) {
	addSandbox(t, s, "a", apiv1.Running, nil)
	require.NoError(t, s.Write(Sandboxes.Owning("a"), func(tx *Tx) (err error) {
		for i, subject := range []string{"x", "y", "z", "x"} {
			err = errors.Join(err, AddEvent(tx, Event{Row: Row{ID: fmt.Sprint(i)}, SandboxID: "a", Type: "egress.denied", Subject: subject, Count: 2}))
		}
		return errors.Join(err, TrimEvents(tx, "a", "egress.denied", 2))
	}))
	events, _, err := Events.Page(s, Is("sandbox_id", "a").OfType("egress"), apiv1.Page{Limit: 5})
	require.NoError(t, err)
	require.Len(t, events, 2)
	require.Equal(t, []any{"x", int64(4), "z"}, []any{events[0].Subject, events[0].Count, events[1].Subject})
	require.Zero(t, must(Events.Count(s, Where{}.OfType("egr"))))
}

func testLedger(t *testing.T, s *Store) {
	const large = 1 << 52
	owner := Owner{AccountID: "acc"}
	require.NoError(t, s.Write(Within("acc"), func(tx *Tx) error {
		return errors.Join(AddCredit(tx, Credit{AccountID: "acc", AmountMicros: large}),
			AddUsage(tx, Usage{Owner: owner, SandboxID: "a", Day: "2027-01-01", Seconds: 1, CostMicros: 3}),
			AddUsage(tx, Usage{Owner: owner, SandboxID: "a", Day: "2027-01-01", Seconds: 2, CostMicros: 4}),
			AddUsage(tx, Usage{Owner: owner, SandboxID: "b", Day: "2027-01-02", Seconds: 5, CostMicros: 1}),
			Snapshots.Insert(tx, &Snapshot{Owner: owner, Status: apiv1.SnapshotAvailable, DiskBytes: large, MemoryBytes: 1}))
	}))
	require.EqualValues(t, large-8, must(Accounts.Get(s, "acc")).BalanceMicros)
	require.Equal(t, []DayUsage{{"2027-01-01", 3, 7}}, must(UsageByDay(s, Where{}.Between("day", "", "2027-01-01"))))
	require.EqualValues(t, large+1, must(StoredBytes(s, "acc")))
}

func testByNode(t *testing.T, s *Store) {
	owner := Owner{AccountID: "acc"}
	require.NoError(t, s.Write(Scope{}, func(tx *Tx) error {
		return errors.Join(
			Sandboxes.Insert(tx, &Sandbox{Row: Row{ID: "a"}, Owner: owner, Status: apiv1.Running, Node: "n1", Machine: "m", Disk: "d", MeteredAt: 1}),
			Sandboxes.Insert(tx, &Sandbox{Row: Row{ID: "b"}, Owner: owner, Status: apiv1.Suspended, Node: "n2", Machine: "old", Disk: "e", Checkpoint: "c", ResumableUntil: 7}),
			Snapshots.Insert(tx, &Snapshot{Row: Row{ID: "s"}, Owner: owner, Held: true, Node: "n1", ExpiresAt: 9}),
			AddCopy(tx, "n2", "s"), AddCopy(tx, "n2", "s"))
	}))
	require.Equal(t, map[string]bool{"m": true, "d": true, "s": true}, must(Holdings(s, "n1")))
	require.Equal(t, map[string]bool{"e": true, "c": true, "s": true}, must(Holdings(s, "n2")))
	require.Empty(t, must(Holdings(s, "")))
	require.Equal(t, []Time{9, 0, 7}, []Time{must(NextLapse(s, "")), must(NextLapse(s, "n1")), must(NextLapse(s, "n2"))})
	require.Len(t, must(MeteredAccounts(s, "n1")), 1)
	require.Empty(t, must(MeteredAccounts(s, "n2")))
	require.ElementsMatch(t, []string{"n1", "n2"}, must(Sandboxes.NodesOf(s, Is("account_id", "acc"), 5)))
}
