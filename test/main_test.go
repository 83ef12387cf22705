// Package test drives real servers and sandboxes through the API and the CLI.
// It needs root, and what "make test" builds.
package test

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
)

// testFlags are those of every test server. The size tiny makes caps quick to reach.
var testFlags = []string{
	"--pool-size", "2", "--log-level", "debug",
	"--sizes", testSizes,
}

const testSizes = `tiny = {cpus = 1, memory = "256MiB", disk = "64MiB", processes = 64}`

// atExit is what TestMain closes after the tests.
var atExit []func() error

func TestMain(m *testing.M) {
	testbed.Isolate()
	code := m.Run()
	for _, closer := range atExit {
		if err := closer(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

var sharedServer = sync.OnceValues(func() (*testbed.Server, error) {
	s, err := testbed.NewServer(testFlags...)
	if err != nil {
		return nil, err
	}
	atExit = append(atExit, s.Close)
	return s, s.Start()
})

// shared returns the server that most tests use. They must not stop it.
func shared(t testing.TB) *testbed.Server {
	t.Helper()
	s, err := sharedServer()
	require.NoError(t, err)
	return s
}

// newServer prepares a server for one test, which starts it. A first start takes seconds.
func newServer(t testing.TB, flags ...string) *testbed.Server {
	t.Helper()
	s, err := testbed.NewServer(append(testFlags[:len(testFlags):len(testFlags)], flags...)...)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("end of the server's log:\n" + s.LogEnd())
		}
		require.NoError(t, s.Close())
	})
	return s
}

// scaled returns a count or a size, which -short makes a fifth.
func scaled(n int) int {
	if testing.Short() {
		return n / 5
	}
	return n
}

// box is a sandbox that is deleted when its test ends.
type box struct {
	*apiv1.Sandbox
	t   testing.TB
	api *client.Client
}

func create(t testing.TB, api *client.Client, req apiv1.CreateSandbox) box {
	t.Helper()
	sb, err := api.CreateSandbox(t.Context(), req)
	require.NoError(t, err)
	return adopt(t, api, sb)
}

func adopt(t testing.TB, api *client.Client, sb *apiv1.Sandbox) box {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		_, _ = api.DeleteSandbox(ctx, sb.ID) // its server may be gone
	})
	return box{Sandbox: sb, t: t, api: api}
}

// newBox returns a default sandbox on the shared server.
func newBox(t testing.TB) box {
	t.Helper()
	return create(t, shared(t).Client, apiv1.CreateSandbox{})
}

// exec runs a command, whatever its exit code.
func (b box) exec(req apiv1.Exec) *apiv1.Execution {
	b.t.Helper()
	e, err := b.api.Exec(b.t.Context(), b.ID, req)
	require.NoError(b.t, err)
	return e
}

// sh returns the output of a script that must succeed.
func (b box) sh(script string) string {
	b.t.Helper()
	e := b.exec(apiv1.Exec{Command: script})
	require.Equal(b.t, new(0), e.ExitCode, "%s\n%s%s", script, e.Stdout, e.Stderr)
	return e.Stdout
}

// get returns the sandbox as it is now.
func (b box) get() *apiv1.Sandbox {
	b.t.Helper()
	sb, err := b.api.Sandbox(b.t.Context(), b.ID)
	require.NoError(b.t, err)
	return sb
}

// snapshot returns an available snapshot of a kind.
func (b box) snapshot(kind string) *apiv1.Snapshot {
	b.t.Helper()
	s, err := b.api.CreateSnapshot(b.t.Context(), b.ID, apiv1.CreateSnapshot{Kind: kind})
	require.NoError(b.t, err)
	return s
}

// restore starts a sandbox from a snapshot.
func (b box) restore(s *apiv1.Snapshot, with apiv1.Overrides) box {
	b.t.Helper()
	return create(b.t, b.api, apiv1.CreateSandbox{SnapshotID: s.ID, Overrides: with})
}

// eventually waits for a condition, which it checks on the test's own goroutine.
func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// requireRefusal checks that err is the API's error with a status and type, and returns its message.
func requireRefusal(t testing.TB, err error, status int, errType string) string {
	t.Helper()
	var refusal *apiv1.Error
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, fmt.Sprint(status, " ", errType), fmt.Sprint(refusal.Status, " ", refusal.Type), refusal.Message)
	return refusal.Message
}
