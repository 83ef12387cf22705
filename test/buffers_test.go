package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

func TestStalledUploadsHoldUpOnlyTheirAccount(t *testing.T) {
	t.Parallel()
	s := shared(t)
	c := newCustomer(t, s, "")
	b, other := create(t, c.Client, apiv1.CreateSandbox{}), newBox(t)
	stall := func(id string, sent int) net.Conn { return c.stall(t, "PUT /v1/sandboxes/"+id+"/files", sent) }
	status := must(io.ReadAll(io.LimitReader(stall(other.ID, 1), 12)))
	require.Equal(t, "HTTP/1.1 404", string(status), "the refusal waits for no body")

	var last net.Conn
	for range 8 {
		last = stall(b.ID, 300<<10)
	}
	eventually(t, "a list has to wait", func() bool { return c.listWaits(t, b.ID) })
	must(b.fileJSON(http.MethodPut, "", apiv1.WriteFile{Path: "small", Content: "goes through"}))
	must(other.fileJSON(http.MethodGet, "path=/&list=true", nil))

	last.Close()
	large := strings.Repeat("0123456789", 100_000)
	must(b.fileJSON(http.MethodPut, "", apiv1.WriteFile{Path: "large", Content: large}))
	require.True(t, large == *must(b.fileJSON(http.MethodGet, "path=large", nil)).Content)
}

func TestLargeCommandsTakeATurnUntilTheyHaveStarted(t *testing.T) {
	t.Parallel()
	s := shared(t)
	c := newCustomer(t, s, "")
	b := create(t, c.Client, apiv1.CreateSandbox{})
	large := apiv1.Exec{Command: "until [ -e /dev/shm/go ]; do sleep 0.2; done; wc -c", Stdin: strings.Repeat("x", 1<<20)}
	var running sync.WaitGroup
	for range 9 {
		running.Go(func() {
			if e, err := c.Exec(t.Context(), b.ID, large); assert.NoError(t, err) {
				assert.Equal(t, "1048576\n", e.Stdout)
			}
		})
	}
	eventually(t, "more run than there are turns", func() bool {
		var list apiv1.List[apiv1.Execution]
		require.NoError(t, c.Do(t.Context(), http.MethodGet, "/v1/sandboxes/"+b.ID+"/executions", nil, &list))
		return len(list.Data) == 9
	})

	for range 8 {
		c.stall(t, "POST /v1/sandboxes/"+b.ID+"/exec", 300<<10)
	}
	eventually(t, "a list has to wait", func() bool { return c.listWaits(t, b.ID) })
	b.sh(": >/dev/shm/go")
	running.Wait()
}

// stall sends the start of a large request.
func (c customer) stall(t *testing.T, request string, sent int) net.Conn {
	conn := must(net.Dial("tcp", strings.TrimPrefix(c.URL(), "http://")))
	t.Cleanup(func() { conn.Close() })
	must(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: 9000000\r\n\r\n%*s", request, c.key, sent, "{"))
	return conn
}

func (c customer) listWaits(t *testing.T, id string) bool {
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	return errors.Is(c.Do(ctx, http.MethodGet, "/v1/sandboxes/"+id+"/files?path=/&list=true", nil, nil), context.DeadlineExceeded)
}
