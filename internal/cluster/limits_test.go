package cluster

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/store"
)

func TestLimitsOfARelay(t *testing.T) {
	y := NewRelay(nil, nil, nil)
	for _, size := range []int{64 << 10, 64<<10 + 1} {
		r := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(make([]byte, size)))
		trip, err := y.newTrip(nil, r)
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

func TestLimitOfOffers(t *testing.T) {
	for taker, want := range map[int]error{8: ErrRelayed, 9: nil} {
		offers := 0
		nodes := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if offers++; offers != taker {
				w.Header().Set(envelopeHeader, strings.Fields(r.Header.Get(envelopeHeader))[2])
			}
		}))
		defer nodes.Close()
		members := make([]store.Node, 20)
		for i := range members {
			members[i].ID, members[i].Open, members[i].Address = strconv.Itoa(i), true, nodes.Listener.Addr().String()
		}
		peers := NewPeers(directoryOf(members...), nodes.Client().Transport.(*http.Transport).TLSClientConfig)
		trip, err := NewRelay(nil, peers, slog.New(slog.DiscardHandler)).newTrip(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader("{}")))
		require.NoError(t, err)
		require.Equal(t, want, trip.offer(control.Wish{}))
		require.Equal(t, 8, offers)
	}
}

func TestLimitOfAnErrand(t *testing.T) {
	node := Errands(new(control.Manager), nil, slog.New(slog.DiscardHandler), nil)
	for _, size := range []int{64 << 10, 64<<10 + 1} {
		const errand = `{"kind":"unheard of"}`
		ctx := context.WithValue(t.Context(), envelopeKey{}, envelope{kind: errandKind})
		reply := httptest.NewRecorder()
		node.ServeHTTP(reply, httptest.NewRequestWithContext(ctx, http.MethodPost, "/", strings.NewReader(strings.Repeat(" ", size-len(errand))+errand)))
		require.Contains(t, reply.Body.String(), `"error"`)
		require.Equal(t, size == 64<<10, strings.Contains(reply.Body.String(), "does not know the errand"), "whether it was read")
	}
}
