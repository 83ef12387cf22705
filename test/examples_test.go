package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
)

// runExample runs a program that "make build" wrote, in a group of its own,
// and returns its output and a client for that group.
func runExample(t *testing.T, name string) (string, *client.Client) {
	s := shared(t)
	group := must(s.CreateGroup(t.Context(), apiv1.GroupFields{Name: new("example-" + name)}))
	key := must(s.Keys().Create(t.Context(), apiv1.CreateKey{GroupID: group.ID})).Key
	cmd := exec.CommandContext(t.Context(), filepath.Join(testbed.Root(), "bin", "examples", name))
	cmd.Env = append(os.Environ(), client.EnvURL+"="+s.URL(), client.EnvAPIKey+"="+key)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out), must(client.New(client.Config{URL: s.URL(), APIKey: key}))
}

func stillRunning(t *testing.T, api *client.Client) []apiv1.Sandbox {
	return must(client.Collect(api.Sandboxes(t.Context(), apiv1.SandboxFilter{Status: []string{string(apiv1.Running)}})))
}

func TestCounterExample(t *testing.T) {
	out, api := runExample(t, "counter")
	assert.Regexp(t, `(?s)counted to \d+.*restored copy 1.*counts on.*restored copy 2.*counts on.*cleaned up`, out)
	assert.Empty(t, stillRunning(t, api))
	assert.Empty(t, must(client.Collect(api.Snapshots(t.Context(), apiv1.SnapshotFilter{Status: []string{apiv1.SnapshotAvailable}}))))
}

func TestPatchesExample(t *testing.T) {
	out, api := runExample(t, "patches")
	kept := stillRunning(t, api)
	require.Len(t, kept, 1, out)
	assert.Equal(t, new("sort-and-average"), kept[0].Name)
	assert.Contains(t, adopt(t, api, &kept[0]).sh("git -C /workspace diff --stat"), "stats.py")
}
