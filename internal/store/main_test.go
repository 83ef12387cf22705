package store

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testbed/services"
)

var server *services.Postgres

func TestMain(m *testing.M) {
	testbed.Isolate()
	server = must(services.StartPostgres(services.Options{}))
	code := m.Run()
	if server.Close() != nil {
		code = 1
	}
	os.Exit(code)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// openSQLite and openPostgres return a new store with the account "acc".
func openSQLite(t *testing.T) *Store {
	t.Helper()
	return withAccount(t, closing(t, must(Open(t.Context(), filepath.Join(t.TempDir(), "test.db")))))
}

func openPostgres(t *testing.T) *Store {
	t.Helper()
	return withAccount(t, connect(t, Connection{URL: must(server.NewDatabase())}))
}

func connect(t *testing.T, c Connection) *Store {
	t.Helper()
	c.Conns = 4
	return closing(t, must(Connect(t.Context(), c)))
}

func closing(t *testing.T, s *Store) *Store {
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func withAccount(t *testing.T, s *Store) *Store {
	t.Helper()
	require.NoError(t, s.Write(Scope{}, func(tx *Tx) error { return Accounts.Insert(tx, &Account{Row: Row{ID: "acc"}}) }))
	return s
}
