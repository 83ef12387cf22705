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
		byMCP := func(a *amberbox, atEnd func(func())) runner {
			session := must(sdk.NewClient(&sdk.Implementation{Name: "bench"}, nil).Connect(a.ctx, transport(a), nil))
			atEnd(func() { _ = session.Close() })
			return mcpRunner{a, session}
		}
		return row{name: "Exec through MCP, " + name, peerName: "Go client, in a shell too", target: addsUnder(2)}.
			paired(300, execsBy(byMCP), execsBy(func(a *amberbox, _ func(func())) runner { return shellRunner{a} }))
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
