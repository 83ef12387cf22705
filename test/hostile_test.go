package test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testnet"
	"github.com/amberbox/amberbox/internal/wire"
)

// Each guest is root, and leaves its mischief going. The server must stay small,
// serve a neighbour, and delete the guest.
func TestMisbehavingGuest(t *testing.T) {
	t.Parallel()
	n := newInternet(t)
	if n.Program != testbed.Binary() { // The race detector multiplies memory.
		n.Stop()
		n.Program = testbed.Binary()
		require.NoError(t, n.Start())
	}
	must(n.LoadImage(t.Context(), "busybox", bytes.NewReader(imagetest.DockerArchive(t, busyboxImage(t, v1.Config{Env: []string{"PATH=/bin"}})))))
	neighbour, proc := create(t, n.Client, apiv1.CreateSandbox{}), fmt.Sprint("/proc/", n.PID())
	for _, c := range []struct {
		name, image string
		misbehave   func(*testing.T, box)
	}{
		{"kills the agent", "", killAgent},
		{"freezes the agent", "", n.freezeAgent},
		{"floods the agent", "", floodAgent},
		{"has the agent lie", "", falsifyAgent},
		{"plants symlinks", "busybox", plantSymlinks},
		{"builds deep and wide trees", "", buildTrees},
		{"prints without end", "", n.printWithoutEnd},
		{"sends headers without end", "", sendHeaders},
		{"opens sockets without end", "", n.openSockets},
	} {
		t.Run(c.name, func(t *testing.T) {
			req := underPolicy(&apiv1.NetworkPolicy{Type: apiv1.DenyAll})
			req.Image, req.Defaults = c.image, &apiv1.Defaults{User: "0", Cwd: "/"}
			b := create(t, n.Client, req)
			putText(t, proc+"/clear_refs", "5") // which resets the peak
			before := statusMiB(t, n.PID(), "VmHWM")
			c.misbehave(t, b)
			box{neighbour.Sandbox, t, n.Client}.sh("echo served >note")
			require.Less(t, statusMiB(t, n.PID(), "VmHWM")-before, 64)
			must(b.api.DeleteSandbox(t.Context(), b.ID))
			eventually(t, "it is deleted", func() bool { return b.get().Status == apiv1.Gone })
		})
	}
	requireNoLeaks(t, n.Server)
}

// python runs a program, and leaves a child that holds all that it opened, and calls linger.
func (b box) python(program string) {
	b.t.Helper()
	b.sh("python3 - <<'END'\nimport os, signal\nlinger = signal.pause\n" + program + "\nif os.fork() == 0:\n    linger()\nEND")
}

// agentMemory starts a program that changes the agent's memory.
const agentMemory = `
memory = open("/proc/1/mem", "r+b", 0)
def mappings(mode):
    for line in open("/proc/1/maps").readlines():
        if line.split()[1] == mode and line.rstrip().endswith("guest"):
            start, end = (int(n, 16) for n in line.split()[0].split("-"))
            yield start, end - start
`

func killAgent(t *testing.T, b box) {
	b.sh("echo kept >/note")
	// The call may be cut at any point.
	_, _ = b.api.Exec(t.Context(), b.ID, apiv1.Exec{Argv: []string{"python3", "-c", "import os" + agentMemory + `
for start, size in mappings("r-xp"):
    os.pwrite(memory.fileno(), b"\xff" * size, start)`}})
	eventually(t, "its death is recorded", func() bool { return b.get().Status == apiv1.Suspended })
	require.Equal(t, "kept\n", b.sh("cat /note"))
}

func (n internet) freezeAgent(t *testing.T, b box) {
	go b.api.Exec(t.Context(), b.ID, apiv1.Exec{ //nolint:errcheck // No reply comes.
		Argv: []string{"python3", "-c", `import ctypes, os, signal
for thread in os.listdir("/proc/1/task"):
    ctypes.CDLL(None).ptrace(16, int(thread), 0, 0) # PTRACE_ATTACH
open("/frozen", "w").close()
signal.pause()`},
	})
	eventually(t, "it is frozen", func() bool { return len(must(filepath.Glob(n.DataDir+"/machines/*/root/frozen"))) > 0 })
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, refusalOf(b.api.Exec(ctx, b.ID, apiv1.Exec{Command: "true"})), context.DeadlineExceeded)
	b.usage()
	must(b.api.DeleteSnapshot(t.Context(), b.snapshot(apiv1.KindFilesystem).ID))
}

func floodAgent(_ *testing.T, b box) {
	b.python(fmt.Sprintf(`import random, socket
random.seed(1)
held = [socket.create_connection((%q, %d)) for _ in range(%d)]
for s in held[::2]:
    s.sendall(random.choice([b"", b"\1\xff\xff\xff", b"\3\0\xff\xff"]) + random.randbytes(2000))`, wire.GuestAddr, wire.Port, scaled(1000)))
	b.sh("true")
}

// hostFolder returns a folder on the host with one file, and a check that both are as they were.
func hostFolder(t *testing.T) (dir string, requireUntouched func()) {
	dir = t.TempDir()
	content := strings.Repeat(hostSecret, 1<<16)
	putText(t, dir+"/file", content)
	return dir, func() {
		t.Helper()
		require.Equal(t, []string{dir + "/file"}, must(filepath.Glob(dir+"/*")))
		require.True(t, content == string(must(os.ReadFile(dir+"/file"))))
	}
}

const hostSecret = "only on the host"

func falsifyAgent(t *testing.T, b box) {
	dir, requireUntouched := hostFolder(t)
	b.sh(fmt.Sprintf("mkdir -p %s; ln -s %[1]s /link", dir))
	replace := func(old, with string) error {
		return refusalOf(b.api.Exec(t.Context(), b.ID, apiv1.Exec{Argv: []string{"python3", "-c", "import os" + agentMemory + fmt.Sprintf(`for start, size in mappings("r--p"):
    os.pwrite(memory.fileno(), os.pread(memory.fileno(), size, start).replace(b%q, b%q), start)`, old, with)}}))
	}
	require.NoError(t, replace("/.amberbox-stage-", "/link/more-stage-"))
	_, err := b.api.UploadTar(t.Context(), b.ID, "/tree", bytes.NewReader(manyFiles(t, "top", 100)))
	requireRefusal(t, err, http.StatusConflict, apiv1.ErrConflict)
	requireUntouched()

	err = replace("completed", "\xffgarbage\x00")
	require.Contains(t, requireRefusal(t, err, http.StatusBadGateway, apiv1.ErrRuntime), "invalid reply")
}

func plantSymlinks(t *testing.T, b box) {
	ctx := t.Context()
	dir, requireUntouched := hostFolder(t)
	climb := strings.Repeat("../", 20) + dir
	// The sandbox has a file of the same path and size, so the host is asked to read it.
	b.sh(fmt.Sprintf(`b=/bin/busybox; $b mkdir -p %s /tree /up; $b head -c 1048576 /dev/zero >%[1]s/file
		$b ln -s %[1]s /tree/absolute; $b ln -s %s /tree/relative; $b ln -s %[1]s/file /tree/file; $b ln -s loop /tree/loop`, dir, climb))
	requireOwn := func(body io.ReadCloser, err error) {
		t.Helper()
		require.NoError(t, err)
		defer body.Close()
		require.False(t, bytes.Contains(must(io.ReadAll(body)), []byte(hostSecret)))
	}
	requireOwn(b.api.DownloadTar(ctx, b.ID, "/tree"))
	for _, link := range []string{"/tree/absolute", "/tree/relative"} {
		requireOwn(b.api.Download(ctx, b.ID, link+"/file"))
		requireOwn(b.api.DownloadTar(ctx, b.ID, link))
		require.NoError(t, b.api.WriteFile(ctx, b.ID, link+"/file", make([]byte, 1<<20)))
		must(b.api.UploadTar(ctx, b.ID, link, bytes.NewReader(manyFiles(t, "top", 100))))
	}

	// The draft of an upload becomes a symlink before the host opens it.
	r, rest := io.Pipe()
	var upload errgroup.Group
	upload.Go(func() error { return refusalOf(b.api.Upload(ctx, b.ID, "/up/file", r, 0)) })
	must(rest.Write(make([]byte, 64<<10)))
	b.awaitShell("test -f /up/.amberbox-*")
	b.sh("/bin/busybox ln -sf " + dir + "/file /up/.amberbox-*")
	must(rest.Write(make([]byte, 1<<20)))
	require.NoError(t, rest.Close())
	require.NoError(t, upload.Wait())
	requireUntouched()

	changes := changeLines(t, b.api.DiffSandbox(ctx, b.ID, ""))
	require.Contains(t, changes, "added /tree/absolute")
	require.NotRegexp(t, `/tree/\w+/`, changes)
	snapshot := b.snapshot(apiv1.KindFilesystem)
	_, plain := opened(t, exported(t, b.api, snapshot.ID))
	require.False(t, bytes.Contains(plain, []byte(hostSecret)))
	must(b.api.DeleteSnapshot(ctx, snapshot.ID))
}

func buildTrees(t *testing.T, b box) {
	ctx, width := t.Context(), scaled(scaled(50_000))
	b.python(fmt.Sprintf(`os.mkdir("/wide")
for i in range(%d):
    os.symlink("/", f"/wide/{i:0200}")
for _ in range(%d):
    os.mkdir("deepening")
    os.chdir("deepening")`, width, scaled(2500)))
	require.Equal(t, width, len(must(b.api.ReadDir(ctx, b.ID, "/wide", true))))
	_, err := b.api.ReadDir(ctx, b.ID, "/deepening", true)
	require.Contains(t, requireRefusal(t, err, http.StatusBadRequest, apiv1.ErrInvalidRequest), "256 deep")
	body, err := b.api.DownloadTar(ctx, b.ID, "/deepening")
	if err == nil { // The refusal came too late for a status.
		defer body.Close()
		_, err = io.Copy(io.Discard, body)
	}
	require.Error(t, err)

	changes := changeLines(t, b.api.DiffSandbox(ctx, b.ID, ""))
	require.Contains(t, changes, "skipped "+strings.Repeat("/deepening", 385))
	require.Greater(t, len(changes), width)
	snapshot := b.snapshot(apiv1.KindFilesystem)
	requireRefusal(t, refusalOf(b.api.ExportSnapshot(ctx, snapshot.ID)), http.StatusRequestEntityTooLarge, apiv1.ErrTooLarge)
	must(b.api.DeleteSnapshot(ctx, snapshot.ID))
}

func (n internet) printWithoutEnd(t *testing.T, b box) {
	logged := func() (total int64) {
		for _, file := range append(must(filepath.Glob(n.DataDir+"/machines/*/*")), n.LogFile) {
			if info, err := os.Lstat(file); err == nil && info.Mode().IsRegular() {
				total += info.Size()
			}
		}
		return total
	}
	before, flood := logged(), fmt.Sprint("dd if=/dev/zero bs=1M count=", scaled(1000))
	unread, stalled := io.Pipe()
	t.Cleanup(func() { unread.Close() })
	must(b.api.Start(t.Context(), b.ID, apiv1.Exec{Command: "yes"}, client.Streams{Stdout: stalled}))
	e := b.exec(apiv1.Exec{Command: flood + "; " + flood + " >/proc/1/fd/1; " + flood + " >/proc/1/fd/2"})
	require.True(t, e.Truncated)
	require.Less(t, logged()-before, int64(1<<20))
	require.Less(t, b.usage().MemoryBytes, int64(128<<20))
}

func sendHeaders(t *testing.T, b box) {
	b.python(`import socket
listener = socket.create_server(("127.0.0.1", 8000))
def linger():
    while True:
        with listener.accept()[0] as s:
            size = int(s.recv(9999).split()[1][1:])
            start, end = b"HTTP/1.1 204 No Content\r\nA: ", b"\r\n\r\n"
            s.sendall(start + b"x" * (size - len(start + end)) + end)`)
	address := b.expose(8000)
	require.Equal(t, http.StatusNoContent, visit(t, fmt.Sprint(address, "/", 64<<10)).status)
	require.Equal(t, http.StatusBadGateway, visit(t, fmt.Sprint(address, "/", 64<<10+1)).status)
}

func (n internet) openSockets(t *testing.T, b box) {
	h, err := n.world.Host("echo.test", nil)
	require.NoError(t, err)
	b.setPolicy(&apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: []apiv1.Rule{{CIDR: h.Addr.String(), Ports: []int{testnet.EchoPort}}}})
	descriptors := func() int { return len(must(os.ReadDir(fmt.Sprint("/proc/", n.PID(), "/fd")))) }
	before := descriptors()
	b.python(fmt.Sprintf(`import contextlib, resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (9999, 9999))
with socket.socket(type=socket.SOCK_DGRAM) as s:
    for i in range(1001):
        s.sendto(b"\0\0\1\0\0\1" + bytes(6) + b"\4%%04d\4test\0\0\1\0\1" %% i, (%q, 53))
        s.recv(512)
held = []
for i in range(%d):
    with contextlib.suppress(OSError):
        held.append(socket.create_connection((%q, %d)))
        held[-1].send(b"x")`, wire.GatewayAddr, scaled(3000), h.Addr, testnet.EchoPort))
	eventually(t, "the gate is full", func() bool { return h.Contacts() >= 512 })
	require.Less(t, descriptors()-before, 512*6+100)
	denied := must(client.Collect(b.api.Events(t.Context(), b.ID, apiv1.EventFilter{Type: apiv1.EventEgressDenied})))
	require.Equal(t, 1000, len(denied))
}
