package test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/testbed"
)

// mcpEnv puts amberbox on the PATH, as MCP clients' settings expect.
func mcpEnv(u cliUser) []string {
	return u.with("PATH=" + filepath.Dir(testbed.Binary()) + ":" + os.Getenv("PATH")).env
}

func TestMCPTools(t *testing.T) {
	t.Parallel()
	nodeTests(t, "test/mcp/tools.test.ts", mcpEnv(cliTenant(t))...)
}

func TestMCPCannotWidenItsPolicy(t *testing.T) {
	t.Parallel()
	n := newInternet(t)
	allowed, other, forbidden := n.host(t, "allowed", nil), n.host(t, "other", nil), n.host(t, "forbidden", nil)
	operator := cliAdmin(t, n.Server).with("ALLOWED="+allowed.Name, "OTHER="+other.Name, "FORBIDDEN="+forbidden.Name)
	nodeTests(t, "test/mcp/policy.test.ts", mcpEnv(operator)...)
	assert.NotZero(t, allowed.Contacts())
	assert.Zero(t, forbidden.Contacts())
}

func TestMCPRefusesPagesOfOtherOrigins(t *testing.T) {
	s := shared(t)
	for origin, status := range map[string]int{s.URL(): http.StatusOK, "https://example.com": http.StatusForbidden} {
		req := must(http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL()+"/v1/mcp", strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}`)))
		req.Header = http.Header{
			"Authorization": {"Bearer " + s.Key}, "Origin": {origin},
			"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		}
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, status, resp.StatusCode)
	}
}
