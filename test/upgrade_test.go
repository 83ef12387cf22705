package test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/testbed"
)

// Each folder in testdata/upgrade is what one version stored, and never changes.
// Its image has no programs and it has no checkpoint, which would need that version's gVisor.
var newFixture = flag.String("new-fixture", "", "first write what this version stores to testdata/upgrade/`NAME`")

const (
	fixtureData   = "data.tar.gz"
	fixtureExport = "snapshot.amber"
	fixtureFacts  = "facts.json"
)

// facts are what a fixture's server said before it was stopped.
type facts struct {
	Key, Sandbox, Snapshot string
	Replies                map[string]any // by route
}

var fixturePolicy = apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: []apiv1.Rule{{Host: "api.example.com"}}}

func TestEarlierVersionsDataOpens(t *testing.T) {
	t.Parallel()
	if *newFixture != "" {
		writeFixture(t, filepath.Join("testdata/upgrade", *newFixture))
	}
	fixtures := must(filepath.Glob("testdata/upgrade/*"))
	require.NotEmpty(t, fixtures)
	for _, dir := range fixtures {
		t.Run(filepath.Base(dir), func(t *testing.T) { openFixture(t, dir) })
	}
}

func openFixture(t *testing.T, dir string) {
	var f facts
	require.NoError(t, json.Unmarshal(must(os.ReadFile(filepath.Join(dir, fixtureFacts))), &f))
	s, ctx := newLightServer(t), t.Context()
	require.NoError(t, os.Mkdir(s.DataDir, 0o700))
	onHost(t, "tar", "--extract", "--numeric-owner", "--xattrs", "--xattrs-include=*", "--file", filepath.Join(dir, fixtureData), "--directory", s.DataDir)
	require.NoError(t, s.Start())
	for route, was := range f.Replies {
		requireStillSays(t, route, was, replyOf(t, s, f.Key, route))
	}

	api := must(client.New(client.Config{URL: s.URL(), APIKey: f.Key}))
	imported := must(api.ImportSnapshot(ctx, bytes.NewReader(must(os.ReadFile(filepath.Join(dir, fixtureExport)))), apiv1.ImportSnapshot{}))
	// Resuming opens its sealed env and secret.
	resumed := adopt(t, api, must(api.Resume(ctx, f.Sandbox)))
	for b, note := range map[box]string{
		resumed: "after",
		create(t, api, apiv1.CreateSandbox{SnapshotID: f.Snapshot}):  "before",
		create(t, api, apiv1.CreateSandbox{SnapshotID: imported.ID}): "before",
	} {
		require.Equal(t, "api.example.com", b.NetworkPolicy.Rules[0].Host)
		require.EqualValues(t, 1234, b.IdleTimeoutSeconds)
		for path, content := range map[string]string{"/work/note": note, "/etc/kept": "from the image", "/etc/changed": "by the sandbox"} {
			require.Equal(t, content, string(must(api.ReadFile(ctx, b.ID, path))))
		}
		require.Error(t, refusalOf(api.Stat(ctx, b.ID, "/etc/removed")))
	}
}

func replyOf(t *testing.T, s *testbed.Server, key, route string) (reply any) {
	status, _, text := callAs(t, s, key, route, "")
	require.Equal(t, http.StatusOK, status, "%s: %s", route, text)
	require.NoError(t, json.Unmarshal([]byte(text), &reply))
	return reply
}

// requireStillSays lets a later version add fields, and change nothing.
func requireStillSays(t *testing.T, at string, was, is any) {
	switch was := was.(type) {
	case map[string]any:
		require.IsType(t, was, is, at)
		for name, field := range was {
			requireStillSays(t, at+" "+name, field, is.(map[string]any)[name])
		}
	case []any:
		require.Len(t, is, len(was), at)
		for i, item := range was {
			requireStillSays(t, fmt.Sprint(at, " ", i), item, is.([]any)[i])
		}
	default:
		require.Equal(t, was, is, at)
	}
}

func writeFixture(t *testing.T, dir string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(dir), 0o755))
	require.NoError(t, os.Mkdir(dir, 0o755))
	image := imagetest.DockerArchive(t, imagetest.Image(t, v1.Config{}, imagetest.Tar(t,
		imagetest.File("etc/kept", "from the image"), imagetest.File("etc/changed", "from the image"), imagetest.File("etc/removed", "from the image"))))
	base, small := filepath.Join(t.TempDir(), "base.tar"), loopMount(t, "4G", "defaults", "mkfs.ext4", "-q") // so that the pool is small too
	putText(t, base, string(image))
	s, ctx := newLightServer(t, "--base-image", base), t.Context()
	s.DataDir = filepath.Join(small, "data")
	require.NoError(t, s.Start())

	c := newCustomer(t, s, "")
	c.pay(t, 5_000_000)
	group := c.group(t, "team", 5)
	must(c.PutSecret(ctx, group, apiv1.PutSecret{Name: "token", Host: "api.example.com", Value: "made up"}))
	sb := must(c.CreateSandbox(ctx, apiv1.CreateSandbox{Image: loadImage(t, c.Client, "own", image).Name, GroupID: group, Overrides: apiv1.Overrides{
		Name: "workspace", Metadata: map[string]string{"team": "red"}, Env: map[string]string{"WORD": "sealed"}, Secrets: []string{"token"},
		Restrictions: apiv1.Restrictions{NetworkPolicy: &fixturePolicy, IdleTimeoutSeconds: new(int64(1234)), RetentionSeconds: new(int64(0))},
	}}))
	require.NoError(t, c.WriteFile(ctx, sb.ID, "/work/note", []byte("before")))
	require.NoError(t, c.WriteFile(ctx, sb.ID, "/etc/changed", []byte("by the sandbox")))
	require.NoError(t, c.Remove(ctx, sb.ID, "/etc/removed", false))
	snapshot := must(c.CreateSnapshot(ctx, sb.ID, apiv1.CreateSnapshot{Name: "ready", ExpiresAt: apiv1.Never()}))
	require.NoError(t, c.WriteFile(ctx, sb.ID, "/work/note", []byte("after")))
	must(c.ExposePort(ctx, sb.ID, 8080))
	must(c.UpdateSandbox(ctx, sb.ID, apiv1.UpdateSandbox{Restrictions: apiv1.Restrictions{TimeoutSeconds: new(int64(1)), OnTimeout: new(apiv1.OnTimeoutShutdown)}}))
	eventually(t, "it has shut down", func() bool { return must(c.Sandbox(ctx, sb.ID)).Status == apiv1.Suspended })
	must(c.UpdateSandbox(ctx, sb.ID, apiv1.UpdateSandbox{Restrictions: apiv1.Restrictions{TimeoutSeconds: new(int64(3600))}}))

	f := facts{Key: c.key, Sandbox: sb.ID, Snapshot: snapshot.ID, Replies: map[string]any{}}
	for _, path := range []string{
		"sandboxes?metadata=team=red", "sandboxes/" + sb.ID + "/events", "sandboxes/" + sb.ID + "/diff", "snapshots/" + snapshot.ID,
		"groups", "groups/team/secrets", "keys", "images/own", "account", "usage",
	} {
		f.Replies["GET /v1/"+path] = replyOf(t, s, c.key, "GET /v1/"+path)
	}
	putText(t, filepath.Join(dir, fixtureFacts), string(must(json.MarshalIndent(f, "", " ")))+"\n")
	putText(t, filepath.Join(dir, fixtureExport), string(must(io.ReadAll(must(c.ExportSnapshot(ctx, snapshot.ID))))))
	s.Stop()
	onHost(t, "umount", filepath.Join(s.DataDir, "pool"))
	onHost(t, "fallocate", "--dig-holes", filepath.Join(s.DataDir, "pool.img"))
	onHost(t, "tar", "--create", "--gzip", "--sparse", "--numeric-owner", "--xattrs", "--xattrs-include=*", "--exclude=./runtimes",
		"--file", filepath.Join(dir, fixtureData), "--directory", s.DataDir, ".")
}
