package image

import (
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLimitOfARegistrysSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, registry := net.Pipe()
		conn := impatientConn{ours}
		time.AfterFunc(2*time.Minute-time.Second, func() { _, _ = registry.Write([]byte{0}) })
		_, err := conn.Read([]byte{0})
		require.NoError(t, err)

		start := time.Now()
		_, err = conn.Read([]byte{0})
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.Equal(t, 2*time.Minute, time.Since(start))
	})
}
