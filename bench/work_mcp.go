package main

import (
	"net/http"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/testbed"
)

func mcpRows() []row {
	over := func(name string, transport func(*amberbox) sdk.Transport) row {
		return row{
			name: "Exec through MCP, " + name, ours: func(r *rig) samples { return executeByMCP(r, transport(r.amberbox())) },
			peerName: "Go client, in a shell too", peer: func(r *rig) samples { return execute(r, shellRunner{r.amberbox()}) }, target: addsUnder(2),
		}
	}
	return []row{
		over("stdio", func(a *amberbox) sdk.Transport {
			return &sdk.CommandTransport{Command: clientCommand(a.rig, testbed.Binary(), "mcp")}
		}),
		over("HTTP", func(a *amberbox) sdk.Transport {
			return &sdk.StreamableClientTransport{Endpoint: a.URL() + "/v1/mcp", HTTPClient: &http.Client{Transport: mcpKey(a.Key)}}
		}),
	}
}

func executeByMCP(r *rig, transport sdk.Transport) samples {
	session := must(sdk.NewClient(&sdk.Implementation{Name: "bench"}, nil).Connect(r.ctx, transport, nil))
	defer session.Close()
	return execute(r, mcpRunner{r.amberbox(), session})
}

// shellRunner is a server whose commands go through bash, as MCP's do.
type shellRunner struct{ *amberbox }

func (s shellRunner) run(id string, argv ...string) string {
	return must(s.Exec(s.ctx, id, apiv1.Exec{Command: strings.Join(argv, " ")})).Stdout
}

// mcpRunner is a server whose commands go through MCP.
type mcpRunner struct {
	*amberbox
	session *sdk.ClientSession
}

func (m mcpRunner) run(id string, argv ...string) string {
	result := must(m.session.CallTool(m.ctx, &sdk.CallToolParams{Name: "run_command", Arguments: object{"sandbox": id, "command": strings.Join(argv, " ")}}))
	status, stdout, _ := strings.Cut(result.Content[0].(*sdk.TextContent).Text, "\n--- stdout ---\n")
	expect(status == "Exit code 0.", "%.60q failed: %s", argv, status)
	return stdout
}

// mcpKey adds itself to requests.
type mcpKey string

func (k mcpKey) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+string(k))
	return http.DefaultTransport.RoundTrip(req)
}
