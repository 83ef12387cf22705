package test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/server"
	"github.com/amberbox/amberbox/internal/store"
)

func tinyBox(t *testing.T) box {
	t.Helper()
	return create(t, shared(t).Client, apiv1.CreateSandbox{Size: "tiny"})
}

// bystander starts a small process, and returns a check that it still lives.
func (b box) bystander() (requireAlive func()) {
	pid := b.sh("sleep 1000 >/dev/null 2>&1 & echo $!")
	return func() {
		b.t.Helper()
		b.sh("kill -0 " + pid)
		require.EqualValues(b.t, 1, b.get().BootCount)
	}
}

func (b box) memoryKills() []apiv1.Event {
	return must(client.Collect(b.api.Events(b.t.Context(), b.ID, apiv1.EventFilter{Type: apiv1.EventOutOfMemory})))
}

func (b box) usage() *apiv1.Metrics { return must(b.api.Metrics(b.t.Context(), b.ID)) }

// hog returns a command that takes that many MiB, not all at once, and keeps them.
func hog(mib int) string {
	return fmt.Sprintf(`perl -e 'for (1..%d) { push @held, "x" x 2**20; select undef, undef, undef, 0.002 } sleep 50'`, mib)
}

func TestMachineKeepsNoPowerOverTheHost(t *testing.T) {
	t.Parallel()
	const onFiles, chroot, ptrace = 0x1f, 1 << 18, 1 << 19
	s, b := shared(t), newBox(t)
	db := openRecords(t, s)
	defer db.Close()
	machine := must(store.Sandboxes.Get(db, b.ID)).Machine
	checked := 0
	for _, p := range machineProcesses(t, s)[machine] {
		name, _ := p.CmdLine()
		if len(name) == 0 || name[0] != "runsc-sandbox" && name[0] != "runsc-gofer" {
			continue
		}
		checked++
		for _, thread := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.PID))) {
			sets := regexp.MustCompile(`(?m)^Cap\w+:\t(\w+)$`).FindAllStringSubmatch(string(must(os.ReadFile(thread))), -1)
			require.Len(t, sets, 5)
			for _, set := range sets {
				require.Zero(t, must(strconv.ParseUint(set[1], 16, 64))&^(onFiles|chroot|ptrace), "%s has %s", name[0], set[0])
			}
		}
	}
	require.Equal(t, 2, checked)
}

func TestCPUCap(t *testing.T) {
	b := tinyBox(t)
	before := b.usage()
	b.sh("for i in 1 2 3 4; do timeout 1.5 sh -c 'while :; do :; done' & done; wait")
	after := b.usage()
	// A busy host can only lower the share.
	require.Greater(t, after.CPUSeconds, before.CPUSeconds)
	require.Less(t, after.CPUSeconds-before.CPUSeconds, after.At.Sub(before.At).Seconds()+0.3)
}

func TestMemoryCap(t *testing.T) {
	requireHogKilled := func(t *testing.T, b box) {
		t.Helper()
		requireAlive := b.bystander()
		require.Equal(t, new(137), b.exec(apiv1.Exec{Command: hog(600)}).ExitCode)
		eventually(t, "the kill is reported", func() bool { return len(b.memoryKills()) > 0 })
		requireAlive()
		require.Len(t, b.memoryKills(), 1)
		require.Contains(t, b.memoryKills()[0].Message, "perl")
	}
	t.Run("one process", func(t *testing.T) {
		b := tinyBox(t)
		require.Equal(t, "262144\n", b.sh("awk '/MemTotal/ {print $2}' /proc/meminfo"))
		requireHogKilled(t, b)
	})
	t.Run("beside a full /dev/shm", func(t *testing.T) {
		b := tinyBox(t)
		require.Contains(t, b.exec(apiv1.Exec{Command: "head -c 200M /dev/zero >/dev/shm/full"}).Stderr, "No space left")
		requireHogKilled(t, b)
	})
	t.Run("with a warm page cache", func(t *testing.T) {
		b := tinyBox(t)
		// Reading a file's holes fills the host's cache, and takes no disk.
		b.sh("truncate -s 900M holes && cat holes >/dev/null")
		require.Empty(t, b.memoryKills(), "cached files are not memory in use")
		requireHogKilled(t, b)
	})
	t.Run("many small processes", func(t *testing.T) {
		b := tinyBox(t)
		requireAlive := b.bystander()
		b.sh("for i in $(seq 36); do " + hog(14) + " & done >/dev/null 2>&1")
		eventually(t, "enough are killed", func() bool { return len(b.memoryKills()) > 8 && b.usage().MemoryBytes <= 256<<20 })
		requireAlive()
		b.sh("pgrep perl")
	})

	// System V segments belong to no process, so no kill frees them.
	orphanMemory := func(mib int) string {
		return fmt.Sprintf(`perl -e 'for (1..%d) { shmwrite(shmget(0, 2**22, 0600), "x" x 2**22, 0, 2**22) or die $! } sleep 50'`, mib/4)
	}
	t.Run("that no process holds", func(t *testing.T) {
		b := tinyBox(t)
		b.sh("for i in $(seq 12); do sleep 1000 & done >/dev/null 2>&1")
		require.Equal(t, new(137), b.exec(apiv1.Exec{Command: orphanMemory(600)}).ExitCode)
		require.Greater(t, b.usage().MemoryBytes, int64(256<<20))
		eventually(t, "the killing stops", func() bool { // although the reading keeps the alarm ringing
			return *b.exec(apiv1.Exec{Command: "truncate -s 900M holes && cat holes >/dev/null"}).ExitCode == 0
		})
		require.Greater(t, must(strconv.Atoi(strings.TrimSpace(b.sh("pgrep -c sleep")))), 6)
	})
	t.Run("when the host gets there first", func(t *testing.T) {
		t.Parallel()
		s := newLightServer(t)
		require.NoError(t, s.Start())
		b := create(t, s.Client, apiv1.CreateSandbox{Size: "tiny"})
		b.sh("echo kept >/note; head -c 100m /dev/zero >/dev/shm/held")
		// The host's limit comes down to meet the sandbox, with nothing to spare for a warning.
		limits := must(filepath.Glob(filepath.Join("/sys/fs/cgroup/memory", cgroupOf(s), "mch_*/memory.limit_in_bytes")))
		for _, file := range append(limits, must(filepath.Glob(filepath.Join("/sys/fs/cgroup", cgroupOf(s), "mch_*/memory.max")))...) {
			putText(t, file, strconv.Itoa(200<<20))
		}
		require.Equal(t, apiv1.ExecLost, b.exec(apiv1.Exec{Command: "head -c 200m /dev/zero | tail -n 1"}).Status)
		eventually(t, "its death is recorded", func() bool { return b.get().Status == apiv1.Suspended })
		require.Equal(t, new("its processes were lost because it ran out of memory; its files are kept"), b.get().StatusReason)
		require.Equal(t, "kept\n", b.sh("cat /note"))
	})
}

func TestProcessCap(t *testing.T) {
	b, neighbour := tinyBox(t), tinyBox(t)
	require.Equal(t, "63", b.sh(`exec perl -e 'while ($n < 500 and defined($pid = fork)) { $pid or sleep 50, exit; $n++; push @all, $pid } print $n; kill 9, @all; 1 while wait > 0'`))

	requireAlive := b.bystander()
	bomb := b.exec(apiv1.Exec{Command: `exec perl -e 'fork while time - $^T < 30'`, Background: true})
	eventually(t, "the sandbox is out of processes", func() bool {
		_, err := b.api.Exec(t.Context(), b.ID, apiv1.Exec{Argv: []string{"true"}})
		return err != nil && strings.Contains(err.Error(), "process")
	})
	neighbour.sh("true")
	require.NoError(t, b.api.Signal(t.Context(), b.ID, bomb.ID, "KILL"))
	eventually(t, "the bomb is gone", func() bool {
		e, err := b.api.Exec(t.Context(), b.ID, apiv1.Exec{Argv: []string{"pgrep", "perl"}})
		return err == nil && e.Stdout == ""
	})
	requireAlive()
}

func TestEveryWritableMountHasALimit(t *testing.T) {
	b := tinyBox(t)
	writable := b.sh(`sudo sh -c 'cut -d" " -f2 /proc/mounts | while read dir; do (echo >$dir/probe) 2>/dev/null && echo $dir; done; true'`)
	require.Equal(t, "/\n/dev/shm\n", writable)
	for _, dir := range []string{"/tmp", "/var/tmp", "/run", "/dev/shm"} {
		e := b.exec(apiv1.Exec{Command: fmt.Sprintf("head -c 200M /dev/zero >%s/fill; rm %[1]s/fill", dir), User: "root"})
		require.Regexp(t, "quota exceeded|No space left", e.Stderr, dir)
	}
}

// fillDisk writes until not even an empty file fits.
const fillDisk = `cat /dev/zero >big; i=0; while [ $i -lt 20000 ] && true >small$i; do i=$((i+1)); done; [ $i -lt 20000 ]`

func TestFullSandbox(t *testing.T) {
	b, neighbour, ctx := tinyBox(t), tinyBox(t), t.Context()
	requireAlive := b.bystander()
	b.sh("echo kept >note; " + fillDisk)
	require.InDelta(t, 64<<20, b.usage().DiskBytes, 4<<20)
	requireRefusal(t, b.api.WriteFile(ctx, b.ID, "more", make([]byte, 8<<20)), http.StatusInsufficientStorage, apiv1.ErrDiskFull)
	neighbour.sh("head -c 32M /dev/zero >fits && sync")

	must(b.api.Suspend(ctx, b.ID))
	require.Equal(t, "kept\n", string(must(b.api.ReadFile(ctx, b.ID, "note"))))
	requireAlive()
	snapshot := b.snapshot(apiv1.KindFilesystem)
	restored := b.restore(snapshot, apiv1.Overrides{})
	restored.sh("head -c 32M /dev/zero >fits")
	must(b.api.DeleteSandbox(ctx, restored.ID)) // what it shares counts against its source
	must(b.api.DeleteSnapshot(ctx, snapshot.ID))

	b.sh("i=0; while [ $i -lt 20000 ] && true >more$i; do i=$((i+1)); done")
	require.NoError(t, b.api.Remove(ctx, b.ID, "/usr/share/common-licenses", true), "files of the image")
	b.sh("[ ! -e /usr/share/common-licenses ] && rm big")
	eventually(t, "there is room again", func() bool { return *b.exec(apiv1.Exec{Command: "head -c 32M /dev/zero >fits"}).ExitCode == 0 })
}

// crampedNode is short of memory for as long as it has freed no machine.
type crampedNode struct {
	control.Node
	short atomic.Bool
}

func (n *crampedNode) Shortage() node.Shortage { return node.Shortage{Memory: n.short.Load()} }

func (n *crampedNode) Persist(h node.Holdings) (int64, error) {
	n.short.Store(false)
	return n.Node.Persist(h)
}

func TestHostShortOfMemory(t *testing.T) {
	t.Parallel()
	s := newLightServer(t)
	clock, cramped := clockwork.NewFakeClock(), &crampedNode{}
	startInProcess(t, s, server.Options{Clock: clock, WrapNode: func(n control.Node) control.Node { cramped.Node = n; return cramped }})
	c := newCustomer(t, s, "")
	used, idle := create(t, c.Client, apiv1.CreateSandbox{}), create(t, c.Client, apiv1.CreateSandbox{})
	requireAlive := idle.bystander()
	clock.Advance(time.Second)
	used.sh("true")
	clock.Advance(time.Minute)

	cramped.short.Store(true)
	create(t, c.Client, apiv1.CreateSandbox{})
	eventually(t, "the longest idle makes way", func() bool { return idle.get().Status == apiv1.Suspended })
	require.Equal(t, new("the host was short of memory"), idle.get().StatusReason)
	require.Equal(t, apiv1.Running, used.get().Status)
	requireAlive()
}

func TestHostStaysShortOfMemory(t *testing.T) {
	t.Parallel()
	s, ctx := newLightServer(t), t.Context()
	require.NoError(t, s.Start())
	c := newCustomer(t, s, "")
	used, idle := create(t, c.Client, apiv1.CreateSandbox{}), create(t, c.Client, apiv1.CreateSandbox{})
	s.Stop()
	s.Flags = append(s.Flags, "--min-free-memory", "1PiB")
	require.NoError(t, s.Start())
	busy := must(c.Start(ctx, used.ID, apiv1.Exec{Command: "cat", OpenStdin: true}, client.Streams{}))
	go func() { _, _ = busy.Wait() }()
	eventually(t, "the idle are suspended", func() bool { return idle.get().Status == apiv1.Suspended })
	requireRefusal(t, refusalOf(c.CreateSandbox(ctx, apiv1.CreateSandbox{})), http.StatusServiceUnavailable, apiv1.ErrNoCapacity)
	requireRefusal(t, refusalOf(c.Resume(ctx, idle.ID)), http.StatusServiceUnavailable, apiv1.ErrNoCapacity)
	require.Equal(t, apiv1.Running, used.get().Status, "a sandbox in use is spared")
}

func TestHostShortOfDisk(t *testing.T) {
	t.Parallel()
	const minFree = 400 << 20
	host := loopMount(t, "1G", "defaults", "mkfs.ext4", "-q", "-m0")
	s, ctx := newLightServer(t, "--min-free-disk", strconv.Itoa(minFree)), t.Context()
	s.DataDir = filepath.Join(host, "data")
	require.NoError(t, s.Start())
	c := newCustomer(t, s, "")
	free := func() int64 { return must(disk.FreeAt(host)) }
	full := func(err error) { t.Helper(); requireRefusal(t, err, http.StatusInsufficientStorage, apiv1.ErrDiskFull) }
	idle, writer := create(t, c.Client, apiv1.CreateSandbox{}), create(t, c.Client, apiv1.CreateSandbox{})
	requireAlive := idle.bystander()
	idle.sh("echo kept >/note")
	must(c.Suspend(ctx, idle.ID))
	atFirst := free()

	writer.sh("head -c 100m /dev/zero >/held")
	held := writer.snapshot(apiv1.KindRuntime)
	require.Contains(t, writer.exec(apiv1.Exec{Command: "for i in 1 2 3; do cat /dev/zero >>/big; sync; sleep 1; done"}).Stderr, "quota exceeded")
	require.InDelta(t, minFree/2, free(), minFree/3, "guests leave the reserve alone")
	full(refusalOf(c.CreateSandbox(ctx, apiv1.CreateSandbox{})))
	full(refusalOf(c.CreateSnapshot(ctx, writer.ID, apiv1.CreateSnapshot{})))
	full(refusalOf(c.LoadImage(ctx, "more", strings.NewReader(""))))
	require.Len(t, must(client.Collect(c.Snapshots(ctx, apiv1.SnapshotFilter{}))), 1)
	require.Equal(t, "kept\n", idle.sh("cat /note"), "a resume needs no room")
	requireAlive()

	writer.sh("rm /big && sync")
	eventually(t, "a deleted file's space is back", func() bool { return free() > atFirst-200<<20 })
	must(c.DeleteSandbox(ctx, writer.ID))
	must(c.DeleteSnapshot(ctx, held.ID))
	eventually(t, "all the space is back", func() bool { return free() > atFirst-50<<20 })
	create(t, c.Client, apiv1.CreateSandbox{}).sh("head -c 20m /dev/zero >/fits && sync")

	// An image that does not fit is stopped at the reserve, whatever it compresses to.
	s.Stop()
	s.Flags = append(s.Flags, "--min-free-disk", strconv.FormatInt(free()-30<<20, 10))
	require.NoError(t, s.Start())
	large := imagetest.DockerArchive(t, busyboxImage(t, v1.Config{}, imagetest.File("large", strings.Repeat("x", 200<<20))))
	full(refusalOf(c.LoadImage(ctx, "large", bytes.NewReader(large))))
}
