package client_test

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// These tests script the failures that a real server does not make on demand.
// The end-to-end tests cover the routes themselves.

func serve(t *testing.T, handler http.HandlerFunc, options ...client.Option) *client.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := client.New(client.Config{URL: server.URL, APIKey: "abx_test"}, options...)
	require.NoError(t, err)
	return c
}

func refuse(w http.ResponseWriter, status int, errType string) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(apiv1.ErrorBody{Error: &apiv1.Error{Type: errType, Message: "refused"}})
}

func event(w http.ResponseWriter, name string, data any) {
	encoded, _ := json.Marshal(data)
	fmt.Fprintf(w, ": keep-alive\n\nevent: %s\ndata: %s\n\n", name, encoded)
	w.(http.Flusher).Flush()
}

func output(stream string, offset int, data []byte) apiv1.Output {
	return apiv1.Output{Stream: stream, Data: base64.StdEncoding.EncodeToString(data), Offset: int64(offset), NextOffset: int64(offset + len(data))}
}

func openStream(w http.ResponseWriter) {
	w.Header().Set(apiv1.HeaderExecutionID, "exe_1")
	w.(http.Flusher).Flush()
}

func TestCreateIsRepeatedUnderOneKey(t *testing.T) {
	keys := make(chan string, 10)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		keys <- r.Header.Get("Idempotency-Key")
		switch len(keys) {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			refuse(w, http.StatusServiceUnavailable, apiv1.ErrNoCapacity)
		case 3:
			refuse(w, http.StatusTooManyRequests, apiv1.ErrRateLimited)
		default:
			fmt.Fprint(w, `{"id":"sbx_1","field_of_a_newer_server":1}`)
		}
	})
	box, err := c.CreateSandbox(t.Context(), apiv1.CreateSandbox{})
	require.NoError(t, err)
	assert.Equal(t, "sbx_1", box.ID)
	first := <-keys
	assert.NotEmpty(t, first)
	assert.Equal(t, []string{first, first, first}, []string{<-keys, <-keys, <-keys})
}

func TestExecIsNeverRepeated(t *testing.T) {
	var calls atomic.Int32
	c := serve(t, func(http.ResponseWriter, *http.Request) {
		calls.Add(1)
		panic(http.ErrAbortHandler)
	})
	_, err := c.Exec(t.Context(), "sbx_1", apiv1.Exec{Command: "true"})
	require.Error(t, err)
	assert.EqualValues(t, 1, calls.Load())
}

func TestRefusalsAreTypedAndFinal(t *testing.T) {
	for status, errType := range map[int]string{429: apiv1.ErrLimitExceeded, 503: apiv1.ErrNoCapacity, 502: apiv1.ErrRuntime} {
		var calls atomic.Int32
		c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			refuse(w, status, errType)
		})
		_, err := c.CreateSandbox(t.Context(), apiv1.CreateSandbox{})
		assert.Equal(t, &apiv1.Error{Status: status, Type: errType, Message: "refused"}, err)
		assert.EqualValues(t, 1, calls.Load())
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/v1/account", r.URL.Path)
		http.Redirect(w, r, "/elsewhere", http.StatusFound)
	})
	_, err := c.Account(t.Context())
	assert.ErrorContains(t, err, "302 Found, and not as an Amberbox server does")
}

func TestTextThatIsNotUTF8IsRefusedUnquoted(t *testing.T) {
	c := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the request was sent") })
	_, err := c.Exec(t.Context(), "sbx_1", apiv1.Exec{Command: "true", Env: map[string]string{"A": "canary\xff"}})
	require.ErrorContains(t, err, "UTF-8")
	assert.NotContains(t, err.Error(), "canary")
}

func TestListsPageWithTheirFilter(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		assert.Equal(t, "running,suspended", query.Get("status"))
		assert.Equal(t, []string{"a=1,2", "b=&"}, query["metadata"])
		assert.False(t, query.Has("name"))
		if query.Get("starting_after") == "" {
			fmt.Fprint(w, `{"data":[{"id":"c"},{"id":"b"}],"has_more":true,"next_cursor":"b"}`)
		} else {
			fmt.Fprint(w, `{"data":[{"id":"a"}],"has_more":false,"next_cursor":null}`)
		}
	})
	boxes, err := client.Collect(c.Sandboxes(t.Context(), apiv1.SandboxFilter{Status: []string{"running", "suspended"}, Metadata: []string{"a=1,2", "b=&"}}))
	require.NoError(t, err)
	assert.Equal(t, []apiv1.Sandbox{{ID: "c"}, {ID: "b"}, {ID: "a"}}, boxes)
}

func TestStreamGoesOnFromItsOffsets(t *testing.T) {
	want := make([]byte, 1000)
	rand.Read(want)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		offset, _ := strconv.Atoi(r.URL.Query().Get("stdout_offset"))
		assert.Equal(t, r.URL.Query().Get("stdout_offset"), r.URL.Query().Get("stderr_offset"))
		openStream(w)
		if offset == len(want) {
			event(w, apiv1.SSEExit, apiv1.Execution{ExitCode: new(3)})
			return
		}
		event(w, apiv1.SSEOutput, output(apiv1.Stdout, offset, want[offset:offset+250]))
		event(w, apiv1.SSEOutput, output(apiv1.Stderr, offset, want[offset:offset+250]))
		fmt.Fprint(w, "event: output\ndata: {\"stream\":\"std")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	var stdout, stderr bytes.Buffer
	result, err := c.Run(t.Context(), "sbx_1", apiv1.Exec{Command: "x"}, client.Streams{Stdout: &stdout, Stderr: &stderr})
	require.NoError(t, err)
	assert.Equal(t, 3, *result.ExitCode)
	assert.False(t, result.Truncated)
	assert.Equal(t, want, stdout.Bytes())
	assert.Equal(t, want, stderr.Bytes())
}

func TestStreamReportsAGap(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		event(w, apiv1.SSEOutput, output(apiv1.Stdout, 5, []byte("late")))
		event(w, apiv1.SSEExit, apiv1.Execution{})
	})
	result, err := c.Run(t.Context(), "sbx_1", apiv1.Exec{Command: "x"}, client.Streams{})
	require.NoError(t, err)
	assert.True(t, result.Truncated)
}

func TestReattachingIsBounded(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, _ *http.Request) { openStream(w) }, client.WithRetryFor(100*time.Millisecond))
	_, err := c.Run(t.Context(), "sbx_1", apiv1.Exec{Command: "x"}, client.Streams{})
	assert.ErrorContains(t, err, "the connection to the server broke")
}

func TestStdin(t *testing.T) {
	run := func(stdin io.Reader) ([]byte, error) {
		var got bytes.Buffer
		closed := make(chan struct{})
		c := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/stdin") {
				_, _ = got.ReadFrom(r.Body)
				if r.URL.Query().Get("close") == "true" {
					close(closed)
				}
				return
			}
			_, _ = io.Copy(io.Discard, r.Body)
			openStream(w)
			select {
			case <-closed:
				event(w, apiv1.SSEExit, apiv1.Execution{})
			case <-r.Context().Done():
			}
		})
		if _, err := c.Run(t.Context(), "sbx_1", apiv1.Exec{Command: "x"}, client.Streams{Stdin: stdin}); err != nil {
			return nil, err
		}
		return got.Bytes(), nil
	}

	want := make([]byte, 5<<20+1)
	rand.Read(want)
	got, err := run(iotest.DataErrReader(bytes.NewReader(want)))
	require.NoError(t, err)
	assert.True(t, bytes.Equal(want, got))

	broken := errors.New("broken input")
	_, err = run(iotest.ErrReader(broken))
	assert.ErrorIs(t, err, broken, "a failed read must not pass for the end of the input")
}

func TestSavedKeyGoesOnlyToItsServer(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", home)
	const saved = "https://one.test"
	require.NoError(t, client.Config{URL: saved, APIKey: "saved"}.Save())
	path, err := client.ConfigPath()
	require.NoError(t, err)
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode().Perm())

	for env, want := range map[client.Config]client.Config{
		{}:                             {URL: saved, APIKey: "saved"},
		{APIKey: "env"}:                {URL: saved, APIKey: "env"},
		{URL: "https://ONE.test/v1/"}:  {URL: "https://ONE.test/v1/", APIKey: "saved"},
		{URL: "https://two.test"}:      {URL: "https://two.test"},
		{URL: "http://one.test"}:       {URL: "http://one.test"},
		{URL: "https://one.test:8443"}: {URL: "https://one.test:8443"},
	} {
		t.Setenv(client.EnvURL, env.URL)
		t.Setenv(client.EnvAPIKey, env.APIKey)
		got, err := client.LoadConfig()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}

	require.NoError(t, os.WriteFile(path, []byte(`{"api_key": canary}`), 0o600))
	_, err = client.SavedConfig()
	require.ErrorContains(t, err, path)
	assert.NotContains(t, err.Error(), "canary")
}
