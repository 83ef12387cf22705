package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

// keeperScript holds a number in memory alone, and tells it with the WHO of its own env.
const keeperScript = `import os, socket
server, n = socket.create_server(("127.0.0.1", 7100)), 0
while True:
    with server.accept()[0] as peer:
        n += 1
        peer.sendall(f"{n} {os.environ.get('WHO')}".encode())`

const askKeeper = `cat </dev/tcp/127.0.0.1/7100`

// startKeeper leaves the keeper running, with its number at 1.
func (b box) startKeeper() {
	b.t.Helper()
	b.exec(apiv1.Exec{Argv: []string{"python3", "-c", keeperScript}, Background: true})
	b.sh(`until ` + askKeeper + `; do sleep 0.02; done`)
}

// keeper returns the keeper's next answer, which is empty if it does not run.
func (b box) keeper() string {
	b.t.Helper()
	return b.exec(apiv1.Exec{Command: askKeeper}).Stdout
}

// blockCheckpoints leaves a sleep holding an unlinked FIFO, which gVisor cannot save.
func (b box) blockCheckpoints() {
	b.t.Helper()
	b.sh(`mkfifo fifo; (exec 3<>fifo; rm fifo; exec sleep 300) & until ! test -e fifo; do sleep 0.02; done`)
}

// restricted differs from the defaults in all that is inherited.
func restricted() apiv1.CreateSandbox {
	return apiv1.CreateSandbox{Size: "medium", Overrides: apiv1.Overrides{
		Env:          map[string]string{"WHO": "source", "ONLY_SOURCE": "1"},
		StartCommand: new("echo booted >> ~/boots"),
		Restrictions: apiv1.Restrictions{
			NetworkPolicy:  &apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: []apiv1.Rule{{Host: "a.test"}}},
			TimeoutSeconds: new(int64(1234)), OnTimeout: new(apiv1.OnTimeoutSuspend), IdleTimeoutSeconds: new(int64(567)),
			AutoResume: new(false), RetentionSeconds: new(int64(8900)),
		},
	}}
}

var allInherited = []string{"auto_resume", "idle_timeout_seconds", "network_policy", "on_timeout", "retention_seconds", "size", "start_command", "timeout_seconds"}

func (b box) awaitBoots(n int) {
	b.t.Helper()
	eventually(b.t, fmt.Sprint("the start command has run ", n, " times"), func() bool {
		return b.exec(apiv1.Exec{Command: "cat boots"}).Stdout == strings.Repeat("booted\n", n)
	})
}

func TestWhatARestoreBringsBack(t *testing.T) {
	s := shared(t)
	req := withSecret(t, s.Client, restricted())
	source := create(t, s.Client, req)
	source.awaitBoots(1)
	source.startKeeper()
	source.sh(`echo home > file; echo tmp > /tmp/file; touch -d 2020-02-02 file; sudo mv /usr/share/perl5 /moved; sudo rm /usr/bin/tac`)
	disk, runtime := source.snapshot(apiv1.KindFilesystem), source.snapshot(apiv1.KindRuntime)
	source.sh(`echo later > file`)
	assert.Equal(t, "2 source", source.keeper(), "the source goes on")
	must(s.DeleteSandbox(t.Context(), source.ID))

	for name, c := range map[string]struct {
		from        *apiv1.Snapshot
		with        apiv1.Overrides
		keeper, env string
		boots       int
	}{
		"filesystem":                {disk, apiv1.Overrides{}, "", "/", 2},
		"filesystem, env inherited": {disk, apiv1.Overrides{InheritEnv: new(true)}, "", "source/1", 2},
		"runtime":                   {runtime, apiv1.Overrides{Env: map[string]string{"WHO": "copy"}}, "2 source", "copy/", 1},
		"runtime, env inherited":    {runtime, apiv1.Overrides{Env: map[string]string{"WHO": "copy"}, InheritEnv: new(true)}, "2 source", "copy/1", 1},
		"runtime's disk alone":      {runtime, apiv1.Overrides{Processes: new(false)}, "", "/", 2},
	} {
		t.Run(name, func(t *testing.T) {
			b := create(t, s.Client, apiv1.CreateSandbox{SnapshotID: c.from.ID, Overrides: c.with})
			assert.Equal(t, source.Settings, b.Settings)
			assert.Equal(t, source.Settings, c.from.Settings)
			assert.Subset(t, b.Inherited, allInherited)
			assert.Empty(t, b.Secrets)
			assert.WithinDuration(t, b.CreatedAt.Add(1234*time.Second), *b.ExpiresAt, time.Minute)
			assert.Equal(t, "home\ntmp\n2020-02-02\n"+b.ID+"\n",
				b.sh(`cat file /tmp/file; date -r file +%F; test -d /moved -a ! -e /usr/share/perl5 -a ! -e /usr/bin/tac && cat /run/amberbox/id`))
			assert.Equal(t, c.keeper, b.keeper())
			assert.Equal(t, c.env, b.sh(`printf %s "$WHO/$ONLY_SOURCE"`))
			b.awaitBoots(c.boots)
		})
	}

	t.Run("to any depth, with overrides", func(t *testing.T) {
		b := create(t, s.Client, apiv1.CreateSandbox{SnapshotID: runtime.ID, Overrides: apiv1.Overrides{
			Secrets: req.Secrets, Restrictions: apiv1.Restrictions{TimeoutMinutes: new(int64(5))},
		}})
		assert.NotContains(t, b.Inherited, "timeout_seconds")
		assert.Equal(t, req.Secrets, b.Secrets)
		want, parent := b.Settings, runtime.ID
		for depth := 2; depth < 6; depth++ {
			require.Equal(t, fmt.Sprint(depth, " source"), b.keeper())
			next := b.snapshot(apiv1.KindRuntime)
			require.Equal(t, &parent, next.ParentID)
			b, parent = b.restore(next, apiv1.Overrides{}), next.ID
			require.Equal(t, want, b.Settings)
		}
		assert.EqualValues(t, 300, b.TimeoutSeconds)
	})

	t.Run("at another size", func(t *testing.T) {
		_, err := s.CreateSandbox(t.Context(), apiv1.CreateSandbox{SnapshotID: runtime.ID, Size: "small"})
		assert.Contains(t, requireRefusal(t, err, http.StatusConflict, apiv1.ErrConflict), `"processes": false`)
		b := create(t, s.Client, apiv1.CreateSandbox{SnapshotID: runtime.ID, Size: "tiny", Overrides: apiv1.Overrides{Processes: new(false)}})
		assert.Equal(t, "tiny", b.Size)
		assert.Contains(t, b.sh(`grep MemTotal /proc/meminfo`), " 262144 kB")
	})
}

func TestRuntimeSnapshotKeepsWhatIsOpen(t *testing.T) {
	source := newBox(t)
	// The process holds one of everything, and checks them all when it is told to.
	holder := source.exec(apiv1.Exec{Background: true, OpenStdin: true, Argv: []string{"python3", "-uc", `
import mmap, os, socket, sqlite3, sys
gone = open("gone", "w+"); gone.write("deleted"); gone.flush(); os.remove("gone")
shared = open("mapped", "w+b"); shared.truncate(4096); mapped = mmap.mmap(shared.fileno(), 0); mapped[:3] = b"map"
db = sqlite3.connect("db"); db.execute("pragma journal_mode=wal"); db.execute("create table t(x)"); db.execute("insert into t values (7)"); db.commit()
server = socket.create_server(("127.0.0.1", 0)); near = socket.create_connection(server.getsockname()); far = server.accept()[0]; near.send(b"tcp")
os.mkfifo("fifo"); fifo = os.open("fifo", os.O_RDWR); os.write(fifo, b"fifo")
open("/dev/shm/x", "w").write("shm")
open("ready", "w")
sys.stdin.readline()
gone.seek(0); near.send(b"!")
print(gone.read(), open("mapped").read(3), *db.execute("select x from t").fetchone(), far.recv(4, socket.MSG_WAITALL).decode(), os.read(fifo, 4).decode(), open("/dev/shm/x").read())`}})
	source.sh(`until test -e ready; do sleep 0.02; done`)
	copied := source.restore(source.snapshot(apiv1.KindRuntime), apiv1.Overrides{})
	for _, b := range []box{source, copied} {
		require.NoError(t, b.api.WriteStdin(t.Context(), b.ID, holder.ID, []byte("\n"), true))
		result, err := b.api.Execution(t.Context(), b.ID, holder.ID, apiv1.Attach{Wait: true})
		require.NoError(t, err)
		assert.Equal(t, "deleted map 7 tcp! fifo shm\n", result.Stdout, result.Stderr)
	}
}

func TestRestoredClockAndRandomnessAreFresh(t *testing.T) {
	source := newBox(t)
	snapshot := source.snapshot(apiv1.KindRuntime)
	eventually(t, "the snapshot's clock is stale", func() bool { return time.Since(snapshot.CreatedAt) > 1500*time.Millisecond })
	drawn := map[string]bool{}
	for range 8 {
		drawn[source.restore(snapshot, apiv1.Overrides{}).requireFresh()] = true
	}
	assert.Len(t, drawn, 8)
}

func TestSnapshotFieldsAndStatuses(t *testing.T) {
	s, b := shared(t), newBox(t)
	at := "/v1/sandboxes/" + b.ID + "/snapshots"
	b.sh(`head -c 3M /dev/urandom > file; echo 1 > version`)
	pending := curl(t, s, "POST "+at, `{"name":"statuses","kind":"runtime"}`)
	b.sh(`echo 2 > version`)
	require.Equal(t, http.StatusAccepted, pending.status, pending.text)
	for field, want := range map[string]any{
		"object": "snapshot", "sandbox_id": b.ID, "group_id": b.GroupID, "name": "statuses", "status": "pending", "kind": "runtime",
		"size": "small", "parent_id": nil, "available_at": nil, "deleted_at": nil, "error": nil,
	} {
		require.Contains(t, pending.json, field)
		assert.Equal(t, want, pending.json[field], field)
	}
	byName := func() (*apiv1.Sandbox, error) {
		return s.CreateSandbox(t.Context(), apiv1.CreateSandbox{SnapshotID: "statuses"})
	}
	first := adopt(t, s.Client, must(byName()))
	assert.Equal(t, "1\n", first.sh("cat version"), "the moment is fixed before the reply")
	older := must(s.Snapshot(t.Context(), "statuses"))
	assert.Equal(t, apiv1.SnapshotAvailable, older.Status)
	assert.NotNil(t, older.AvailableAt)
	assert.Greater(t, older.SizeBytes, int64(3<<20))
	assert.Equal(t, older.CreatedAt.AddDate(0, 0, 30), *older.ExpiresAt)

	newer := curl(t, s, "POST "+at+"?wait=true", `{"name":"statuses","expires_at":null}`)
	require.Equal(t, http.StatusCreated, newer.status, newer.text)
	assert.Subset(t, newer.json, map[string]any{"status": "available", "kind": "filesystem", "expires_at": nil, "parent_id": older.ID})
	second := adopt(t, s.Client, must(byName()))
	assert.Equal(t, "2\n", second.sh("cat version"))

	t.Run("a name never falls back to older state", func(t *testing.T) {
		must(s.UpdateSnapshot(t.Context(), "statuses", apiv1.UpdateSnapshot{ExpiresAt: apiv1.ExpiresAt(time.Now().Add(time.Second))}))
		eventually(t, "it has expired", func() bool { return must(s.Snapshot(t.Context(), "statuses")).Status == apiv1.SnapshotDeleted })
		_, err := byName()
		requireRefusal(t, err, http.StatusConflict, apiv1.ErrSnapshotExpired)

		b.blockCheckpoints()
		_, err = s.CreateSnapshot(t.Context(), b.ID, apiv1.CreateSnapshot{Name: "statuses", Kind: apiv1.KindRuntime})
		requireRefusal(t, err, http.StatusBadGateway, apiv1.ErrRuntime)
		failed := must(s.Snapshot(t.Context(), "statuses"))
		assert.Equal(t, apiv1.SnapshotFailed, failed.Status)
		assert.NotNil(t, failed.Error)
		_, err = byName()
		requireRefusal(t, err, http.StatusConflict, apiv1.ErrSnapshotFailed)
		assert.Equal(t, "2\n", b.sh("cat version"), "the source runs on")
	})

	t.Run("refusals", func(t *testing.T) {
		group := must(s.CreateGroup(t.Context(), apiv1.GroupFields{Name: new(t.Name())}))
		_, err := s.CreateSandbox(t.Context(), apiv1.CreateSandbox{SnapshotID: older.ID, GroupID: group.ID})
		requireRefusal(t, err, http.StatusConflict, apiv1.ErrConflict)
		for _, body := range []string{`{"kind":"memory"}`, `{"expires_at":"2001-01-01T00:00:00Z"}`, `{"expires_at":"soon"}`} {
			assert.Equal(t, http.StatusBadRequest, curl(t, s, "POST "+at, body).status, body)
		}
		must(s.DeleteSandbox(t.Context(), b.ID))
		assert.Equal(t, http.StatusConflict, curl(t, s, "POST "+at, "").status)
	})

	deleted := must(s.DeleteSnapshot(t.Context(), older.ID))
	assert.Equal(t, apiv1.SnapshotDeleted, deleted.Status)
	assert.NotNil(t, deleted.DeletedAt)
	_, err := s.CreateSandbox(t.Context(), apiv1.CreateSandbox{SnapshotID: older.ID})
	requireRefusal(t, err, http.StatusConflict, apiv1.ErrInvalidState)
	assert.Len(t, curl(t, s, "GET /v1/snapshots?sandbox_id="+b.ID, "").json["data"], 3, "ended snapshots stay listed")
	assert.Equal(t, first.sh("sha256sum file"), second.sh("sha256sum file"), "restored sandboxes outlive their snapshots")
}
