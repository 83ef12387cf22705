package store

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

// open returns a new store with the account "acc".
func open(t *testing.T) *Store {
	t.Helper()
	s, err := Open(t.Context(), filepath.Join(t.TempDir(), "test.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	require.NoError(t, s.Write(func(tx *Tx) error { return Accounts.Insert(tx, &Account{Row: Row{ID: "acc"}}) }))
	return s
}

func addSandbox(t *testing.T, s *Store, id string, status apiv1.Status, metadata map[string]string) Sandbox {
	t.Helper()
	sb := Sandbox{Row: Row{ID: id}, Owner: Owner{AccountID: "acc", GroupID: "grp"}, Status: status}
	if sb.ImageDigest = "image of " + id; status != apiv1.Gone {
		sb.Disk = "disk"
	}
	require.NoError(t, s.Write(func(tx *Tx) error { return errors.Join(Sandboxes.Insert(tx, &sb), SetLabels(tx, id, metadata)) }))
	return sb
}

func TestLabelsFollowTheirSandbox(t *testing.T) {
	s := open(t)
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

	require.NoError(t, s.Write(func(tx *Tx) error {
		return errOf(Sandboxes.Update(tx, "c", func(sb *Sandbox) error {
			sb.Status, sb.Disk, sb.EndedAt = apiv1.Gone, "", 1
			return nil
		}))
	}))
	require.Equal(t, "ba", pages(red.Listed()))
	require.Equal(t, "c", pages(red.In("status", "deleted")))

	require.NoError(t, s.Write(func(tx *Tx) error { return Forget(tx, 2, 0) }))
	labels, err := scalar[int](s, "SELECT count(*) FROM labels WHERE id = 'c'")
	require.NoError(t, err)
	require.Zero(t, labels)
}

func TestPinnedImages(t *testing.T) {
	s := open(t)
	addSandbox(t, s, "a", apiv1.Running, nil)
	addSandbox(t, s, "b", apiv1.Gone, nil)
	addSandbox(t, s, "d", apiv1.Suspended, nil)
	require.NoError(t, s.Write(func(tx *Tx) (err error) {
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

func TestFailedWriteLeavesNothing(t *testing.T) {
	s, refusal := open(t), errors.New("refused")
	require.ErrorIs(t, s.Write(func(tx *Tx) error {
		return errors.Join(AddCredit(tx, Credit{AccountID: "acc", AmountMicros: 5}), refusal)
	}), refusal)
	account, err := Accounts.Get(s, "acc")
	require.NoError(t, err)
	require.Zero(t, account.BalanceMicros)
}
