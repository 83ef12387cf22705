package egress

import (
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
)

// nowhere is a namespace in which nothing is opened.
type nowhere struct{}

func (nowhere) Do(func() error) error { return nil }

func TestLimitsOfRates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, err := openGate(new(Gateway), nowhere{})
		require.NoError(t, err)
		defer g.Close()
		var read atomic.Int64
		g.serve(io.NopCloser(nil), func() error {
			read.Add(1)
			return nil
		})
		for second, outbound := range []int{2000, 500, 500} {
			synctest.Wait()
			require.InDelta(t, 5000*(second+1), read.Load(), 1)
			for _, limiter := range []*rate.Limiter{g.dials, g.names.queries} {
				require.True(t, limiter.AllowN(time.Now(), outbound))
				require.False(t, limiter.Allow())
			}
			time.Sleep(time.Second)
		}
	})
}
