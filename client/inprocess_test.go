package client_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/client"
)

func TestInProcessRepliesStream(t *testing.T) {
	ended := make(chan struct{})
	c, err := client.New(client.Config{}, client.InProcess(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "start")
		if r.URL.Query().Get("path") == "broken" {
			panic(http.ErrAbortHandler)
		}
		<-r.Context().Done()
		close(ended)
	})))
	require.NoError(t, err)

	_, err = c.ReadFile(t.Context(), "sbx_1", "broken")
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF, "a reply that broke off must not look whole")

	body, err := c.Download(t.Context(), "sbx_1", "endless")
	require.NoError(t, err)
	require.NoError(t, body.Close())
	<-ended
}
