package node

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/machine"
	"github.com/amberbox/amberbox/internal/testbed"
)

const page = 4096

// change does one thing to the files in root, which may fail. No write shows in a file's time.
func change(t *rapid.T, root string) {
	names := rapid.SampledFrom([]string{"a", "b", "etc/one", "usr/two"})
	name, other := filepath.Join(root, names.Draw(t, "name")), filepath.Join(root, names.Draw(t, "other"))
	sizes := rapid.SampledFrom([]int64{0, 9, page, 3*page + 1, 32 * page, 70 * page})
	offset, length := sizes.Draw(t, "offset"), sizes.Draw(t, "length")
	allocate := func(mode uint32) error {
		f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o644)
		if err != nil {
			return err
		}
		return errors.Join(unix.Fallocate(int(f.Fd()), mode, offset, length), f.Close())
	}
	write := func() error { return scribble(name, offset, length) }
	acts := map[string]func() error{
		"a write": write, "another write": write,
		"allocate": func() error { return allocate(0) },
		"punch":    func() error { return allocate(unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE) },
		"truncate": func() error { return errors.Join(os.Truncate(name, offset), os.Truncate(name, offset+length)) },
		"remove":   func() error { return os.Remove(name) },
		"rename":   func() error { return os.Rename(name, other) },
		"link":     func() error { return os.Link(name, other) },
	}
	_ = acts[rapid.SampledFrom(slices.Sorted(maps.Keys(acts))).Draw(t, "act")]()
	_ = os.Chtimes(name, time.Unix(1, 0), time.Unix(1, 0))
}

// Any parcel may be the base, even a sibling's, whose files have the same inode numbers.
func TestDisksComeBackAsTheyWere(t *testing.T) {
	here, there := twoHosts(t, fakeRuntime(t))
	checks := flag.Lookup("rapid.checks").Value
	defer func(was string) { _ = checks.Set(was) }(checks.String())
	require.NoError(t, checks.Set("30"))
	rapid.Check(t, func(t *rapid.T) {
		type placed struct {
			*host
			disk string
		}
		disks, parcels := []placed{{here, here.newDisk(t, "")}, {here, here.newDisk(t, "")}}, []depot.Ref{{}}
		for range 4 {
			from, to := rapid.SampledFrom(disks).Draw(t, "disk"), here
			if from.host == here {
				to = there
			}
			var parcel depot.Ref
			var want []string
			from.mounted(t, from.disk, func(root string) {
				for range rapid.IntRange(1, 10).Draw(t, "changes") {
					change(t, root)
				}
				want = describe(t, root)
				parcel, _ = from.upload(t, Holdings{Volume: from.disk}, rapid.SampledFrom(parcels).Draw(t, "base"))
			})
			arrived, got := to.download(t, parcel)
			require.Equal(t, want, got)
			disks, parcels = append(disks, placed{to, arrived}), slices.Insert(parcels, 0, parcel)
		}
	})
}

// bytesRead counts what this process has read from files and sockets.
func bytesRead(t *testing.T) int64 {
	self, err := procfs.Self()
	require.NoError(t, err)
	counts, err := self.IO()
	require.NoError(t, err)
	return int64(counts.RChar)
}

func TestALaterSnapshotSendsAndReadsOnlyWhatChanged(t *testing.T) {
	files, large := 100_000, int64(1<<30)
	if testing.Short() {
		files, large = 1000, 32<<20
	}
	here, there := twoHosts(t, fakeRuntime(t))
	disk := here.newDisk(t, "")
	var parcel depot.Ref
	var want []string
	here.mounted(t, disk, func(root string) {
		at := func(format string, args ...any) string { return filepath.Join(root, fmt.Sprintf(format, args...)) }
		each := func(n int, do func(i int) error) (err error) {
			for i := range n {
				err = errors.Join(err, do(i))
			}
			return err
		}
		source := func(i int) string { return at("src/%d/%d", i/100, i) }
		step := func(name string, changed int64, err error) {
			require.NoError(t, err)
			snapshot := ids.New("snp")
			require.NoError(t, here.Snapshot(disk, snapshot))
			first, before, start := parcel == depot.Ref{}, bytesRead(t), time.Now()
			var r depot.Receipt
			parcel, r = here.upload(t, Holdings{Volume: snapshot}, parcel)
			read := bytesRead(t) - before
			t.Logf("%s: %d bytes changed, %d sent, %d read, in %v", name, changed, r.Bytes, read, time.Since(start))
			assert.LessOrEqual(t, r.Bytes, changed*12/10, name)
			assert.True(t, first || read < large/4, "%s: %d bytes were read", name, read)
			require.NoError(t, here.Release(t.Context(), Holdings{Volume: snapshot}))
		}

		step("all", large+int64(files)*page, errors.Join(
			each(int(large>>20), func(i int) error { return scribble(at("database"), int64(i)<<20, 1<<20) }),
			each(files, func(i int) error {
				return errors.Join(os.MkdirAll(filepath.Dir(source(i)), 0o755), scribble(source(i), 0, page))
			}),
			os.Mkdir(at("links"), 0o755), each(files/2, func(i int) error { return os.Link(source(i), at("links/%d", i)) })))
		step("new files", 100*1000, each(100, func(i int) error { return scribble(at("new%d", i), 0, 1000) }))
		step("an append", 100_000, scribble(at("database"), large, 100_000))
		step("scattered pages", 20*page, each(20, func(i int) error { return scribble(at("database"), int64(i)*(large/20/page)*page, page) }))
		step("a few files", 5*page, each(5, func(i int) error { return scribble(source(i*files/5), 0, page) }))
		// These two change no data, and less than a page of names.
		step("a first link", page, os.Link(at("database"), at("backup")))
		step("renames", page, errors.Join(os.Rename(at("src"), at("moved")), os.Rename(at("database"), at("renamed"))))
		want = describe(t, root)
	})
	start := time.Now()
	arrived := ids.New("dsk")
	require.NoError(t, there.Download(t.Context(), Download{From: parcel, Holdings: Holdings{Volume: arrived}, Image: there.image, Disk: true}))
	t.Log("downloaded in", time.Since(start))
	written, err := there.Disks.Written(arrived)
	require.NoError(t, err)
	assert.Less(t, written, int64(1<<20), "the download counts against the disk's quota")
	there.mounted(t, arrived, func(root string) { require.True(t, slices.Equal(want, describe(t, root))) })
}

func TestProcessesGoOnOnAnotherHost(t *testing.T) {
	here, there := twoHosts(t, testbed.RuntimeDir())
	ctx := t.Context()
	spec := Spec{Image: here.image, Size: Size{machine.Limits{CPUs: 1, MemoryBytes: 256 << 20, Processes: 100}, 1 << 30}}
	start := func(h *host) Claim {
		claim := h.Claim(spec)
		require.NoError(t, h.Start(ctx, claim, spec, Tenant{SandboxID: "sbx", Died: func(error) {}, Killed: func(string) {}}))
		return claim
	}
	run := func(h *host, c Claim, e apiv1.Exec) string {
		guest, err := h.Guest(c.Machine)
		require.NoError(t, err)
		if !e.Background {
			e.TimeoutMS = new(int64(60_000))
		}
		result, err := guest.Run(ctx, ids.New("exe"), e)
		require.NoError(t, err)
		require.Empty(t, result.Stderr)
		return result.Stdout
	}
	freeze := func(h *host, c Claim) Holdings {
		held := Holdings{Checkpoint: ids.New("chk"), Volume: c.Disk}
		require.NoError(t, h.Freeze(ctx, c.Machine, held.Checkpoint))
		return held
	}

	claim := start(here)
	run(here, claim, apiv1.Exec{Command: `busybox --install -s /bin && mkfifo ask answer && head -c 16000000 /dev/urandom >/dev/shm/memory &&
		mv /opt/folder /opt/moved && rm /gone && echo deleted >deleted && truncate -s 100G sparse`})
	run(here, claim, apiv1.Exec{Background: true, Command: `exec 3>>/etc/one 4</opt/moved/file 5<deleted 6</bin/busybox 7<>ask 8</usr/two && rm deleted
		while read word <&7; do
			n=$((n+1)); echo $word $n >&3
			{ stat -Lc %i /proc/$$/fd/[38] /usr/two /etc/one | uniq | wc -l; cat <&8; test $n = 2 && cat <&5; } >answer
		done`})
	ask := func(h *host, word string) string {
		return run(h, claim, apiv1.Exec{Command: "echo " + word + " >ask; cat answer /usr/two /opt/moved/file; ls /opt; test ! -e /gone && md5sum /dev/shm/memory"})
	}
	rest, ok := strings.CutPrefix(ask(here, "here"), "1\nimage\nhere 1\nimage\nhere 1\n")
	require.True(t, ok, rest)
	held := freeze(here, claim)
	first, whole := here.upload(t, held, depot.Ref{})

	runtime, cpu, err := here.Requirements(held.Checkpoint)
	require.NoError(t, err)
	require.Subset(t, CPUFeatures(), cpu)
	share(t, here, there, runtime)
	require.NoError(t, there.Download(ctx, Download{From: first, Holdings: held, Image: spec.Image, Disk: true}))
	spec.Disk, spec.Checkpoint = held.Volume, held.Checkpoint
	claim = start(there)
	assert.Equal(t, "1\nthere 2\ndeleted\nimage\nhere 1\nthere 2\n"+rest, ask(there, "there"))

	second, again := there.upload(t, freeze(there, claim), first)
	t.Logf("the first parcel has %d bytes, and the second %d", whole.Bytes, again.Bytes)
	assert.Less(t, again.Bytes, whole.Bytes/4, "memory is sent again")

	// A snapshot that came without its checkpoint gets it later.
	back := Download{From: second, Holdings: Holdings{Volume: ids.New("snp")}, Image: spec.Image}
	require.NoError(t, here.Download(ctx, back))
	back.Checkpoint = ids.New("chk")
	require.NoError(t, here.Download(ctx, back))
	spec.Disk, spec.Snapshot, spec.Checkpoint, spec.Passing = "", back.Volume, back.Checkpoint, true
	claim = start(here)
	assert.Equal(t, "1\nback 3\nimage\nhere 1\nthere 2\nback 3\n"+rest, ask(here, "back"))
	upper, _ := here.Disks.Layers(back.Volume)
	var sparse unix.Stat_t
	require.NoError(t, unix.Stat(filepath.Join(upper, "tmp/sparse"), &sparse))
	assert.Equal(t, [2]int64{100 << 30, 0}, [2]int64{sparse.Size, sparse.Blocks})
}

// flipEach calls check for each object of a parcel, while one bit of that is wrong.
func flipEach(t *testing.T, parcel string, check func(object string)) {
	u, err := url.Parse(s3.URL)
	require.NoError(t, err)
	client, err := minio.New(strings.TrimPrefix(u.Query().Get("endpoint"), "http://"), &minio.Options{Creds: credentials.NewEnvAWS(), Region: "us-east-1"})
	require.NoError(t, err)
	objects := slices.Collect(client.ListObjectsIter(t.Context(), u.Host, minio.ListObjectsOptions{Prefix: t.Name() + "/" + parcel + "/"}))
	require.NotEmpty(t, objects)
	for _, o := range objects {
		body, err := client.GetObject(t.Context(), u.Host, o.Key, minio.GetObjectOptions{})
		require.NoError(t, err)
		data, err := io.ReadAll(body)
		require.NoError(t, errors.Join(err, body.Close()))
		flip := func() {
			data[len(data)/2] ^= 1
			_, err := client.PutObject(t.Context(), u.Host, o.Key, bytes.NewReader(data), o.Size, minio.PutObjectOptions{})
			require.NoError(t, err)
		}
		flip()
		check(o.Key)
		flip()
	}
}

func TestAFailedDownloadPublishesNothing(t *testing.T) {
	here, there := twoHosts(t, fakeRuntime(t))
	ctx, held := t.Context(), Holdings{Volume: here.newDisk(t, ""), Checkpoint: "chk"}
	here.mounted(t, held.Volume, func(root string) { require.NoError(t, scribble(root+"/file", 0, 100_000)) })
	dir, err := here.Machines.NewCheckpoint(held.Checkpoint, here.Machines.Recipe(machine.Limits{}))
	require.NoError(t, errors.Join(err, scribble(dir+"/pages.img", 0, 2<<20)))
	base, _ := here.upload(t, held, depot.Ref{})
	parcel, r := here.upload(t, held, base)
	require.Equal(t, []string{base.ID}, r.Needs)
	d := Download{From: parcel, Holdings: held, Image: here.image}
	nothing := func() {
		volumes, errV := there.Disks.List()
		checkpoints, errC := there.Machines.Checkpoints()
		require.NoError(t, errors.Join(errV, errC))
		require.Empty(t, append(volumes, checkpoints...))
	}

	require.ErrorIs(t, there.Download(ctx, Download{From: parcel, Holdings: held, Image: "sha256:other"}), depot.ErrCorrupt)
	nothing()
	there.MinFreeDisk = math.MaxInt64
	require.True(t, fault.Is(there.Download(ctx, d), apiv1.ErrDiskFull))
	nothing()
	there.MinFreeDisk = 0
	flipEach(t, base.ID, func(object string) {
		require.ErrorIs(t, there.Download(ctx, Download{From: base, Holdings: held, Image: here.image}), depot.ErrCorrupt, object)
		nothing()
	})
	require.NoError(t, here.Depot.Remove(ctx, base.ID))
	require.ErrorIs(t, there.Download(ctx, d), depot.ErrCorrupt)
	nothing()

	// What a crash has left is replaced, and a base that has lost data is not built on.
	require.NoError(t, there.Clone("", held.Volume+draftSuffix))
	left, err := there.Machines.NewCheckpoint(held.Checkpoint, machine.Recipe{})
	require.NoError(t, errors.Join(err, scribble(left+"/stale.img", 0, 1)))
	volumes, err := there.Volumes()
	require.NoError(t, err)
	require.Empty(t, volumes)
	d.From, _ = here.upload(t, held, parcel)
	require.NoError(t, there.Download(ctx, d))
	assert.NoFileExists(t, left+"/stale.img")
	assert.True(t, there.Has(held.Volume) && there.Captured(held))

	d.Holdings, d.Disk = Holdings{Volume: there.newDisk(t, held.Volume), Checkpoint: "other"}, true
	require.ErrorContains(t, there.Download(ctx, d), "may have changed")
}

func TestARuntimeMustMatchItsHash(t *testing.T) {
	here, there := newHost(t, fakeRuntime(t)), newHost(t, fakeRuntime(t))
	hash := here.Machines.Recipe(machine.Limits{}).Runtime
	dir, err := here.Machines.RuntimeDir(hash)
	require.NoError(t, errors.Join(err, scribble(dir+"/runsc", 0, 1)))
	r, err := here.UploadShared(t.Context(), "pcl", runtimePrefix+hash)
	require.NoError(t, err)
	require.ErrorIs(t, there.DownloadShared(t.Context(), depot.Ref{ID: "pcl", Sum: r.Sum}, runtimePrefix+hash), depot.ErrCorrupt)
	pinned, err := filepath.Glob(filepath.Join(there.Machines.Dir(), "runtimes/*"))
	require.NoError(t, err)
	assert.Len(t, pinned, 1)
	assert.False(t, there.HasShared(runtimePrefix+".."))
}
