package control

import (
	"bytes"
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLargeBodiesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Manager
		hold := func() *HeldBody {
			return m.Hold(t.Context(), Caller{}, io.NopCloser(bytes.NewReader(make([]byte, 1<<20))))
		}
		read := func(b *HeldBody, n int64) error {
			_, err := io.CopyN(io.Discard, b, n)
			return err
		}
		var large *HeldBody
		for range 8 {
			large = hold()
			require.NoError(t, read(large, 256<<10+1))
		}
		stream, began := hold(), time.Now()
		for range 3 {
			require.NoError(t, read(stream, 256<<10), "small messages never wait")
			stream.Release()
		}
		require.ErrorIs(t, read(hold(), 256<<10+1), context.DeadlineExceeded)
		require.Equal(t, 5*time.Minute, time.Since(began))

		time.AfterFunc(time.Second, large.Release)
		require.NoError(t, read(hold(), 256<<10+1))
	})
}
