package test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

// webServer is bound to the guest's localhost. On 8000 it shows a request's
// headers, streams events and echoes short WebSocket messages. On 9000 it
// echoes bytes.
const webServer = `
const server = require("http").createServer((req, res) => {
  if (req.url == "/events") {
    res.writeHead(200, {"Content-Type": "text/event-stream"});
    return res.write("data: first\n\n");
  }
  res.writeHead(200, {"Set-Cookie": "a=b; Domain=localhost; Path=/"});
  res.end(req.url + "\n" + Object.entries(req.headers).map(h => h.join(": ") + "\n").join(""));
});
server.on("upgrade", (req, socket) => {
  const accept = require("crypto").createHash("sha1").update(req.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest("base64");
  socket.write("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: " + accept + "\r\n\r\n");
  socket.on("error", () => {}).on("data", f => socket.write(Buffer.from([f[0], f[1] & 127, ...f.subarray(6).map((b, i) => b ^ f[2 + i % 4])])));
});
require("net").createServer({allowHalfOpen: true}, s => s.on("error", () => {}).pipe(s)).listen(9000, "127.0.0.1", () => server.listen(8000, "127.0.0.1"));`

func newWebBox(t *testing.T) box { return newBox(t).serveWeb() }

func (b box) serveWeb() box {
	b.exec(apiv1.Exec{Argv: []string{"node", "-e", webServer}, Background: true})
	b.sh("curl -s --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:8000")
	return b
}

func (b box) expose(port int) string {
	b.t.Helper()
	exposed, err := b.api.ExposePort(b.t.Context(), b.ID, port)
	require.NoError(b.t, err)
	return *exposed.URL
}

func (b box) ports() (ports []int) {
	b.t.Helper()
	for p, err := range b.api.Ports(b.t.Context(), b.ID) {
		require.NoError(b.t, err)
		ports = append(ports, p.Port)
	}
	return ports
}

// browser finds every name under localhost on loopback, as browsers do.
var browser = &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
	_, port, _ := net.SplitHostPort(address)
	return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
}}}

type page struct {
	status int
	header http.Header
	text   string
}

// visit fetches a URL with some headers, given as names and values.
func visit(t *testing.T, address string, headers ...string) page {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := browser.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return page{resp.StatusCode, resp.Header, string(text)}
}

func TestPreviewSharesNothingWithTheAPI(t *testing.T) {
	t.Parallel()
	s, b := shared(t), newWebBox(t)
	address := b.expose(8000)
	assert.Equal(t, address, b.expose(8000))
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	assert.Regexp(t, `^8000-[a-z0-9]{26}\.localhost$`, parsed.Hostname())

	for _, path := range []string{"/v1/sandboxes?x=%2F", "/healthz", "/metrics"} {
		got := visit(t, address+path, "Authorization", "Bearer "+s.Key, "X-Api-Key", s.Key, "X-Own", "kept")
		assert.True(t, strings.HasPrefix(got.text, path+"\n"), "the sandbox answers %s: %s", path, got.text)
		assert.Contains(t, got.text, "host: localhost:8000\n")
		assert.Contains(t, got.text, "x-own: kept\n")
		assert.NotContains(t, got.text, s.Key)
		assert.Equal(t, "a=b; Path=/", got.header.Get("Set-Cookie"))
	}
	assert.Contains(t, visit(t, address, "Authorization", "Bearer the-apps-own").text, "the-apps-own")
	assert.Equal(t, http.StatusNotFound, visit(t, strings.Replace(address, "8000-", "9000-", 1)).status)
	assert.Contains(t, visit(t, b.expose(8001)).text, "nothing listens on port 8001")
	assert.NotContains(t, s.Log(), parsed.Hostname())
}

func TestPreviewStreams(t *testing.T) {
	t.Parallel()
	b := newWebBox(t)
	address := b.expose(8000)

	resp, err := browser.Get(address + "/events")
	require.NoError(t, err)
	defer resp.Body.Close()
	events := bufio.NewReader(resp.Body)
	first, err := events.ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "data: first\n", first)

	ws, _, err := websocket.Dial(t.Context(), address, &websocket.DialOptions{HTTPClient: browser}) //nolint:bodyclose // Dial does.
	require.NoError(t, err)
	defer func() { _ = ws.CloseNow() }()
	require.NoError(t, ws.Write(t.Context(), websocket.MessageText, []byte("hello")))
	_, echo, err := ws.Read(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "hello", string(echo))

	require.NoError(t, b.api.DeletePort(t.Context(), b.ID, 8000))
	_, _, err = ws.Read(t.Context())
	assert.Error(t, err, "removing the port cuts its WebSockets")
	_, err = io.ReadAll(events)
	assert.Error(t, err, "and its streams")
	assert.Equal(t, http.StatusNotFound, visit(t, address).status)
	assert.NotEqual(t, address, b.expose(8000))
}

func TestWhichPortURLsComeBack(t *testing.T) {
	t.Parallel()
	b := newWebBox(t)
	address := b.expose(8000)
	snapshot := b.snapshot(apiv1.KindRuntime)

	b.suspendNow()
	assert.Equal(t, http.StatusOK, visit(t, address).status, "a request wakes the sandbox")
	b.rollBack(apiv1.Rollback{SnapshotID: snapshot.ID})
	assert.Equal(t, http.StatusOK, visit(t, address).status)
	assert.Equal(t, []int{8000}, b.ports())

	assert.Empty(t, b.fork(apiv1.Fork{Count: 1})[0].ports())
	assert.Empty(t, b.restore(snapshot, apiv1.Overrides{}).ports())
	assert.Empty(t, b.restore(b.snapshot(apiv1.KindFilesystem), apiv1.Overrides{}).ports())

	_, err := b.api.UpdateSandbox(t.Context(), b.ID, apiv1.UpdateSandbox{Restrictions: apiv1.Restrictions{AutoResume: new(false)}})
	require.NoError(t, err)
	b.suspendNow()
	assert.Equal(t, http.StatusConflict, visit(t, address).status)
	b.remove()
	assert.Equal(t, http.StatusNotFound, visit(t, address).status)
}

func TestPortCommands(t *testing.T) {
	t.Parallel()
	b, u := newWebBox(t), cliAdmin(t, shared(t))
	address := u.ok("port", "expose", b.ID, "8000")
	assert.Equal(t, http.StatusOK, visit(t, address).status)
	assert.Contains(t, u.ok("port", "ls", b.ID), address)
	u.ok("port", "rm", b.ID, "8000")
	assert.Empty(t, b.ports())
	u.fails(1, "not a port", "port", "expose", b.ID, "70000")
	u.fails(1, "[LOCAL:]REMOTE", "port-forward", b.ID, "http")

	// The namespace is the tests' own, so the port is free.
	forward, _, _ := u.start("port-forward", b.ID, "19000:9000")
	b.suspendNow()
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 19000})
	require.NoError(t, err)
	defer conn.Close()
	sent := bytes.Repeat([]byte(rand.Text()), 200_000)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.CloseWrite()
	}()
	received, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(sent, received), "sent %d bytes and got %d back", len(sent), len(received))
	require.NoError(t, forward.Process.Signal(syscall.SIGINT))
	assert.Equal(t, 130, cliWait(forward))

	_, err = b.api.Dial(t.Context(), b.ID, 9001)
	assert.Contains(t, requireRefusal(t, err, http.StatusBadGateway, apiv1.ErrRuntime), "nothing listens")
}
