package test

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/image/imagetest"
)

func (f fleet) testPlacement(t *testing.T) {
	c := newCustomer(t, f.Server, "")
	source := create(t, c.Client, apiv1.CreateSandbox{})
	snapshot, home := source.snapshot(apiv1.KindFilesystem), source.node()
	source.suspendNow()
	assert.Equal(t, new(home), source.resumeNow().Node, "a sandbox resumes where its disk is")
	source.remove()
	for range 3 {
		b := source.restore(snapshot, apiv1.Overrides{})
		assert.Equal(t, home, b.node(), "a restore goes where its snapshot is")
		b.remove()
	}

	spread := f.onEachNode(t, func() box { return create(t, c.Client, apiv1.CreateSandbox{}) })
	assert.Len(t, spread, 3, "as nodes fill, each gets its turn")

	operator := cliAdmin(t, f.Server)
	assert.Regexp(t, `(?s)ready.*ready.*ready`, operator.ok("node", "ls"))
	requireRefusal(t, refusalOf(c.Admin().DrainNode(t.Context(), "a")), http.StatusForbidden, apiv1.ErrForbidden)
	assert.NotZero(t, operator.run("node", "rm", "a").code, "a node that runs is not removed")
}

func (f fleet) testAnotherNode(t *testing.T) {
	allowed, forbidden := f.host(t, "allowed", nil), f.host(t, "forbidden", nil)
	undrain := f.drain(t, "b", "c")
	req := workerRequest(restricted().Restrictions)
	req.NetworkPolicy = onlyHosts(allowed)
	w, sleeper := &worker{box: f.sandbox(t, req)}, newWorker(t, f.Client, restricted().Restrictions)
	w.work()
	address := w.expose(8000)
	files, processes := w.capture(apiv1.KindFilesystem), w.capture(apiv1.KindRuntime)
	w.work()
	later := w.capture(apiv1.KindFilesystem)
	before, asleep := w.get(), sleeper.suspendNow()
	loadImage(t, f.Client, "travelled", imagetest.DockerArchive(t, greeter(t, "far")))
	require.Equal(t, []string{"a", "a"}, []string{*before.Node, *sleeper.Node})

	undrain()
	f.drain(t, "a")
	f.awaitNode(t, "a", apiv1.NodeDraining)
	requireSame := func(b box) {
		t.Helper()
		assert.NotEqual(t, "a", b.node())
		assert.Equal(t, before.Settings, b.get().Settings)
		b.reaches(allowed)
		b.cannotReach(forbidden)
	}
	after := w.get()
	assert.Equal(t, []any{apiv1.Running, before.ExpiresAt, before.BootCount}, []any{after.Status, after.ExpiresAt, after.BootCount})
	w.work()
	requireSame(w.box)
	assert.Contains(t, visit(t, address).text, "nothing listens on port 8000")

	// Now that only c is open, or only b, nothing is where it was made.
	f.drain(t, w.node())
	assert.Equal(t, []string{"added /home/user/round2"}, changeLines(t, f.DiffSnapshot(t.Context(), later.ID, files.ID)))
	for _, c := range []captured{files, processes} {
		restored := w.restore(c.Snapshot, apiv1.Overrides{})
		requireSame(restored)
		c.check(restored)
	}
	later.check(w.restore(imported(t, f.Client, exported(t, f.Client, later.ID), apiv1.ImportSnapshot{}), apiv1.Overrides{StartCommand: req.StartCommand}))
	requireGreets(t, f.Client, "travelled", "far")

	assert.Equal(t, asleep.ResumableUntil, sleeper.get().ResumableUntil)
	twin := *sleeper
	twin.box = sleeper.fork(apiv1.Fork{})[0]
	twin.work()
	assert.Equal(t, asleep.Settings, sleeper.resumeNow().Settings)
	sleeper.work()
	assert.Equal(t, w.node(), sleeper.node())

	w.work()
	w.rollBack(apiv1.Rollback{SnapshotID: processes.ID})
	requireSame(w.box)
	processes.check(w.box)
}

func (f fleet) testObjects(t *testing.T) {
	bucket, b := f.bucket(t), create(t, f.Client, apiv1.CreateSandbox{})
	// capture changes the disk, and returns a snapshot with the objects that it added.
	capture := func(script string) (*apiv1.Snapshot, map[string]int64) {
		b.sh(script)
		before := bucket.objects()
		s, added := b.snapshot(apiv1.KindFilesystem), bucket.objects()
		maps.DeleteFunc(added, func(name string, _ int64) bool { _, had := before[name]; return had })
		require.NotEmpty(t, added)
		return s, added
	}
	first, firstObjects := capture("head -c 8M /dev/urandom >big")
	second, secondObjects := capture("head -c 1M /dev/urandom >small; sha256sum big small >sums")
	damaged, damagedObjects := capture("head -c 1M /dev/urandom >more")
	var uploaded int64
	for _, size := range secondObjects {
		uploaded += size
	}
	assert.InDelta(t, 1.1, float64(uploaded)/(1<<20), 0.1, "only what has changed is uploaded")
	home := b.node()
	b.remove()
	must(f.DeleteSnapshot(t.Context(), first.ID))
	f.drain(t, home)

	largest := slices.MaxFunc(slices.Collect(maps.Keys(damagedObjects)), func(x, y string) int { return int(damagedObjects[x] - damagedObjects[y]) })
	data := must(io.ReadAll(must(bucket.GetObject(t.Context(), bucket.name, largest, minio.GetObjectOptions{}))))
	data[len(data)/2] ^= 1
	must(bucket.PutObject(t.Context(), bucket.name, largest, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{}))
	for range 2 { // the first try leaves nothing that the second trusts
		assert.ErrorContains(t, refusalOf(f.CreateSandbox(t.Context(), apiv1.CreateSandbox{SnapshotID: damaged.ID})), "corrupt")
	}

	awaitCollected := func(objects map[string]int64) {
		eventually(t, "a deleted snapshot's objects are collected", func() bool {
			left := bucket.objects()
			return !slices.ContainsFunc(slices.Collect(maps.Keys(objects)), func(name string) bool { _, has := left[name]; return has })
		})
	}
	must(f.DeleteSnapshot(t.Context(), damaged.ID))
	awaitCollected(damagedObjects)
	// By now the first's would be gone too, if the second did not need them.
	restored := b.restore(second, apiv1.Overrides{})
	restored.sh("sha256sum -c sums && [ ! -e more ]")
	restored.remove()
	must(f.DeleteSnapshot(t.Context(), second.ID))
	awaitCollected(secondObjects)
	awaitCollected(firstObjects)
}

// workerImage returns an archive with no more than a worker needs, which is quick to upload.
func workerImage(t *testing.T) string {
	entries := []imagetest.Entry{hostFile(t, "bin/bash", "/bin/bash"), imagetest.Symlink("bin/mkfifo", "/bin/busybox")}
	for _, word := range strings.Fields(string(must(exec.Command("ldd", "/bin/bash").Output()))) {
		if strings.HasPrefix(word, "/") {
			entries = append(entries, hostFile(t, word[1:], word))
		}
	}
	file := filepath.Join(t.TempDir(), "base.tar")
	require.NoError(t, os.WriteFile(file, imagetest.DockerArchive(t, busyboxImage(t, v1.Config{Env: []string{"PATH=/bin"}}, entries...)), 0o600))
	return file
}

func (f fleet) testMove(t *testing.T) {
	base := "--base-image=" + workerImage(t)
	host := f.newHost(base)
	t.Cleanup(func() { assert.NoError(t, host.Close()) })
	require.NoError(t, host.Start())
	c := newCustomer(t, host, "prepaid")
	c.pay(t, 1_000_000_000)
	loadImage(t, c.Client, "own", imagetest.DockerArchive(t, greeter(t, "moved")))
	running, sleeper := newWorker(t, c.Client, apiv1.Restrictions{}), newWorker(t, c.Client, apiv1.Restrictions{})
	must(c.UpdateSandbox(t.Context(), running.ID, apiv1.UpdateSandbox{Env: map[string]*string{"SEALED": new("kept")}}))
	snapshot, expiry, adminKey := running.capture(apiv1.KindRuntime), running.get().ExpiresAt, host.Key
	sleeper.suspendNow()
	host.Stop()

	moved := must(f.cluster.Sibling("moved", "--from-data-dir", host.DataDir))
	t.Cleanup(func() { assert.NoError(t, moved.Close()) })
	assert.Equal(t, adminKey, moved.Key)
	old, replica := f.addNode(t, moved, "old", host), f.addReplica(moved)
	require.NoError(t, old.Move())
	assert.Error(t, old.Move(), "the database is no longer empty")

	// What was at rest is in the object store, so another node runs it without the old host.
	fresh := f.addNode(t, moved, "fresh", f.newHost(base))
	require.NoError(t, moved.Replicas[0].Start())
	require.NoError(t, fresh.Start())
	api := must(client.New(client.Config{URL: replica.URL(), APIKey: c.key}))
	running.api, sleeper.api, snapshot.worker.api = api, api, api
	snapshot.checkRestore()
	requireGreets(t, api, "own", "moved")

	old.Flags = append(old.Flags, "--drain-on-stop")
	require.NoError(t, old.Start())
	sleeper.work()
	running.work()
	assert.Equal(t, []any{"old", expiry, "kept\n"}, []any{running.node(), running.get().ExpiresAt, running.sh("echo $SEALED")})
	assert.InDelta(t, 1_000_000_000, must(api.Account(t.Context())).BalanceMicros, 10_000_000)

	old.Stop()
	assert.Equal(t, []any{apiv1.Running, "fresh", expiry}, []any{running.get().Status, running.node(), running.get().ExpiresAt})
	running.work()
	if !testing.Short() {
		operator := cliAdmin(t, replica)
		eventually(t, "the old host is lost, and can be removed", func() bool { return operator.run("node", "rm", "old").code == 0 })
		assert.Len(t, must(client.Collect(replica.Admin().Nodes(t.Context()))), 1)
	}
}
