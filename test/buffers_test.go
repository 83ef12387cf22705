package test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

func TestStalledUploadsHoldUpOnlyTheirAccount(t *testing.T) {
	t.Parallel()
	s := shared(t)
	c := newCustomer(t, s, "")
	b, other := create(t, c.Client, apiv1.CreateSandbox{}), newBox(t)
	stall := func(id string, sent int) net.Conn {
		conn := must(net.Dial("tcp", strings.TrimPrefix(s.URL(), "http://")))
		t.Cleanup(func() { conn.Close() })
		must(fmt.Fprintf(conn, "PUT /v1/sandboxes/%s/files HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: 9000000\r\n\r\n%*s", id, c.key, sent, "{"))
		return conn
	}
	status := must(io.ReadAll(io.LimitReader(stall(other.ID, 1), 12)))
	require.Equal(t, "HTTP/1.1 404", string(status), "the refusal waits for no body")

	var last net.Conn
	for range 8 {
		last = stall(b.ID, 300<<10)
	}
	eventually(t, "a list has to wait", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		return c.Do(ctx, http.MethodGet, "/v1/sandboxes/"+b.ID+"/files?path=/&list=true", nil, nil) != nil
	})
	must(b.fileJSON(http.MethodPut, "", apiv1.WriteFile{Path: "small", Content: "goes through"}))
	must(other.fileJSON(http.MethodGet, "path=/&list=true", nil))

	last.Close()
	large := strings.Repeat("0123456789", 100_000)
	must(b.fileJSON(http.MethodPut, "", apiv1.WriteFile{Path: "large", Content: large}))
	require.True(t, large == *must(b.fileJSON(http.MethodGet, "path=large", nil)).Content)
}
