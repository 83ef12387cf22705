package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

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
