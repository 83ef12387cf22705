package test

import (
	"encoding/json/v2"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/e2b"
	"github.com/amberbox/amberbox/internal/testbed"
)

// e2bVariables returns what a shell has after it has evaluated "amberbox env --e2b".
func e2bVariables(t *testing.T, c customer) []string {
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `eval "$("$0" env --e2b)"; env | grep ^E2B_`, testbed.Binary())
	cmd.Env = append(os.Environ(), "AMBERBOX_URL="+c.URL(), "AMBERBOX_API_KEY="+c.key)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	return strings.Fields(string(out))
}

func TestE2BSDK(t *testing.T) {
	t.Parallel()
	n := newInternet(t)
	sdks := []string{"e2b", "e2b-oldest"}
	if testing.Short() {
		sdks = sdks[:1]
	}
	for _, sdk := range sdks {
		t.Run(sdk, func(t *testing.T) {
			t.Parallel()
			n.testE2B(t, sdk)
		})
	}
}

func (n internet) testE2B(t *testing.T, sdk string) {
	c := newCustomer(t, n.Server, "")
	echo := n.host(t, "echo", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "token="+r.Header.Get("X-Token"))
	}))
	git := n.host(t, "git", behindPassword(gitServer(t, func(*http.Request) bool { return true })))
	other, forbidden := n.host(t, "other", nil), n.host(t, "forbidden", nil)
	world := must(json.Marshal(map[string]any{
		"sdk": sdk, "cli": testbed.Binary(), "ca": string(n.world.CA.PEM), "range": n.world.Range,
		"echo": echo, "git": git, "other": other, "forbidden": forbidden,
		"strangerKey": newCustomer(t, n.Server, "").key, "readOnlyKey": c.withKey(t, apiv1.CreateKey{ReadOnly: true}).key,
	}))
	nodeTests(t, "test/e2b/*.test.ts", append(e2bVariables(t, c), "WORLD="+string(world))...)
	require.Zero(t, forbidden.Contacts())
	for _, secret := range []string{c.key, "hunter2"} {
		require.NotContains(t, n.Log(), secret)
	}
}

func behindPassword(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" {
			w.Header().Set("Www-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// e2bBox is a sandbox as a client of E2B's sandbox plane knows it.
type e2bBox struct {
	ID    string `json:"sandboxID"`
	Token string `json:"envdAccessToken"`
	box   box
}

func (b e2bBox) Do(r *http.Request) (*http.Response, error) {
	r.Header.Set("E2b-Sandbox-Id", b.ID)
	r.Header.Set("X-Access-Token", b.Token)
	return http.DefaultClient.Do(r)
}

func createByOlderRoute(t *testing.T, s *testbed.Server, body string) (b e2bBox) {
	req := must(http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL()+"/sandboxes", strings.NewReader(body)))
	req.Header.Set("X-API-Key", s.Key)
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Equal(t, http.StatusCreated, resp.StatusCode)
	require.NoError(t, json.UnmarshalRead(resp.Body, &b))
	b.box = adopt(t, s.Client, must(s.Sandbox(t.Context(), "sbx_"+b.ID)))
	return b
}

func callE2B[Res, Req any](b e2bBox, procedure string, req *Req) (*Res, error) {
	resp, err := connect.NewClient[Req, Res](b, b.box.api.URL()+procedure).CallUnary(b.box.t.Context(), connect.NewRequest(req))
	if err != nil {
		return nil, err
	}
	return resp.Msg, nil
}

// The JavaScript SDK uses none of this: the older route, protobuf, tags and polled watchers.
func TestE2BOtherClients(t *testing.T) {
	t.Parallel()
	testE2BOtherClients(t, shared(t))
}

func testE2BOtherClients(t *testing.T, s *testbed.Server) {
	source := createByOlderRoute(t, s, `{"templateID":"base","allow_internet_access":false}`)
	b := createByOlderRoute(t, s, `{"templateID":"`+source.box.snapshot(apiv1.KindFilesystem).ID+`","allow_internet_access":true}`)
	require.Equal(t, apiv1.DenyAll, b.box.NetworkPolicy.Type)

	const files, processes = "/filesystem.Filesystem/", "/process.Process/"
	watcher := must(callE2B[e2b.Watcher](b, files+"CreateWatcher", &e2b.WatchRequest{Path: "/workspace"}))
	stream := must(connect.NewClient[e2b.StartRequest, e2b.ProcessReply](b, b.box.api.URL()+processes+"Start").CallServerStream(t.Context(),
		connect.NewRequest(&e2b.StartRequest{Tag: new("job"), Process: &e2b.Program{Cmd: "sh", Args: []string{"-c", "mkdir /workspace/new; exec cat"}}})))
	defer stream.Close()
	require.True(t, stream.Receive(), stream.Err())

	var changes []*e2b.Change
	eventually(t, "the watcher has a change", func() bool {
		changes = must(callE2B[e2b.ChangeList](b, files+"GetWatcherEvents", watcher)).Events
		return len(changes) > 0
	})
	require.Equal(t, []any{"new", e2b.Change_EVENT_TYPE_CREATE}, []any{changes[0].Name, changes[0].Type})
	require.Equal(t, connect.CodeNotFound, connect.CodeOf(refusalOf(callE2B[e2b.ChangeList](source, files+"GetWatcherEvents", watcher))))
	must(callE2B[e2b.Empty](b, files+"RemoveWatcher", watcher))
	require.Equal(t, connect.CodeNotFound, connect.CodeOf(refusalOf(callE2B[e2b.ChangeList](b, files+"GetWatcherEvents", watcher))))
	require.Equal(t, connect.CodeNotFound, connect.CodeOf(refusalOf(callE2B[e2b.Watcher](b, files+"CreateWatcher", &e2b.WatchRequest{Path: "/missing"}))))

	require.Equal(t, "job", must(callE2B[e2b.ProcessList](b, processes+"List", &e2b.Empty{})).Processes[0].GetTag())
	must(callE2B[e2b.Empty](b, processes+"SendSignal", &e2b.SignalRequest{
		Process: &e2b.Selector{By: &e2b.Selector_Tag{Tag: "job"}}, Signal: e2b.SignalRequest_SIGNAL_SIGTERM,
	}))
	require.True(t, stream.Receive(), stream.Err())
	require.Equal(t, "signal: terminated", stream.Msg().Event.GetEnd().GetStatus())
}
