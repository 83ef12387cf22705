package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

func (b box) fork(req apiv1.Fork) (copies []box) {
	b.t.Helper()
	made, err := b.api.Fork(b.t.Context(), b.ID, req)
	require.NoError(b.t, err)
	for _, sb := range made {
		copies = append(copies, adopt(b.t, b.api, &sb))
	}
	return copies
}

func (b box) rollBack(req apiv1.Rollback) *apiv1.Sandbox {
	b.t.Helper()
	sb, err := b.api.Rollback(b.t.Context(), b.ID, req)
	require.NoError(b.t, err)
	return sb
}

// requireFresh checks the guest's clock, and returns random bytes of its kernel.
func (b box) requireFresh() string {
	b.t.Helper()
	before := time.Now()
	clock, random, _ := strings.Cut(b.sh(`date +%s%N; head -c 16 /dev/urandom | base64`), "\n")
	const drift = 100 * time.Millisecond
	require.WithinRange(b.t, time.Unix(0, must(strconv.ParseInt(clock, 10, 64))), before.Add(-drift), time.Now().Add(drift))
	return random
}

func withSecret(t *testing.T, api *client.Client, req apiv1.CreateSandbox) apiv1.CreateSandbox {
	req.Secrets = []string{must(api.PutSecret(t.Context(), "default", apiv1.PutSecret{Name: t.Name(), Host: "a.test", Value: "v"})).Name}
	return req
}

func TestWhatAForkBringsBack(t *testing.T) {
	s := shared(t)
	source := create(t, s.Client, withSecret(t, s.Client, restricted()))
	source.awaitBoots(1)
	source.startKeeper()
	source.sh(`echo source > file`)

	req := apiv1.Fork{Overrides: apiv1.Overrides{Env: map[string]string{"ALL": "all"}, Metadata: map[string]string{"job": "1"}}}
	for i := range 8 {
		req.Each = append(req.Each, apiv1.Copy{Name: fmt.Sprint("copy", i), Env: map[string]string{"WHO": fmt.Sprint(i)}})
	}
	drawn := map[string]bool{}
	for i, b := range source.fork(req) {
		assert.Equal(t, new(fmt.Sprint("copy", i)), b.Name)
		assert.Equal(t, req.Metadata, b.Metadata)
		assert.Equal(t, source.Settings, b.Settings)
		assert.Equal(t, source.Secrets, b.Secrets)
		assert.Equal(t, &source.ID, b.ParentID)
		assert.Subset(t, b.Inherited, append([]string{"env", "secrets"}, allInherited...))
		assert.Equal(t, "2 source", b.keeper())
		assert.Equal(t, fmt.Sprintf("source\nbooted\n%s\n%d 1 all\n", b.ID, i),
			b.sh(`cat file boots /run/amberbox/id; echo $WHO $ONLY_SOURCE $ALL; echo copy > file`))
		drawn[b.requireFresh()] = true
	}
	assert.Len(t, drawn, 8)
	assert.Equal(t, "2 source", source.keeper())
	assert.Equal(t, "source\n", source.sh("cat file"))
	assert.Empty(t, must(client.Collect(s.Snapshots(t.Context(), apiv1.SnapshotFilter{SandboxID: source.ID}))))

	must(s.Suspend(t.Context(), source.ID))
	bare := source.fork(apiv1.Fork{Overrides: apiv1.Overrides{InheritEnv: new(false), Secrets: []string{}}})[0]
	assert.Equal(t, "3 source", bare.keeper())
	assert.Empty(t, bare.EnvKeys)
	assert.Empty(t, bare.Secrets)
	assert.Equal(t, apiv1.Suspended, source.get().Status, "a fork wakes nothing")
	booted := source.fork(apiv1.Fork{Overrides: apiv1.Overrides{Processes: new(false)}})[0]
	assert.Empty(t, booted.keeper())
	booted.awaitBoots(2)
}

func TestForkIsAllOrNothing(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	require.NoError(t, s.Start())
	group := must(s.CreateGroup(t.Context(), apiv1.GroupFields{Name: new("few"), ConcurrencyLimit: new(int64(101))}))
	source := create(t, s.Client, apiv1.CreateSandbox{GroupID: group.ID, Size: "tiny"})
	running := func() int {
		return len(must(client.Collect(s.Sandboxes(t.Context(), apiv1.SandboxFilter{Status: []string{"provisioning", "running"}}))))
	}

	ctx := client.WithIdempotencyKey(t.Context(), "once")
	one := must(s.Fork(ctx, source.ID, apiv1.Fork{}))
	assert.Equal(t, one, must(s.Fork(ctx, source.ID, apiv1.Fork{})))
	_, err := s.Fork(t.Context(), source.ID, apiv1.Fork{Count: 100})
	requireRefusal(t, err, http.StatusTooManyRequests, apiv1.ErrLimitExceeded)
	for _, body := range []string{`{"count":101}`, `{"count":0}`, `{"each":[]}`, `{"count":3,"each":[{}]}`, `{"size":"large"}`, `{"each":[{"env":{"=":""}}]}`} {
		assert.Equal(t, http.StatusBadRequest, curl(t, s, "POST /v1/sandboxes/"+source.ID+"/fork", body).status, body)
	}
	assert.Equal(t, 2, running())
	must(s.DeleteSandbox(t.Context(), one[0].ID))

	source.blockCheckpoints()
	_, err = s.Fork(t.Context(), source.ID, apiv1.Fork{Count: 3})
	requireRefusal(t, err, http.StatusBadGateway, apiv1.ErrRuntime)
	assert.Equal(t, 1, running())
	requireNoLeaks(t, s)

	source.sh(`pkill sleep; while pgrep sleep; do :; done`)
	copies := must(s.Fork(t.Context(), source.ID, apiv1.Fork{Count: scaled(100)}))
	require.Len(t, copies, scaled(100))
	for _, sb := range copies {
		require.Equal(t, sb.ID+"\n", box{&sb, t, s.Client}.sh("cat /run/amberbox/id"))
	}
	requireNoLeaks(t, s)
}

func TestWhatARollbackBringsBack(t *testing.T) {
	s := shared(t)
	b := create(t, s.Client, withSecret(t, s.Client, restricted()))
	b.awaitBoots(1)
	b.startKeeper()
	b.sh(`echo before > file`)
	disk, runtime := b.snapshot(apiv1.KindFilesystem), b.snapshot(apiv1.KindRuntime)
	kept := must(s.UpdateSandbox(t.Context(), b.ID, apiv1.UpdateSandbox{
		Env:          map[string]*string{"WHO": new("later")},
		Restrictions: apiv1.Restrictions{NetworkPolicy: &apiv1.NetworkPolicy{Type: apiv1.DenyAll}, TimeoutSeconds: new(int64(999))},
	}))

	drawn := map[string]bool{}
	for range 2 {
		b.sh(`echo after > file; touch extra`)
		b.keeper()
		assert.Equal(t, kept, b.rollBack(apiv1.Rollback{SnapshotID: runtime.ID}))
		assert.Equal(t, "2 source", b.keeper())
		assert.Equal(t, "before\nlater\n", b.sh(`cat file; test ! -e extra && echo $WHO`))
		drawn[b.requireFresh()] = true
	}
	assert.Len(t, drawn, 2)

	assert.EqualValues(t, 2, b.rollBack(apiv1.Rollback{SnapshotID: disk.ID}).BootCount)
	assert.Empty(t, b.keeper())
	b.awaitBoots(2)
	assert.Equal(t, &disk.ID, b.snapshot(apiv1.KindFilesystem).ParentID)

	must(s.Suspend(t.Context(), b.ID))
	assert.Equal(t, apiv1.Suspended, b.rollBack(apiv1.Rollback{SnapshotID: runtime.ID}).Status)
	must(s.DeleteSnapshot(t.Context(), runtime.ID))
	must(s.Resume(t.Context(), b.ID))
	assert.Equal(t, "2 source", b.keeper())
}

func TestRollbackRefusals(t *testing.T) {
	s := shared(t)
	closed := &apiv1.NetworkPolicy{Type: apiv1.DenyAll}
	root := create(t, s.Client, apiv1.CreateSandbox{Overrides: apiv1.Overrides{Restrictions: apiv1.Restrictions{NetworkPolicy: closed}}})
	root.sh(`echo root > file`)
	ancestors := root.snapshot(apiv1.KindRuntime)
	sibling := root.restore(ancestors, apiv1.Overrides{})
	b := root.restore(ancestors, apiv1.Overrides{}).fork(apiv1.Fork{})[0]
	b.startKeeper()
	b.sh(`echo own > file`)
	refused := func(req apiv1.Rollback, status int, errType string) string {
		t.Helper()
		before := b.get()
		_, err := s.Rollback(t.Context(), b.ID, req)
		assert.Equal(t, before, b.get())
		assert.Equal(t, "own\n", b.sh("cat file"))
		assert.NotEmpty(t, b.keeper())
		return requireRefusal(t, err, status, errType)
	}

	refused(apiv1.Rollback{SnapshotID: sibling.snapshot(apiv1.KindFilesystem).ID}, http.StatusConflict, apiv1.ErrConflict)
	damaged := b.snapshot(apiv1.KindRuntime)
	require.NoError(t, os.Truncate(filepath.Join(s.DataDir, "checkpoints", damaged.ID, "checkpoint.img"), 4000))
	refused(apiv1.Rollback{SnapshotID: damaged.ID}, http.StatusBadGateway, apiv1.ErrRuntime)

	open := &apiv1.NetworkPolicy{Type: apiv1.AllowAll}
	must(s.UpdateSandbox(t.Context(), b.ID, apiv1.UpdateSandbox{Restrictions: apiv1.Restrictions{NetworkPolicy: open}}))
	assert.Contains(t, refused(apiv1.Rollback{SnapshotID: ancestors.ID}, http.StatusConflict, apiv1.ErrConflict), "network_policy")
	assert.Equal(t, *closed, b.rollBack(apiv1.Rollback{SnapshotID: ancestors.ID, NetworkPolicy: closed}).NetworkPolicy)
	assert.Equal(t, "root\n", b.sh("cat file"))
}

func TestForkAndRollbackCommands(t *testing.T) {
	u := cliTenant(t)
	u.ok("create", "--name", "dev", "-e", "TOKEN=1")
	u.ok("exec", "dev", "--", "touch", "first")
	u.ok("snapshot", "create", "dev", "--name", "start")
	u.ok("exec", "dev", "--", "touch", "second")
	assert.Len(t, strings.Fields(u.ok("fork", "dev", "-n", "2", "--name", "try", "--no-credentials")), 2)
	assert.Equal(t, []string{"first", "second"}, strings.Fields(u.ok("exec", "try-2", "--", "sh", "-c", "ls; echo $TOKEN")))
	u.ok("rollback", "try-2", "start")
	assert.Equal(t, []string{"first"}, strings.Fields(u.ok("exec", "try-2", "--", "ls")))
	u.ok("rm", "dev", "try-1", "try-2")
}
