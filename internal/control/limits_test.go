package control_test

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/store"
)

func errorOf[T any](_ T, err error) error { return err }

// newManager returns a manager with no plan's limits, its records, and the admin.
func newManager(t *testing.T) (*control.Manager, *store.Store, control.Caller) {
	db, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	m, err := control.Open(t.Context(), control.Config{
		Store: db, Node: newMemoryNode(), Clock: clockwork.NewFakeClock(), Log: slog.New(slog.DiscardHandler), SecretKey: make([]byte, 32),
		Sizes: control.BuiltinSizes(), Plans: map[string]apiv1.Plan{control.DefaultPlan: {}},
	})
	require.NoError(t, err)
	t.Cleanup(m.Close)
	key := control.NewKey()
	require.NoError(t, m.SetAdminKey(key))
	c, err := m.Authenticate(key)
	require.NoError(t, err)
	return m, db, c
}

func TestLimitsOfAnAccount(t *testing.T) {
	m, db, c := newManager(t)
	account, err := m.OwnAccount(c)
	require.NoError(t, err)

	for _, kind := range []struct {
		room   int // the account began with a key and a group
		insert func(tx *store.Tx, id string) error
		create func(name string) error
	}{
		{1000 - 1, func(tx *store.Tx, id string) error {
			return store.Keys.Insert(tx, &store.Key{Row: store.Row{ID: id}, Owner: store.Owner{AccountID: account.ID}, Hash: id})
		}, func(string) error { return errorOf(m.CreateKey(c, apiv1.CreateKey{})) }},
		{10_000 - 1, func(tx *store.Tx, id string) error {
			return store.Groups.Insert(tx, &store.Group{Row: store.Row{ID: id}, AccountID: account.ID, Name: id})
		}, func(name string) error { return errorOf(m.CreateGroup(c, apiv1.GroupFields{Name: &name})) }},
		{1000, func(tx *store.Tx, id string) error {
			return store.Secrets.Insert(tx, &store.Secret{Row: store.Row{ID: id}, Owner: store.Owner{AccountID: account.ID, GroupID: account.DefaultGroupID}, Name: id})
		}, func(name string) error {
			return errorOf(m.PutSecret(c, account.DefaultGroupID, apiv1.PutSecret{Name: name, Host: "a.test", Value: "v"}))
		}},
	} {
		require.NoError(t, db.Write(store.Within(account.ID), func(tx *store.Tx) (err error) {
			for i := 1; i < kind.room && err == nil; i++ {
				err = kind.insert(tx, fmt.Sprint(i))
			}
			return err
		}))
		require.NoError(t, kind.create("at"))
		err := kind.create("past")
		require.True(t, fault.Is(err, apiv1.ErrLimitExceeded), err)
	}
	require.NoError(t, errorOf(m.AddCredit(c, account.ID, apiv1.AddCredit{AmountMicros: 1 << 53})))
	require.ErrorContains(t, errorOf(m.AddCredit(c, account.ID, apiv1.AddCredit{AmountMicros: 1})), "at most")
}

func TestLimitOfTokenHolders(t *testing.T) {
	m, _, c := newManager(t)
	require.NoError(t, m.SetBaseImage(func() (image.Image, error) { return image.Image{Digest: "sha256:base"}, nil }, true))
	sb, _, err := m.CreateSandbox(t.Context(), c, apiv1.CreateSandbox{}, "")
	require.NoError(t, err)
	require.NoError(t, m.ShareToken(c, sb.ID))
	for holders := 2; holders <= 33; holders++ {
		key, err := m.CreateKey(c, apiv1.CreateKey{})
		require.NoError(t, err)
		other, err := m.Authenticate(key.Key)
		require.NoError(t, err)
		require.NoError(t, m.ShareToken(other, sb.ID))
		id, _, err := m.NewTokenFinder().Find(t.Context(), func(token string) bool { return token == m.Token(c, sb.ID, control.ForGuest) })
		require.NoError(t, err)
		require.Equal(t, holders <= 32, id == sb.ID)
	}
}
