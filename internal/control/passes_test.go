package control_test

import (
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/store"
)

func TestPassesEnd(t *testing.T) {
	db, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	defer db.Close()
	clock := clockwork.NewFakeClock()
	m, err := control.Open(t.Context(), control.Config{
		Store: db, Node: newMemoryNode(), Clock: clock, Log: slog.New(slog.DiscardHandler), SecretKey: make([]byte, 32),
		Plans: map[string]apiv1.Plan{control.DefaultPlan: {}},
	})
	require.NoError(t, err)
	defer m.Close()
	key := control.NewKey()
	require.NoError(t, m.SetAdminKey(key))
	c, err := m.Authenticate(key)
	require.NoError(t, err)
	found := func(p *control.Pass, err error) *control.Pass {
		require.NoError(t, err)
		return p
	}

	secrets := make([]string, control.MaxPasses+1)
	for i := range secrets {
		secrets[i], _, err = m.IssuePass(c, key, "link", time.Minute)
		require.NoError(t, err)
	}
	require.Nil(t, found(m.FindPass("link", secrets[0])), "the oldest makes room")
	require.Nil(t, found(m.FindPass("session", secrets[1])))
	require.Equal(t, key, found(m.SpendPass("link", secrets[1])).Key)
	require.Nil(t, found(m.SpendPass("link", secrets[1])))

	clock.Advance(time.Minute - time.Second)
	require.NotNil(t, found(m.FindPass("link", secrets[2])))
	clock.Advance(time.Second)
	require.Nil(t, found(m.FindPass("link", secrets[2])))
}
