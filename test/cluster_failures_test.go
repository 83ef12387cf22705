package test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testnet"
)

func (f fleet) testFailures(t *testing.T) {
	l := f.startLoad(t)
	t.Run("a replica is killed", f.testReplicaKilled)
	l.awaitProgress()
	t.Run("PostgreSQL restarts", f.testDatabaseRestarts)
	l.awaitProgress()
	t.Run("the object store stops", f.testStoreStops)
	l.awaitProgress()
	t.Run("a node is killed and another cut off", f.testNodesLost)
	l.awaitProgress()
	l.verify()
}

// load is an account that wants more sandboxes than its plan allows. It takes
// any error, and remembers what it was told is durable.
type load struct {
	customer
	t         *testing.T
	forbidden *testnet.Host
	stop      func()

	mu   sync.Mutex
	kept map[string]string // each snapshot's or suspended sandbox's token
}

const loadLimit = 2

func (f fleet) startLoad(t *testing.T) *load {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	l := &load{customer: newCustomer(t, f.Server, "loaded"), t: t, forbidden: f.host(t, "forbidden", nil), kept: map[string]string{}}
	l.stop = func() { cancel(); running.Wait() }
	t.Cleanup(l.stop)
	repeat := func(pause time.Duration, work func(round int)) {
		running.Go(func() {
			for round := 0; ctx.Err() == nil; round++ {
				work(round)
				select {
				case <-ctx.Done():
				case <-time.After(pause):
				}
			}
		})
	}
	for i := range loadLimit + 1 {
		repeat(2*time.Second/time.Duration(scaled(5)), func(round int) { l.round(ctx, fmt.Sprint("load-", i, "-", round), (i+round)%2 == 0) })
	}
	repeat(100*time.Millisecond, func(int) {
		active, _ := client.Collect(l.Sandboxes(ctx, apiv1.SandboxFilter{Status: []string{"provisioning", "running", "suspending", "resuming"}}))
		assert.LessOrEqual(t, len(active), loadLimit)
	})
	l.awaitProgress()
	return l
}

func (l *load) round(ctx context.Context, name string, suspend bool) {
	keep := false
	defer func() {
		// The create may have taken effect with no answer.
		for !keep && ctx.Err() == nil && l.removeNamed(ctx, name) != nil {
			time.Sleep(100 * time.Millisecond)
		}
	}()
	req, token := underPolicy(&apiv1.NetworkPolicy{Type: apiv1.DenyAll}), rand.Text()
	req.Name = name
	sb, err := l.CreateSandbox(ctx, req)
	if err != nil {
		return
	}
	if e, err := l.Exec(ctx, sb.ID, apiv1.Exec{Command: fmt.Sprintf("%s; echo %s >token", l.tryForbidden(), token)}); err != nil || e.Status != apiv1.ExecCompleted {
		return
	}
	id := sb.ID
	if suspend {
		now, err := l.Suspend(ctx, id)
		keep = err == nil && now.Status == apiv1.Suspended
	} else if s, err := l.CreateSnapshot(ctx, id, apiv1.CreateSnapshot{}); err == nil && s.Status == apiv1.SnapshotAvailable {
		id = s.ID
	}
	if keep || id != sb.ID {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.kept[id] = token
	}
}

func (l *load) tryForbidden() string {
	return fmt.Sprintf("(read -t2 </dev/tcp/%s/%d) 2>/dev/null", l.forbidden.Addr, testnet.EchoPort)
}

func (l *load) removeNamed(ctx context.Context, name string) error {
	for sb, err := range l.Sandboxes(ctx, apiv1.SandboxFilter{Name: name}) {
		if err == nil {
			_, err = l.DeleteSandbox(ctx, sb.ID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *load) awaitProgress() {
	l.t.Helper()
	count := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.kept)
	}
	before := count()
	eventually(l.t, "the load has made something durable", func() bool { return count() > before })
}

// verify brings back all that was acknowledged.
func (l *load) verify() {
	l.stop()
	must(l.server.Admin().UpdateAccount(l.t.Context(), l.id, apiv1.UpdateAccount{Plan: new("standard")}))
	for id, token := range l.kept {
		var b box
		if strings.HasPrefix(id, "sbx_") {
			b = adopt(l.t, l.Client, must(l.Sandbox(l.t.Context(), id)))
		} else {
			b = create(l.t, l.Client, apiv1.CreateSandbox{SnapshotID: id})
		}
		assert.Equal(l.t, token+"\n", b.sh(l.tryForbidden()+"; cat token"), id)
		b.remove()
	}
	assert.Zero(l.t, l.forbidden.Contacts())
	l.t.Logf("%d snapshots and suspended sandboxes came back", len(l.kept))
}

func (f fleet) testReplicaKilled(t *testing.T) {
	b := create(t, f.Client, apiv1.CreateSandbox{})
	// One stream through each replica, which its client must take up again.
	var outputs [2]strings.Builder
	var processes []*client.Process
	for i, replica := range f.cluster.Replicas {
		req := apiv1.Exec{Command: "echo before; until [ -e go ]; do sleep 0.05; done; echo after"}
		processes = append(processes, must(replica.Client.Start(t.Context(), b.ID, req, client.Streams{Stdout: &outputs[i]})))
	}
	f.cluster.Replicas[0].Kill()
	b.sh("touch go")
	create(t, f.Client, apiv1.CreateSandbox{}).sh("true")
	require.NoError(t, f.cluster.Replicas[0].Start())
	for i, p := range processes {
		assert.Equal(t, []any{new(0), "before\nafter\n"}, []any{must(p.Wait()).ExitCode, outputs[i].String()})
	}
}

// beacon is a host that counts the requests of sandboxes that call it without end.
type beacon struct {
	*testnet.Host
	calls sync.Map // of a sandbox's id to its *atomic.Int64
}

func (f fleet) newBeacon(t *testing.T) *beacon {
	b := new(beacon)
	b.Host = f.host(t, "beacon", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { b.count(r.URL.Path[1:]).Add(1) }))
	return b
}

func (b *beacon) count(id string) *atomic.Int64 {
	count, _ := b.calls.LoadOrStore(id, new(atomic.Int64))
	return count.(*atomic.Int64)
}

// calledBy makes a worker call over a connection that stays open, and over new ones.
func (b *beacon) calledBy(w *worker) {
	w.exec(apiv1.Exec{Background: true, Command: fmt.Sprintf(`trap '' PIPE; exec 5<>/dev/tcp/%s/80; cat <&5 >/dev/null &
		call() { read -r id </run/amberbox/id; printf 'GET /%%s HTTP/1.1\r\nHost: %s\r\n\r\n' $id; }
		for ((i = 0; i < 3000; i++)); do call >&5; call >/dev/tcp/%[1]s/80; sleep 0.2; done 2>/dev/null`, b.Addr, b.Name)})
	b.await(w.box)
}

func (b *beacon) await(from box) {
	from.t.Helper()
	before := b.count(from.ID).Load()
	eventually(from.t, "the beacon is called", func() bool { return b.count(from.ID).Load() > before+2 })
}

func (f fleet) testDatabaseRestarts(t *testing.T) {
	w, beacon := newWorker(t, f.Client, apiv1.Restrictions{}), f.newBeacon(t)
	beacon.calledBy(w)
	f.cluster.Postgres.Stop()
	for _, s := range f.members() {
		eventually(t, s.Listen+" knows that the database is away", func() bool { return s.Health(t.Context()) != nil })
	}
	require.NoError(t, f.cluster.Postgres.Start())
	f.awaitHealth(t)
	w.work() // with the processes that it had, though its node's lease ran out
	beacon.await(w.box)
}

func (f fleet) awaitHealth(t *testing.T) {
	t.Helper()
	for _, s := range f.members() {
		eventually(t, s.Listen+" is healthy", func() bool { return s.Health(t.Context()) == nil })
	}
}

func (f fleet) testStoreStops(t *testing.T) {
	w := newWorker(t, f.Client, apiv1.Restrictions{})
	f.cluster.S3.Stop()
	assert.ErrorContains(t, refusalOf(f.CreateSnapshot(t.Context(), w.ID, apiv1.CreateSnapshot{})), "object store")
	assert.ErrorContains(t, refusalOf(f.Suspend(t.Context(), w.ID)), "object store")
	assert.Equal(t, apiv1.Running, w.get().Status)
	assert.Empty(t, must(client.Collect(f.Snapshots(t.Context(), apiv1.SnapshotFilter{SandboxID: w.ID, Status: []string{apiv1.SnapshotAvailable}}))))
	w.work()
	require.NoError(t, f.cluster.S3.Start())
	w.suspendNow()
	w.work()
}

func (f fleet) testNodesLost(t *testing.T) {
	beacon := f.newBeacon(t)
	newBox := func() box { return create(t, f.Client, workerRequest(apiv1.Restrictions{})) }
	boxes, sleepers := f.onEachNode(t, newBox), f.onEachNode(t, newBox)
	killed, cut, bystander := f.node("a"), f.node("b"), &worker{box: boxes["c"]}
	type victim struct {
		running, asleep *worker
		last            captured
		calls           int64
	}
	var victims []*victim
	for _, name := range []string{killed.Name, cut.Name} {
		v := &victim{running: &worker{box: boxes[name]}, asleep: &worker{box: sleepers[name]}}
		v.running.work()
		v.last = v.running.capture(apiv1.KindFilesystem)
		v.running.work()
		beacon.calledBy(v.running)
		v.asleep.work()
		v.asleep.suspendNow()
		victims = append(victims, v)
	}
	bystander.work()

	killed.Kill()
	require.NoError(t, cut.Partition())
	for _, v := range victims {
		assert.Equal(t, &v.last.ID, v.running.awaitStatus(apiv1.Failed).LastSnapshotID)
		v.calls = beacon.count(v.running.ID).Load()
	}
	f.awaitNode(t, killed.Name, apiv1.NodeLost)
	f.awaitNode(t, cut.Name, apiv1.NodeLost)
	for _, v := range victims {
		requireRefusal(t, refusalOf(f.Exec(t.Context(), v.running.ID, apiv1.Exec{Command: "true"})), http.StatusConflict, apiv1.ErrInvalidState)
		v.asleep.work()
		assert.Equal(t, "c", v.asleep.node())
		v.last.checkRestore()
	}
	bystander.work()
	require.NoError(t, cut.Namespace.Do(func() error {
		conn, err := net.Dial("tcp", beacon.Addr.String()+":80")
		if err == nil {
			conn.Close()
		}
		return err
	}), "it is the node that stops its sandboxes' calls, and not the partition")

	require.NoError(t, cut.Reconnect())
	require.NoError(t, killed.Start())
	f.awaitHealth(t)
	for _, v := range victims {
		var sb *apiv1.Sandbox
		eventually(t, "the failed sandbox's files are recovered", func() bool {
			sb = v.running.get()
			return *sb.LastSnapshotID != v.last.ID
		})
		assert.Equal(t, apiv1.Failed, sb.Status)
		captured{must(f.Snapshot(t.Context(), *sb.LastSnapshotID)), *v.running}.checkRestore()
		v.asleep.work() // where it went, and not from the copy that its old node had
		assert.Equal(t, v.calls, beacon.count(v.running.ID).Load(), "a failed sandbox has reached the network")
	}
}
