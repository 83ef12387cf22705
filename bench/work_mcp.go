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
			m := connectMCP(a, transport(a))
			atEnd(m.close)
			return m
		}
		return row{name: "Exec through MCP, " + name, peerName: "Go client, in a shell too", target: addsUnder(2)}.
			paired(300, execsBy(byMCP), execsBy(func(a *amberbox, _ func(func())) runner { return shellRunner{a} }))
	}
	return []row{
		over("stdio", overStdio),
		over("HTTP", func(a *amberbox) sdk.Transport {
			return &sdk.StreamableClientTransport{Endpoint: a.URL() + "/v1/mcp", HTTPClient: &http.Client{Transport: mcpKey(a.Key)}}
		}),
	}
}

func overStdio(a *amberbox) sdk.Transport {
	return &sdk.CommandTransport{Command: clientCommand(a.rig, testbed.Binary(), "mcp")}
}

func mcpFile(a *amberbox, id string, kibibytes int) float64 {
	m := connectMCP(a, overStdio(a))
	defer m.close()
	content := strings.Repeat("fifteen letters\n", kibibytes<<10/16)
	return timed(func() {
		m.call("write_file", object{"sandbox": id, "path": bigFile, "content": content})
		end := m.call("read_file", object{"sandbox": id, "path": bigFile, "offset": len(content) - 16})
		expect(strings.Contains(end, "fifteen letters"), "the file ends in %.60q", end)
	})
}

func mcpOutput(a *amberbox, id string, mebibytes int) float64 {
	m := connectMCP(a, overStdio(a))
	defer m.close()
	return timed(func() { m.run(id, printing(mebibytes)) })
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

func connectMCP(a *amberbox, transport sdk.Transport) mcpRunner {
	return mcpRunner{a, must(sdk.NewClient(&sdk.Implementation{Name: "bench"}, nil).Connect(a.ctx, transport, nil))}
}

func (m mcpRunner) close() { _ = m.session.Close() }

func (m mcpRunner) call(tool string, arguments object) string {
	result := must(m.session.CallTool(m.ctx, &sdk.CallToolParams{Name: tool, Arguments: arguments}))
	text := result.Content[0].(*sdk.TextContent).Text
	expect(!result.IsError, "%s failed: %s", tool, text)
	return text
}

func (m mcpRunner) run(id string, argv ...string) string {
	status, stdout, _ := strings.Cut(m.call("run_command", object{"sandbox": id, "command": strings.Join(argv, " ")}), "\n--- stdout ---\n")
	expect(strings.HasPrefix(status, "Exit code 0."), "%.60q failed: %s", argv, status)
	return stdout
}

// mcpKey adds itself to requests.
type mcpKey string

func (k mcpKey) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+string(k))
	return http.DefaultTransport.RoundTrip(req)
}
