package control_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/node"
)

// slowNode takes its time over a start, a capture and a diff.
type slowNode struct {
	*memoryNode
	takes time.Duration
}

func (n *slowNode) wait(ctx context.Context) error {
	select {
	case <-time.After(n.takes):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (n *slowNode) Start(ctx context.Context, claim node.Claim, spec node.Spec, tenant node.Tenant) error {
	if err := n.wait(ctx); err != nil {
		return err
	}
	return n.memoryNode.Start(ctx, claim, spec, tenant)
}

func (n *slowNode) Freeze(ctx context.Context, machine, checkpoint string) error {
	if err := n.wait(ctx); err != nil {
		return err
	}
	return n.memoryNode.Freeze(ctx, machine, checkpoint)
}

func (n *slowNode) Thaw(ctx context.Context, machine string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return n.memoryNode.Thaw(ctx, machine)
}

func (n *slowNode) Diff(ctx context.Context, _ node.Comparison) ([]apiv1.Change, error) {
	return nil, n.wait(ctx)
}

func TestLimitOfAnOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 10 * time.Minute
		n := &slowNode{memoryNode: newMemoryNode()}
		m, _, c := openOn(t, n)
		defer m.Close()
		create := func() (apiv1.Sandbox, error) {
			sb, _, err := m.CreateSandbox(t.Context(), c, apiv1.CreateSandbox{}, "")
			return sb, err
		}
		sb, err := create()
		require.NoError(t, err)
		for _, n.takes = range []time.Duration{limit - time.Second, limit + time.Second} {
			began := time.Now()
			_, startErr := create()
			_, _, captureErr := m.CreateSnapshot(c, sb.ID, apiv1.CreateSnapshot{Kind: apiv1.KindRuntime}, true, "")
			_, diffErr := m.DiffSandbox(t.Context(), c, sb.ID, apiv1.DiffQuery{})
			for _, err := range []error{startErr, captureErr, diffErr} {
				require.Equal(t, n.takes > limit, err != nil, err)
			}
			require.Equal(t, 3*min(n.takes, limit), time.Since(began))
		}
		sb, err = m.GetSandbox(c, sb.ID)
		require.NoError(t, err)
		require.Equal(t, apiv1.Running, sb.Status, "a capture that took too long leaves its source running")
	})
}
