package client

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

// FuzzReadEvents checks that any stream ends in a result or an error, and that
// cutting one short never gives a different result.
func FuzzReadEvents(f *testing.F) {
	f.Add("event: output\ndata: {\"data\":\"aGk=\"}\n\n: ping\n\nevent: exit\r\ndata: {\"id\":\r\ndata: \"exe_1\"}\r\n\r\n", 70)
	f.Add("event: error\ndata: {}\n\n", 5)
	read := func(stream string) (*apiv1.Execution, error) {
		return readEvents[apiv1.Execution](strings.NewReader(stream), apiv1.SSEOutput, new(outputs).write, apiv1.SSEExit)
	}
	f.Fuzz(func(t *testing.T, stream string, cut int) {
		whole, err := read(stream)
		require.NotEqual(t, whole == nil, err == nil)
		part := stream[:max(0, min(cut, len(stream)))]
		if early, err := read(part); err == nil && !strings.HasSuffix(part, "\r") {
			require.Equal(t, whole, early)
		}
	})
}

func FuzzURL(f *testing.F) {
	f.Add("HTTPS://API.example.com:443/base/v1/")
	f.Fuzz(func(t *testing.T, written string) {
		if address, err := normalizeURL(written); err == nil {
			u, err := url.Parse(address + "/v1/sandboxes")
			require.NoError(t, err)
			require.True(t, u.Host != "" && strings.HasSuffix(u.Path, "/v1/sandboxes"), "%s", u)
		}
	})
}
