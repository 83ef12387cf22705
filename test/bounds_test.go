package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/testbed"
)

// A filler makes the part of a request that has a size or a count of n.
type filler func(n int) string

func letters(n int) string { return strings.Repeat("x", n) }

// padded is for a body of n bytes.
func padded(body string) filler {
	return func(n int) string { return body + strings.Repeat(" ", n-len(body)) }
}

// items is for a list whose elements are format with their number.
func items(format string) filler {
	return func(n int) string {
		list := make([]string, n)
		for i := range list {
			list[i] = strings.ReplaceAll(format, "#", strconv.Itoa(i+1))
		}
		return strings.Join(list, ",")
	}
}

// less is for letters that come with that many other bytes.
func less(others int) filler { return func(n int) string { return letters(n - others) } }

// The figures are written out, as those of docs/limits.md.
func TestLimitsOfRequests(t *testing.T) {
	t.Parallel()
	s := newLightServer(t)
	require.NoError(t, s.Start())
	b := create(t, s.Client, apiv1.CreateSandbox{})
	// NONE is for requests that would be costly: a 404 shows that they have passed the limit.
	ids := strings.NewReplacer("BOX", "/sandboxes/"+b.ID, "NONE", "/sandboxes/sbx_aaaaaaaaaaaaaaaaaaaa")
	send := func(request string, header http.Header) (int, string) {
		parts := strings.SplitN(request+" ", " ", 3)
		req := must(http.NewRequestWithContext(t.Context(), parts[0], s.URL()+ids.Replace(parts[1]), strings.NewReader(strings.TrimSuffix(parts[2], " "))))
		req.Header = header
		req.Header.Set("Authorization", "Bearer "+s.Key)
		req.Header.Set("X-API-Key", s.Key)
		req.Header.Set("Content-Type", apiv1.MediaJSON)
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err, "%.80s", request)
		defer resp.Body.Close()
		return resp.StatusCode, string(must(io.ReadAll(io.LimitReader(resp.Body, 1000))))
	}
	const years, secret = 100 * 365 * 86400, `POST /v1/groups/default/secrets {"host":"a.test",`
	number := filler(strconv.Itoa)
	_, connected := send("POST BOX/connect {}", http.Header{})
	token := regexp.MustCompile(`"envdAccessToken":"(\w+)"`).FindStringSubmatch(connected)
	require.NotNil(t, token, connected)
	for _, c := range []struct {
		request         string
		fill            filler
		limit, at, past int
	}{
		{`PATCH /v1BOX @`, padded(`{}`), 2 << 20, 200, 413},
		{`POST /v1NONE/exec @`, padded(`{"command":"true"}`), 16 << 20, 404, 413},
		{`PUT /v1BOX/files @`, padded(`{"path":"/a","content":""}`), 32 << 20, 200, 413},
		{`POST /v1BOX/exec {"command":"true","stdin":"@"}`, letters, 8 << 20, 200, 413},
		{`POST /v1BOX/exec {"argv":["sh","-c",":","@"]}`, letters, 128<<10 - 1, 200, 413},
		{`POST /v1NONE/exec {"command":"true","timeout_ms":@}`, number, years * 1000, 404, 400},
		{`POST /v1NONE/exec {"terminal":{"rows":@}}`, number, 65535, 404, 400},
		{`GET /v1/sandboxes?limit=@`, number, 1000, 200, 400},
		{`GET /v1NONE/diff?limit=@`, number, 10_000, 404, 400},
		{`POST /v1NONE/fork {"count":@}`, number, 100, 404, 400},
		{`POST /v1NONE/fork {"each":[@]}`, items(`{}`), 100, 404, 400},
		{`POST /v1NONE/fork {"start_command":"@"}`, letters, 65536, 404, 400},
		{`POST /v1NONE/fork {"secrets":[@]}`, items(`"s#"`), 100, 404, 400},
		{`POST /v1NONE/snapshots {"name":"@"}`, letters, 128, 404, 400},
		{`POST /v1/sandboxes {"group_id":"none","image":"@"}`, letters, 512, 404, 400},
		{`PATCH /v1BOX {"name":"@"}`, letters, 128, 200, 400},
		{`PATCH /v1BOX {"timeout_seconds":@}`, number, years, 200, 400},
		{`PATCH /v1BOX {"idle_timeout_seconds":@}`, number, years, 200, 400},
		{`PATCH /v1BOX {"retention_seconds":@}`, number, years, 200, 400},
		{`PATCH /v1BOX {"metadata":{@}}`, items(`"k#":""`), 64, 200, 400},
		{`PATCH /v1BOX {"metadata":{"@":""}}`, letters, 128, 200, 400},
		{`PATCH /v1BOX {"metadata":{"k":"@"}}`, letters, 4096, 200, 400},
		{`PATCH /v1BOX {"defaults":{"user":"@"}}`, letters, 256, 200, 400},
		{`PATCH /v1BOX {"defaults":{"cwd":"/@"}}`, less(1), 4096, 200, 400},
		{`PATCH /v1BOX {"defaults":{"env":{@}}}`, items(`"V#":""`), 2000, 200, 400},
		{`PATCH /v1BOX {"defaults":{"env":{"V":"@"}}}`, less(2), 128<<10 - 1, 200, 400},
		{`PATCH /v1BOX {"defaults":{},"env":{` + items(`"V#":"`+letters(100<<10-3)+`"`)(5) + `,"W":"@"}}`, less(500<<10 + 2), 512 << 10, 200, 400},
		{`PATCH /v1BOX {"network_policy":{"type":"allow_list","rules":[@]}}`, items(`"h#.test"`), 1000, 200, 400},
		{`PATCH /v1BOX {"network_policy":{"type":"allow_all","deny_cidrs":[@]}}`, items(`"203.0.113.0/24"`), 1000, 200, 400},
		{`PATCH /v1BOX {"network_policy":{"type":"allow_list","rules":[{"cidr":"203.0.113.7","ports":[@]}]}}`, items(`#`), 1000, 200, 400},
		{`POST /v1/groups {"name":"@"}`, letters, 128, 201, 400},
		{`POST /v1/groups {"name":"open","open_cidrs":[@]}`, items(`"203.0.113.0/24"`), 1000, 201, 400},
		{`POST /v1/keys {"name":"@"}`, letters, 128, 201, 400},
		{`POST /v1/admin/accounts {"name":"@"}`, letters, 128, 201, 400},
		{`POST /v1/admin/accounts/none/credit {"amount_micros":@}`, number, 1e15, 404, 400},
		{secret + `"name":"@","value":"v"}`, letters, 128, 201, 400},
		{secret + `"name":"s","value":"@"}`, letters, 16384, 201, 400},
		{secret + `"name":"s","value":"v","header":"@"}`, letters, 256, 201, 400},
		{secret + `"name":"s","value":"v","username":"@"}`, letters, 256, 201, 400},
		{`POST /v1/mcp @`, padded(`{"jsonrpc":"2.0","id":1,"method":"ping"}`), 4 << 20, 200, 413},

		{`POST /filesystem.Filesystem/ListDir @`, padded(`{"path":"/"}`), 32 << 20, 200, 429},
		{`GET /v2/sandboxes?limit=@`, number, 1000, 200, 400},
		{`POST NONE/fork @`, padded(`{}`), 2 << 20, 404, 400},
		{`POST NONE/fork {"count":@}`, number, 100, 404, 400},
		{`POST NONE/snapshots {"name":"@"}`, letters, 128, 404, 400},
		{`POST BOX/timeout {"timeout":@}`, number, years, 204, 400},
		{`PUT BOX/network {"rules":{"a.test":[{"transform":{"headers":{@}}}]}}`, items(`"H#":"v"`), 100, 204, 400},
		{`PUT BOX/network {"rules":{"a.test":[{"transform":{"headers":{"H":"@"}}}]}}`, less(1), 16 << 10, 204, 400},
		{`POST /sandboxes {"network":{"maskRequestHost":"@"}}`, letters, 255, 201, 400},
		{`POST /sandboxes {"network":{"httpsPorts":[@]}}`, items(`#`), 64, 201, 400},
	} {
		for i, want := range []int{c.at, c.past} {
			header := http.Header{"Accept": {"application/json, */*"}}
			if strings.Contains(c.request, " /filesystem.") {
				header = http.Header{"E2b-Sandbox-Id": {b.ID[len("sbx_"):]}, "X-Access-Token": token[1:]}
			}
			status, reply := send(strings.Replace(c.request, "@", c.fill(c.limit+i), 1), header)
			assert.Equal(t, want, status, "%.100s with %d: %s", c.request, c.limit+i, reply)
		}
	}

	for want, headers := range map[int][]http.Header{
		http.StatusNotFound:                    {{"Idempotency-Key": {letters(255)}}, {"A": {letters(63 << 10)}}, {"A": make([]string, 490)}},
		http.StatusBadRequest:                  {{"Idempotency-Key": {letters(256)}}},
		http.StatusRequestHeaderFieldsTooLarge: {{"A": {letters(72 << 10)}}, {"A": make([]string, 501)}},
	} {
		for _, header := range headers {
			status, reply := send("POST /v1NONE/fork {}", header)
			assert.Equal(t, want, status, reply)
		}
	}

	for port := 1; port <= 64; port++ {
		b.expose(port)
	}
	assert.Equal(t, http.StatusTooManyRequests, curl(t, s, "POST /v1/sandboxes/"+b.ID+"/ports", `{"port":65}`).status)

	b.sh("head -c 16777216 /dev/zero >/large")
	must(b.fileJSON(http.MethodGet, "path=/large&encoding=base64", nil))
	b.sh("echo >>/large")
	requireRefusal(t, refusalOf(b.fileJSON(http.MethodGet, "path=/large", nil)), http.StatusRequestEntityTooLarge, apiv1.ErrTooLarge)

	for _, size := range []int{1 << 20, 1<<20 + 1} {
		options := &websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + s.Key}}}
		ws, _, err := websocket.Dial(t.Context(), s.URL()+"/v1/sandboxes/"+b.ID+"/terminal?command=read+line", options) //nolint:bodyclose // The WebSocket has it.
		require.NoError(t, err)
		_ = ws.Write(t.Context(), websocket.MessageText, []byte(padded(`{"type":"resize"}`)(size))) // The refusal may overtake it.
		if size == 1<<20 {
			require.NoError(t, ws.Write(t.Context(), websocket.MessageBinary, []byte("\r")))
		}
		for err == nil {
			_, _, err = ws.Read(t.Context())
		}
		assert.Equal(t, size == 1<<20, websocket.CloseStatus(err) == websocket.StatusNormalClosure, err)
	}
}

func TestDocumentedLimitsNameTheirTests(t *testing.T) {
	var tests strings.Builder
	for _, pattern := range []string{"test", "client", "internal/*"} {
		for _, file := range must(filepath.Glob(filepath.Join(testbed.Root(), pattern, "*_test.go"))) {
			tests.Write(must(os.ReadFile(file)))
		}
	}
	named := regexp.MustCompile(`\bTest[A-Z]\w+`).FindAll(must(os.ReadFile(filepath.Join(testbed.Root(), "docs/limits.md"))), -1)
	require.NotEmpty(t, named)
	for _, name := range named {
		assert.True(t, strings.Contains(tests.String(), fmt.Sprintf("\nfunc %s(", name)), "there is no %s", name)
	}
}
