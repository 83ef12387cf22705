package control

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

func TestTurnsBoundWorkAndQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, results := newTurns(1, 1), make(chan error, 1)
		wait := func(ctx context.Context) {
			go func() {
				_, err := queue.take(ctx)
				results <- err
			}()
			synctest.Wait()
			require.Empty(t, results)
		}
		done, err := queue.take(t.Context())
		require.NoError(t, err)

		ctx, leave := context.WithCancel(t.Context())
		wait(ctx)
		_, err = queue.take(t.Context())
		require.True(t, fault.Is(err, apiv1.ErrRateLimited), err)
		leave()
		require.ErrorIs(t, <-results, context.Canceled)

		wait(t.Context())
		done()
		require.NoError(t, <-results)
	})
}
