package api

import (
	"net"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// pipeWriter is a reply on one end of a pipe, with its deadlines.
type pipeWriter struct {
	net.Conn
	http.ResponseWriter
}

func (w pipeWriter) Write(p []byte) (int, error) { return w.Conn.Write(p) }

func TestLimitOfAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := net.Pipe()
		stalling := &transfer{w: pipeWriter{Conn: server}, body: server}
		for move, answer := range map[*func([]byte) (int, error)]func([]byte) (int, error){new(stalling.Read): client.Write, new(stalling.Write): client.Read} {
			time.AfterFunc(5*time.Minute-time.Second, func() { _, _ = answer([]byte{0}) })
			_, err := (*move)([]byte{0})
			require.NoError(t, err)

			start := time.Now()
			_, err = (*move)([]byte{0})
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.Equal(t, 5*time.Minute, time.Since(start))
		}
	})
}
