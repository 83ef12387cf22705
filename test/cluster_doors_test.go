package test

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

func (f fleet) testDoors(t *testing.T) {
	c := newCustomer(t, f.Server, "")
	web := create(t, c.Client, apiv1.CreateSandbox{}).serveWeb()
	for i, replica := range f.cluster.Replicas {
		b, other := web, f.via(1-i, c)
		b.api = f.via(i, c)
		inSandbox(b, "commands", func(t *testing.T, b box) {
			started := b.exec(apiv1.Exec{Command: "echo begun; cat; echo ended >&2; exit 3", Background: true, OpenStdin: true})
			var stdout, stderr strings.Builder
			process := must(other.Attach(t.Context(), b.ID, started.ID, client.Streams{Stdout: &stdout, Stderr: &stderr}))
			require.NoError(t, b.api.WriteStdin(t.Context(), b.ID, started.ID, []byte("typed"), true))
			assert.Equal(t, []any{new(3), "begun\ntyped", "ended\n"}, []any{must(process.Wait()).ExitCode, stdout.String(), stderr.String()})
			requireRefusal(t, refusalOf(f.Exec(t.Context(), b.ID, apiv1.Exec{Command: "true"})), http.StatusNotFound, apiv1.ErrNotFound)
		})
		inSandbox(b, "files", func(t *testing.T, b box) {
			data, until := make([]byte, 4<<20), b.watch("/home/user", false)
			rand.Read(data)
			must(b.api.Upload(t.Context(), b.ID, "large", bytes.NewReader(data), 0))
			download := must(other.Download(t.Context(), b.ID, "large"))
			defer download.Close()
			assert.True(t, bytes.Equal(data, must(io.ReadAll(download))))
			b.sh("rm large")
			until("remove /home/user/large")
		})
		inSandbox(b, "terminal", func(_ *testing.T, b box) {
			b.terminal(apiv1.Exec{}).expect("echo $((6 * 7))th\n", "42th")
		})
		inSandbox(b, "ports", func(t *testing.T, b box) {
			address := b.expose(8000)
			assert.Contains(t, visit(t, address+"/page", "Authorization", "Bearer "+c.key).text, "/page\nhost: localhost:8000\n")
			ws, _, err := websocket.Dial(t.Context(), address, &websocket.DialOptions{HTTPClient: browser}) //nolint:bodyclose // Dial does.
			require.NoError(t, err)
			defer func() { _ = ws.CloseNow() }()
			require.NoError(t, ws.Write(t.Context(), websocket.MessageText, []byte("hello")))
			_, echo, _ := ws.Read(t.Context())
			assert.Equal(t, "hello", string(echo))
			require.NoError(t, other.DeletePort(t.Context(), b.ID, 8000))
			_, _, err = ws.Read(t.Context())
			assert.Error(t, err)
			assert.Equal(t, http.StatusNotFound, visit(t, address).status)

			tunnel := must(b.api.Dial(t.Context(), b.ID, 9000))
			defer tunnel.Close()
			must(io.WriteString(tunnel, "through"))
			require.NoError(t, tunnel.CloseWrite())
			assert.Equal(t, "through", string(must(io.ReadAll(tunnel))))
		})
		inSandbox(b, "MCP", func(t *testing.T, b box) {
			transport := &sdk.StreamableClientTransport{Endpoint: replica.URL() + "/v1/mcp", HTTPClient: &http.Client{Transport: withHeader{"Authorization", "Bearer " + c.key, http.DefaultTransport}}}
			session := must(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil))
			defer session.Close()
			call := func(tool string, args map[string]any) string {
				return must(session.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: args})).Content[0].(*sdk.TextContent).Text
			}
			assert.Contains(t, call("run_command", map[string]any{"sandbox": b.ID, "command": "cat /run/amberbox/id"}), b.ID)
		})
	}
	t.Run("console", func(t *testing.T) {
		tab, page := consoleSignInAt(t, f.URL(), "key="+c.key), "sandboxes/"+web.ID
		web.sh("echo shown >note")
		for range f.cluster.Replicas { // three requests, so each goes to the other replica next time
			assert.Contains(t, tab.send("GET ", "").text, web.ID)
			assert.Contains(t, tab.send("GET "+page+"/download?path=note", "").text, "shown")
			ws := tab.terminal(web.ID)
			require.NotNil(t, ws)
			_ = ws.CloseNow()
		}
		tab.send("POST sign-out", "")
		for range f.cluster.Replicas {
			assert.NotContains(t, tab.send("GET ", "").text, web.ID)
		}
	})
	t.Run("E2B", func(t *testing.T) { testE2BOtherClients(t, f.Server) })
	if testing.Short() {
		return
	}
	t.Run("e2b-sdk", func(t *testing.T) { f.testE2B(t, "e2b") })
	t.Run("mcp-sdk", func(t *testing.T) { nodeTests(t, "test/mcp/tools.test.ts", mcpEnv(cliTenantOf(t, f.Server))...) })
	t.Run("a browser", func(t *testing.T) { nodeTests(t, "test/console/*.test.ts", cliTenantOf(t, f.Server).env...) })
}

// withHeader adds a header to each request.
type withHeader struct {
	name, value string
	next        http.RoundTripper
}

func (h withHeader) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(h.name, h.value)
	return h.next.RoundTrip(r)
}

func (f fleet) testMutualTLS(t *testing.T) {
	b := create(t, f.Client, apiv1.CreateSandbox{})
	n := f.node(b.node())
	nodes := must(client.Collect(f.Admin().Nodes(t.Context())))
	id := nodes[slices.IndexFunc(nodes, func(listed apiv1.Node) bool { return listed.Name == n.Name })].ID
	// ask sends what a replica would, so that only the certificate differs.
	ask := func(certificate tls.Certificate) error {
		config := n.TLS.Clone()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
		transport := client.WithTransport(withHeader{"Amberbox-Cluster", id + " https token", &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}})
		return refusalOf(must(client.New(client.Config{URL: n.URL(), APIKey: f.Key}, transport, client.WithRetryFor(0))).
			Exec(t.Context(), b.ID, apiv1.Exec{Command: "echo ran >>log"}))
	}
	assert.ErrorContains(t, ask(tls.Certificate{}), "403")
	assert.ErrorContains(t, ask(must(must(f.cluster.Sibling("foreign")).Certificate())), "tls")
	assert.NoError(t, ask(must(f.cluster.Certificate())))
	assert.Equal(t, "ran\n", b.sh("cat log"))

	must(n.Metric("amberbox_uploaded_bytes_total"))
	stranger := must(client.New(client.Config{URL: n.URL(), APIKey: newCustomer(t, f.Server, "").key}, client.WithTransport(&http.Transport{TLSClientConfig: n.TLS})))
	requireRefusal(t, stranger.Do(t.Context(), http.MethodGet, "/metrics", nil, nil), http.StatusForbidden, apiv1.ErrForbidden)
}
