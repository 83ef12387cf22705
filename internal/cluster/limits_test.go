package cluster

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLimitsOfARelay(t *testing.T) {
	y := NewRelay(nil, nil, nil)
	for _, size := range []int{64 << 10, 64<<10 + 1} {
		r := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(make([]byte, size)))
		trip, err := y.newTrip(nil, r, maxKept)
		require.NoError(t, err)
		require.Equal(t, size == 64<<10, trip.kept != nil)
		body, err := io.ReadAll(r.Body)
		require.NoError(t, err)
		require.Equal(t, size, len(body))
	}
	for i := range 200_000 {
		y.remember(strconv.Itoa(i), "node")
	}
	require.Equal(t, "node", y.remembered("0"))
	y.remember("one more", "node")
	require.Equal(t, 1, len(y.owners))
}
