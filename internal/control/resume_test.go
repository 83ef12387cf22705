package control_test

import (
	"context"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// mishapNode lets a test come between a start and its result.
type mishapNode struct {
	*memoryNode
	mishap func(start func() error) error
}

func (n *mishapNode) Start(ctx context.Context, claim node.Claim, spec node.Spec, tenant node.Tenant) error {
	return n.mishap(func() error { return n.memoryNode.Start(ctx, claim, spec, tenant) })
}

// openOn returns a manager of a node, with an image, and its admin.
func openOn(t *testing.T, n control.Node) (*control.Manager, control.Config, control.Caller) {
	db, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	config := control.Config{
		Store: db, Node: n, Clock: clockwork.NewFakeClock(), Log: slog.New(slog.DiscardHandler), SecretKey: make([]byte, 32),
		Sizes: control.BuiltinSizes(), Plans: map[string]apiv1.Plan{control.DefaultPlan: {}},
	}
	m, err := control.Open(t.Context(), config)
	require.NoError(t, err)
	key := control.NewKey()
	require.NoError(t, m.SetAdminKey(key))
	c, err := m.Authenticate(key)
	require.NoError(t, err)
	err = m.SetBaseImage(func() (image.Image, error) { return image.Image{Digest: "sha256:base"}, nil }, true)
	require.NoError(t, err)
	return m, config, c
}

func TestResumesThatFailAndKeepTheirProcesses(t *testing.T) {
	n := &mishapNode{newMemoryNode(), func(start func() error) error { return start() }}
	m, config, c := openOn(t, n)
	sb, _, err := m.CreateSandbox(t.Context(), c, apiv1.CreateSandbox{}, "")
	require.NoError(t, err)
	n.work(sb.ID)
	_, err = m.SuspendSandbox(c, sb.ID)
	require.NoError(t, err)

	n.mishap = func(func() error) error { // as on a full disk, which leaves no trace of a machine
		defer n.locked()()
		clear(n.machines)
		return node.ErrNoMachine
	}
	_, err = m.ResumeSandbox(c, sb.ID)
	require.ErrorIs(t, err, node.ErrNoMachine)

	n.mishap = func(start func() error) error { // the server stops once the processes run
		require.NoError(t, start())
		m.Close()
		return errBroken
	}
	_, err = m.ResumeSandbox(c, sb.ID)
	require.True(t, fault.Is(err, apiv1.ErrNoCapacity), err)

	next, err := control.Open(t.Context(), config)
	require.NoError(t, err)
	defer next.Close()
	require.Equal(t, contents{memory: 2, files: 2}, n.work(sb.ID))
	require.Empty(t, n.misuses)
}
