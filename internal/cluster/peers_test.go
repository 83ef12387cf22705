package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/store"
)

func TestConnectionsEndWithTheSession(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, `{"result":%q}`, r.RemoteAddr) }))
	defer server.Close()
	d := NewDirectory(nil, "")
	peers := NewPeers(d, server.Client().Transport.(*http.Transport).TLSClientConfig)
	connectionIn := func(session string) string {
		node := store.Node{Row: store.Row{ID: "a"}, Address: server.Listener.Addr().String(), Session: session}
		d.replace([]store.Node{node}, time.Now().Add(time.Hour))
		from, err := peers.Send(t.Context(), node.ID, control.Errand{})
		require.NoError(t, err)
		return from
	}
	first := connectionIn("first")
	require.Equal(t, first, connectionIn("first"))
	require.NotEqual(t, first, connectionIn("second"))
}
