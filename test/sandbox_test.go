package test

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

func TestSandboxFromCreateToDelete(t *testing.T) {
	s := shared(t)
	made := curl(t, s, "POST /v1/sandboxes", "")
	require.Equal(t, http.StatusCreated, made.status, made.text)
	id := made.json["id"].(string)
	for field, want := range map[string]any{
		"object": "sandbox", "status": "running", "image": "base", "size": "small", "name": nil, "status_reason": nil,
		"network_policy": map[string]any{"type": "allow_all"}, "timeout_seconds": 86400.0, "on_timeout": "terminate",
		"idle_timeout_seconds": 900.0, "auto_resume": true, "retention_seconds": 2592000.0, "start_command": nil,
		"env_keys": []any{}, "inherited": []any{}, "boot_count": 1.0, "suspended_at": nil, "resumable_until": nil,
	} {
		require.Contains(t, made.json, field)
		assert.Equal(t, want, made.json[field], field)
	}
	b := adopt(t, s.Client, &apiv1.Sandbox{ID: id})
	assert.Equal(t, id+"\n", b.sh("cat /run/amberbox/id"))
	assert.Equal(t, "amberbox\n", b.sh("sudo hostname 2>&1"))
	assert.Contains(t, b.sh("dmesg || sudo dmesg"), "gVisor")

	_, err := s.UpdateSandbox(t.Context(), id, apiv1.UpdateSandbox{Name: new("renamed"), Env: map[string]*string{"A": new("1"), "B": new("2")}})
	require.NoError(t, err)
	patched := curl(t, s, "PATCH /v1/sandboxes/"+id, `{"env":{"A":null,"C":"3"},"timeout_minutes":2}`)
	assert.Equal(t, []any{"B", "C"}, patched.json["env_keys"], patched.text)
	assert.Equal(t, 120.0, patched.json["timeout_seconds"])
	assert.Equal(t, "renamed", patched.json["name"])
	assert.Equal(t, "-2-3\n", b.sh(`echo "$A-$B-$C"`))

	for range 2 {
		deleted := curl(t, s, "DELETE /v1/sandboxes/"+id, "")
		assert.Contains(t, []int{http.StatusOK, http.StatusAccepted}, deleted.status)
	}
	eventually(t, "it is deleted", func() bool { return b.get().Status == apiv1.Gone })
	_, err = s.Exec(t.Context(), id, apiv1.Exec{Command: "true"})
	requireRefusal(t, err, http.StatusConflict, apiv1.ErrInvalidState)
}

func TestSandboxesAreListedNewestFirst(t *testing.T) {
	s := shared(t)
	var newestFirst []any
	for i := range 3 {
		b := create(t, s.Client, apiv1.CreateSandbox{Overrides: apiv1.Overrides{
			Name: fmt.Sprint("paged-", i), Metadata: map[string]string{"test": t.Name(), "odd": fmt.Sprint(i%2 == 1)},
		}})
		newestFirst = append([]any{b.ID}, newestFirst...)
	}
	list := func(query string) (ids []any, page map[string]any) {
		reply := curl(t, s, "GET /v1/sandboxes?metadata=test="+t.Name()+query, "")
		require.Equal(t, "list", reply.json["object"], reply.text)
		for _, sb := range reply.json["data"].([]any) {
			ids = append(ids, sb.(map[string]any)["id"])
		}
		return ids, reply.json
	}
	first, page := list("&limit=2")
	require.Equal(t, true, page["has_more"])
	rest, page := list("&limit=2&starting_after=" + page["next_cursor"].(string))
	assert.Equal(t, newestFirst, append(first, rest...))
	assert.Equal(t, false, page["has_more"])
	assert.Nil(t, page["next_cursor"])

	for query, want := range map[string][]any{
		"&metadata=odd=true": newestFirst[1:2], "&name=paged-0": newestFirst[2:], "&status=suspended": nil,
		"&status=running,failed&group_id=default": newestFirst,
	} {
		got, _ := list(query)
		assert.Equal(t, want, got, query)
	}
}

// With the image and the disk on one btrfs filesystem, gVisor takes files of
// the two for each other once their inode numbers meet.
func TestNewFilesAndImageFilesKeepTheirContents(t *testing.T) {
	count := fmt.Sprint(scaled(15_000))
	b := newBox(t)
	const digestOfImage = `find /usr/bin /usr/lib/python3* /etc/apt -type f | sort | xargs cat | sha256sum`
	want := newBox(t).sh(digestOfImage)
	b.sh(`python3 - <<'EOF'
import os
os.mkdir("many")
kept = []
for i in range(` + count + `):
    with open(f"many/{i}", "w") as f:
        f.write(f"file {i}")
    if i % 10 == 0:
        kept.append(open(f"many/{i}"))
assert all(open(f"many/{i}").read() == f"file {i}" for i in range(` + count + `))
inodes = [os.lstat(os.path.join(d, n)).st_ino for top in ("many", "/usr/lib/python3") for d, _, names in os.walk(top) for n in names]
assert len(set(inodes)) == len(inodes) and max(inodes) < 2**53
EOF`)
	assert.Equal(t, want, b.sh(digestOfImage))
	copied := b.restore(b.snapshot(apiv1.KindFilesystem), apiv1.Overrides{})
	assert.Equal(t, want, copied.sh(digestOfImage))
	copied.sh(`python3 -c 'assert all(open(f"many/{i}").read() == f"file {i}" for i in range(` + count + `))'`)
}

func TestBadRequestsLeaveNothingBehind(t *testing.T) {
	s := newServer(t)
	require.NoError(t, s.Start())
	const unknown = "aaaaaaaaaaaaaaaaaaaa"
	for _, c := range []struct {
		route, body string
		status      int
		says        string
	}{
		{"POST /v1/sandboxes", `{"name":`, 400, "not valid JSON"},
		{"POST /v1/sandboxes", `{} {}`, 400, "not valid JSON"},
		{"POST /v1/sandboxes", `[]`, 400, "expected object"},
		{"POST /v1/sandboxes", strings.Repeat("[", 100_000), 400, "not valid JSON"},
		{"POST /v1/sandboxes", `{"network_polcy":{"type":"deny_all"}}`, 400, "network_polcy"},
		{"POST /v1/sandboxes", `{"Network_Policy":{"type":"deny_all"}}`, 400, "Network_Policy"},
		{"POST /v1/sandboxes", `{"network_policy":{"type":"deny_all"},"network_policy":null}`, 400, "twice"},
		{"POST /v1/sandboxes", `{"network_policy":{}}`, 400, "type"},
		{"POST /v1/sandboxes", `{"network_policy":{"type":"allow_all","deny_cidr":["192.0.2.0/24"]}}`, 400, "deny_cidr"},
		{"POST /v1/sandboxes", `{"timeout_seconds":-1}`, 400, "timeout_seconds"},
		{"POST /v1/sandboxes", `{"timeout_seconds":1.5}`, 400, "timeout_seconds"},
		{"POST /v1/sandboxes", `{"timeout_seconds":60,"timeout_minutes":1}`, 400, "not both"},
		{"POST /v1/sandboxes", `{"size":"huge"}`, 400, "large, medium, small"},
		{"POST /v1/sandboxes", `{"env":{"A=B":"c"}}`, 400, "contains ="},
		{"POST /v1/sandboxes", `{"env":{"A":"\u0000"}}`, 400, "NUL"},
		{"POST /v1/sandboxes", `{"env":{"A":null}}`, 400, "env.A"},
		{"POST /v1/sandboxes", `{"secrets":["nope"]}`, 400, "nope"},
		{"POST /v1/sandboxes", `{"name":"a\nb"}`, 400, "control character"},
		{"POST /v1/sandboxes", `{"image":"base","snapshot_id":"x"}`, 400, "not both"},
		{"POST /v1/sandboxes", `{"inherit_env":true}`, 400, "snapshot_id"},
		{"POST /v1/sandboxes", `{"name":"` + strings.Repeat("x", 3<<20) + `"}`, 413, "too large"},
		{"POST /v1/sandboxes", `{"image":"127.0.0.1:1/missing:1"}`, 404, "missing"},
		{"POST /v1/sandboxes", `{"snapshot_id":"snp_` + unknown + `"}`, 404, "no snapshot"},
		{"POST /v1/sandboxes", `{"snapshot_id":"nameless"}`, 404, "no snapshot"},
		{"POST /v1/sandboxes", `{"group_id":"nowhere"}`, 404, "no group"},
		{"GET /v1/sandboxes/sbx_" + unknown, "", 404, "no sandbox"},
		{"DELETE /v1/sandboxes/sbx_" + unknown, "", 404, "no sandbox"},
		{"POST /v1/sandboxes/sbx_" + unknown + "/snapshots", "", 404, "no sandbox"},
		{"POST /v1/sandboxes/sbx_" + unknown + "/exec", `{"command":"true"}`, 404, "no sandbox"},
		{"GET /v1/sandboxes?limit=0", "", 400, "limit"},
		{"GET /v1/sandboxes?statuss=running", "", 400, "statuss"},
		{"GET /v1/sandboxes?starting_after=x", "", 400, "next_cursor"},
		{"GET /v1/nothing", "", 404, "openapi.json"},
	} {
		reply := curl(t, s, c.route, c.body)
		name := fmt.Sprintf("%s %.80s", c.route, c.body)
		assert.Equal(t, c.status, reply.status, name)
		assert.NotEmpty(t, reply.errorField("type"), name)
		assert.Contains(t, reply.errorField("message"), c.says, name)
	}
	rows := curl(t, s, "GET /v1/sandboxes?status=provisioning,running,failed,deleting,deleted", "")
	assert.Empty(t, rows.json["data"])
	requireNoLeaks(t, s)
}

func TestEnvValuesAndKeysStayOutOfSight(t *testing.T) {
	s := shared(t)
	const canary = "canary-7c1e5b90d2"
	var seen strings.Builder
	call := func(route, body string) httpReply {
		reply := curl(t, s, route, strings.ReplaceAll(body, "CANARY", canary))
		seen.WriteString(reply.text)
		return reply
	}
	id := call("POST /v1/sandboxes", `{"env":{"TOKEN":"CANARY"}}`).json["id"].(string)
	b, at := adopt(t, s.Client, &apiv1.Sandbox{ID: id}), "/v1/sandboxes/"+id
	require.Equal(t, fmt.Sprintln(len(canary)), b.sh(`echo ${#TOKEN}`))
	for _, body := range []string{
		`{"env":{"TOKEN":"CANARY"},"nope":1}`, `{"env":{"TOKEN":"CANARY"`, `{"env":{"TOKEN":["CANARY"]}}`, `{"env":"CANARY"}`,
		`{"env":{"TOKEN=CANARY":""}}`, `{"env":{"TOKEN":"CANARY\u0000"}}`, `{"env":{"TOKEN":"CANARY\q"}}`, `{"env":{"TOKEN":CANARY}}`,
	} {
		for _, route := range []string{"POST /v1/sandboxes", "PATCH " + at, "POST " + at + "/exec"} {
			assert.Equal(t, http.StatusBadRequest, call(route, body).status, route+body)
		}
	}
	call("POST "+at+"/exec", `{"argv":["no-such-program"],"env":{"OTHER":"CANARY"}}`)
	call("POST "+at+"/exec", `{"command":"sleep 300","background":true,"env":{"OTHER":"CANARY"}}`)
	snapshot := call("POST "+at+"/snapshots?wait=true", "").json["id"].(string)
	restored := call("POST /v1/sandboxes", `{"snapshot_id":"`+snapshot+`","inherit_env":true}`).json["id"].(string)
	adopt(t, s.Client, &apiv1.Sandbox{ID: restored})
	for _, path := range []string{at, at + "/events", at + "/executions", "/v1/sandboxes", "/v1/snapshots", "/v1/keys"} {
		require.Equal(t, http.StatusOK, call("GET "+path, "").status, path)
	}

	places := map[string]string{"replies": seen.String(), "the log": s.Log()}
	hostFiles, err := filepath.Glob("/proc/[0-9]*/cmdline")
	require.NoError(t, err)
	for _, pattern := range []string{"amberbox.db*", "machines/*/*.*", "machines/*/state/*.state", "machines/*/share/*"} {
		hostFiles = append(hostFiles, must(filepath.Glob(filepath.Join(s.DataDir, pattern)))...)
	}
	require.NoError(t, filepath.WalkDir(must(filepath.Glob(filepath.Join(s.DataDir, "pool/*", snapshot)))[0], func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			hostFiles = append(hostFiles, path)
		}
		return err
	}))
	for _, path := range hostFiles {
		text, _ := os.ReadFile(path) // a process or a machine may have gone
		places[path] = string(text)
	}
	for place, text := range places {
		assert.False(t, strings.Contains(text, canary), "the env value is in %s", place)
		assert.False(t, strings.Contains(text, s.Key), "the key is in %s", place)
	}
	assert.Equal(t, fs.ModeDir|0o700, must(os.Stat(s.DataDir)).Mode())
	assert.Equal(t, fs.FileMode(0o600), must(os.Stat(filepath.Join(s.DataDir, "admin.key"))).Mode())
}

func TestOpenAPIDocumentNeedsNoKey(t *testing.T) {
	anonymous, err := client.New(client.Config{URL: shared(t).URL(), APIKey: "abx_wrong"})
	require.NoError(t, err)
	var document struct {
		OpenAPI string                    `json:"openapi"`
		Paths   map[string]map[string]any `json:"paths"`
	}
	require.NoError(t, anonymous.Do(t.Context(), http.MethodGet, "/v1/openapi.json", nil, &document))
	assert.Contains(t, document.OpenAPI, "3.1")
	assert.Contains(t, document.Paths["/v1/sandboxes/{id}/snapshots"], "post")
	_, err = anonymous.Account(t.Context())
	requireRefusal(t, err, http.StatusUnauthorized, apiv1.ErrUnauthorized)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
