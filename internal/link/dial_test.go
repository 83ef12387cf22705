package link

import (
	"context"
	"runtime/pprof"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDialsThatWaitHoldNoThreads(t *testing.T) {
	l, err := New() // with no guest, so nothing answers
	require.NoError(t, err)
	defer l.Close()
	const dials = 300
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	var wg sync.WaitGroup
	for range dials {
		wg.Go(func() {
			_, err := l.DialGuest(ctx, 1)
			assert.ErrorContains(t, err, "timeout")
		})
	}
	wg.Wait()
	assert.Less(t, pprof.Lookup("threadcreate").Count(), dials/2)
}
