package test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/server"
	"github.com/amberbox/amberbox/internal/store"
	"github.com/amberbox/amberbox/internal/testbed"
)

// A worker's start command keeps a count in memory alone. Each round asks it
// for the next number, and adds a file that is never synced.
const (
	workerStart = `mkfifo /dev/shm/{ask,answer}; exec 3<>/dev/shm/ask 4<>/dev/shm/answer; : >/dev/shm/ready
while read -ru3; do echo $((++n)) >&4; done`
	workerRound = `until [ -e /dev/shm/ready ]; do sleep 0.01; done
echo >/dev/shm/ask; read -r n </dev/shm/answer
for ((i = 1; ; i++)); do [ -e round$i ] && read -r was <round$i && [ $was = $i ] || break; done
echo $i >round$i; echo "memory $n, files $i"`
)

// worker is a sandbox whose memory and files both show how many rounds it has done.
type worker struct {
	box
	inMemory, onDisk int
}

func newWorker(t testing.TB, api *client.Client, with apiv1.Restrictions) *worker {
	t.Helper()
	w := &worker{box: create(t, api, workerRequest(with))}
	w.work()
	return w
}

func workerRequest(with apiv1.Restrictions) (req apiv1.CreateSandbox) {
	req.StartCommand, req.Restrictions = new(workerStart), with
	return req
}

// work does a round, and checks that all earlier ones are there.
func (w *worker) work() {
	w.t.Helper()
	w.inMemory++
	w.onDisk++
	e := w.exec(apiv1.Exec{Command: workerRound, TimeoutMS: new(int64(30_000))})
	require.Equal(w.t, fmt.Sprintf("memory %d, files %d\n", w.inMemory, w.onDisk), e.Stdout+e.Stderr, e.Status)
}

// lostProcesses reports whether the sandbox says so.
func (w *worker) lostProcesses() bool {
	reason := w.get().StatusReason
	return reason != nil && strings.Contains(*reason, "processes were lost")
}

// workAfterLoss checks that the sandbox boots with its files, and says why.
func (w *worker) workAfterLoss() {
	w.t.Helper()
	w.inMemory = 0
	w.work()
	require.True(w.t, w.lostProcesses(), "the sandbox does not say that its processes were lost")
}

// captured is a snapshot of a worker, and the rounds that it holds.
type captured struct {
	*apiv1.Snapshot
	worker worker
}

func (w *worker) capture(kind string) captured { return captured{w.snapshot(kind), *w} }

// check does a round in a sandbox that was restored from c, and deletes it.
func (c captured) check(restored box) {
	w := c.worker
	if w.box = restored; c.Kind == apiv1.KindFilesystem {
		w.inMemory = 0
	}
	w.work()
	w.remove()
}

func (c captured) checkRestore() { c.check(c.worker.restore(c.Snapshot, apiv1.Overrides{})) }

func (b box) suspendNow() *apiv1.Sandbox {
	b.t.Helper()
	sb, err := b.api.Suspend(b.t.Context(), b.ID)
	require.NoError(b.t, err)
	require.Equal(b.t, apiv1.Suspended, sb.Status)
	return sb
}

func (b box) resumeNow() *apiv1.Sandbox {
	b.t.Helper()
	sb, err := b.api.Resume(b.t.Context(), b.ID)
	require.NoError(b.t, err)
	require.Equal(b.t, apiv1.Running, sb.Status)
	return sb
}

func (b box) remove() {
	b.t.Helper()
	_, err := b.api.DeleteSandbox(b.t.Context(), b.ID)
	require.NoError(b.t, err)
}

func (b box) awaitStatus(status apiv1.Status) (sb *apiv1.Sandbox) {
	b.t.Helper()
	eventually(b.t, b.ID+" is "+string(status), func() bool {
		sb = b.get()
		return sb.Status == status
	})
	return sb
}

// record returns what the server has stored of a sandbox.
func (b box) record(s *testbed.Server) store.Sandbox {
	db := openRecords(b.t, s)
	defer db.Close()
	sb, err := store.Sandboxes.Get(db, b.ID)
	require.NoError(b.t, err)
	return sb
}

// serveWith runs a server in this process until ctx ends.
func serveWith(ctx context.Context, args []string, opts server.Options) error {
	var c server.Config
	if err := c.Flags().Parse(args); err != nil {
		return err
	}
	return server.Run(ctx, c, opts)
}

// startInProcess is s.Start with options, until the test ends.
func startInProcess(t testing.TB, s *testbed.Server, opts server.Options) {
	t.Helper()
	log, err := os.OpenFile(s.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	opts.Log = log
	ctx, stop := context.WithCancel(context.Background())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		defer log.Close()
		assert.NoError(t, serveWith(ctx, s.Args(), opts))
	}()
	t.Cleanup(func() {
		stop()
		<-exited
	})
	require.NoError(t, s.Await(exited))
}
