package test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/md5"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

// fileJSON makes a call of the files route with the given query.
func (b box) fileJSON(method, query string, in any) (file apiv1.File, err error) {
	err = b.api.Do(b.t.Context(), method, "/v1/sandboxes/"+b.ID+"/files?"+query, in, &file)
	return file, err
}

// residentMiB returns the anonymous memory of a process.
func residentMiB(t testing.TB, pid int) int { return statusMiB(t, pid, "RssAnon") }

func statusMiB(t testing.TB, pid int, field string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(t, err)
	return kib >> 10
}

func TestFilesOfAnySizeRoundTrip(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	before := residentMiB(t, shared(t).PID())
	for _, size := range []int64{0, 20_000, 64 << 20, int64(scaled(1 << 30))} {
		sent, received := md5.New(), md5.New()
		file, err := b.api.Upload(ctx, b.ID, "blob", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent), 0)
		require.NoError(t, err)
		require.Equal(t, size, file.SizeBytes)
		body, err := b.api.Download(ctx, b.ID, "blob")
		require.NoError(t, err)
		_, err = io.Copy(received, body)
		require.NoError(t, errors.Join(err, body.Close()))
		require.Equal(t, sent.Sum(nil), received.Sum(nil))
	}
	require.Less(t, residentMiB(t, shared(t).PID())-before, 256, "the server's memory does not follow the file's size")
	_, err := b.fileJSON(http.MethodGet, "path=blob", nil)
	require.Contains(t, requireRefusal(t, err, http.StatusRequestEntityTooLarge, apiv1.ErrTooLarge), apiv1.MediaRaw)
}

func TestLargeFilesAgreeWithTheGuest(t *testing.T) {
	t.Parallel()
	b, ctx := create(t, shared(t).Client, apiv1.CreateSandbox{Size: "tiny"}), t.Context()
	sum := func(content []byte) string { return fmt.Sprintf("%x  -\n", md5.Sum(content)) }
	requireSame := func(path string) {
		t.Helper()
		content, err := b.api.ReadFile(ctx, b.ID, path)
		require.NoError(t, err)
		require.Equal(t, b.sh("md5sum <"+path), sum(content), path)
	}
	b.sh("mkdir real; ln -s real link; ln -s /dev/shm memory")
	noise := must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 3<<20)))
	for path, size := range map[string]int{"link/below": 256<<10 - 1, "link/at": 256 << 10, "link/above": 256<<10 + 1, "large": 3 << 20, "memory/large": 3 << 20} {
		require.NoError(t, b.api.WriteFile(ctx, b.ID, path, noise[:size]))
		require.Equal(t, sum(noise[:size]), b.sh("md5sum <"+path), path)
		requireSame(path)
	}
	requireSame("/usr/bin/bash")

	b.exec(apiv1.Exec{Background: true, Argv: []string{"python3", "-c", `import mmap, signal
f = open("large", "r+b"); mapped = mmap.mmap(f.fileno(), 0); mapped[2_000_000:2_000_005] = b"dirty"; open("mapped", "w"); signal.pause()`}})
	b.awaitShell("test -e mapped")
	requireSame("large")

	_, err := b.api.Upload(ctx, b.ID, "large", io.LimitReader(rand.NewChaCha8([32]byte{}), 256<<20), 0)
	requireRefusal(t, err, http.StatusInsufficientStorage, apiv1.ErrDiskFull)
	b.awaitShell(`test "$(stat -c %s large) $(ls -A | grep -c amberbox)" = "3145728 0"`)

	b.sh("truncate -s 1G stalled")
	stalled, err := b.api.Download(ctx, b.ID, "stalled")
	require.NoError(t, err)
	defer stalled.Close()
	b.remove()
	require.Equal(t, apiv1.Gone, b.get().Status, "a download does not hold its sandbox's disk")
	_, err = io.Copy(io.Discard, stalled)
	require.Error(t, err)
}

func TestFiles(t *testing.T) {
	b := newBox(t)
	inSandbox(b, "as JSON", func(t *testing.T, b box) {
		for _, sent := range []apiv1.WriteFile{
			{Path: "a/b/é ü.txt", Content: "héllo\r\n", Encoding: apiv1.EncodingUTF8},
			{Path: "a/empty", Encoding: apiv1.EncodingUTF8},
			{Path: "a/binary", Content: "/wA=", Encoding: apiv1.EncodingBase64, Mode: "0750"},
		} {
			written, err := b.fileJSON(http.MethodPut, "", sent)
			require.NoError(t, err)
			require.Equal(t, "/home/user/"+sent.Path, written.Path)
			read, err := b.fileJSON(http.MethodGet, "path="+url.QueryEscape(sent.Path), nil)
			require.NoError(t, err)
			written.Content, written.Encoding = &sent.Content, sent.Encoding
			require.Equal(t, written, read)
		}
		require.Equal(t, "user:user 755\nuser:user 755\nuser:user 644\nuser:user 750\n", b.sh("stat -c '%U:%G %a' a a/b a/empty a/binary"))
		proc, err := b.fileJSON(http.MethodGet, "path=/proc/sys/kernel/ostype&encoding=base64", nil)
		require.NoError(t, err)
		require.Equal(t, b.sh("base64 /proc/sys/kernel/ostype"), *proc.Content+"\n")
	})
	inSandbox(b, "a replaced file keeps its owner, mode and symlinks", func(t *testing.T, b box) {
		b.sh("sudo install -o 7 -g 8 -m 4711 /dev/null kept; ln -s kept link; ln -s a/later dangling; exec 3<>open; echo old >&3; ln open other")
		for _, path := range []string{"link", "dangling", "open"} {
			require.NoError(t, b.api.WriteFile(t.Context(), b.ID, path, []byte("new")))
		}
		require.Equal(t, "7:8 4711 3\nkept\nnewnewold\n", b.sh("stat -c '%u:%g %a %s' kept; readlink link; cat a/later open other"))
	})
	inSandbox(b, "an aborted upload changes nothing", func(t *testing.T, b box) {
		b.sh("mkdir abort; echo old >abort/old")
		for _, path := range []string{"abort/old", "abort/new"} {
			r, w := io.Pipe()
			var upload errgroup.Group
			upload.Go(func() error {
				_, err := b.api.Upload(t.Context(), b.ID, path, r, 0)
				return err
			})
			_, err := w.Write(make([]byte, 1<<20))
			require.NoError(t, err)
			b.awaitShell("test $(ls -A abort | wc -l) = 2")
			w.CloseWithError(errors.New("unplugged"))
			require.Error(t, upload.Wait())
			b.awaitShell(`test "$(ls -A abort) $(cat abort/old)" = "old old"`)
		}
	})
	inSandbox(b, "a broken download does not look whole", func(t *testing.T, b box) {
		for _, download := range []func(context.Context, string, string) (io.ReadCloser, error){b.api.Download, b.api.DownloadTar} {
			b.sh("truncate -s 1G shrinking")
			body, err := download(t.Context(), b.ID, "shrinking")
			require.NoError(t, err)
			b.sh(": >shrinking")
			_, err = io.Copy(io.Discard, body)
			require.Error(t, err)
			require.NoError(t, body.Close())
		}
	})
	inSandbox(b, "stat, list and remove", func(t *testing.T, b box) {
		ctx := t.Context()
		b.sh(`mkdir -p l/d/e; printf 12345 >l/d/f; ln -s d l/s; mkfifo l/p; touch l/$'\xff'`)
		names := func(recursive bool) (names []string) {
			entries, err := b.api.ReadDir(ctx, b.ID, "l", recursive)
			require.NoError(t, err)
			for _, e := range entries {
				names = append(names, e.Name+":"+e.Type+e.Target)
			}
			return names
		}
		require.Equal(t, []string{"d:directory", "p:other", "s:symlinkd", "\uFFFD:file"}, names(false))
		require.Equal(t, []string{"d:directory", "d/e:directory", "d/f:file", "p:other", "s:symlinkd", "\uFFFD:file"}, names(true))
		empty, err := b.api.ReadDir(ctx, b.ID, "l/s/e", false)
		require.NoError(t, err)
		require.Equal(t, []apiv1.Entry{}, empty)
		file, err := b.api.Stat(ctx, b.ID, "~/l/s/f")
		require.NoError(t, err)
		require.True(t, file.SizeBytes == 5 && file.Content == nil, file)

		require.NoError(t, b.api.Remove(ctx, b.ID, "l/s", true))
		require.Contains(t, requireRefusal(t, b.api.Remove(ctx, b.ID, "l/d", false), http.StatusConflict, apiv1.ErrConflict), "recursive")
		require.NoError(t, b.api.Remove(ctx, b.ID, "l", true))
		requireRefusal(t, b.api.Remove(ctx, b.ID, "l", true), http.StatusNotFound, apiv1.ErrNotFound)
	})
	inSandbox(b, "bad input", func(t *testing.T, b box) {
		b.sh("mkfifo fifo; ln -s loop loop")
		for _, c := range []struct{ request, body, want string }{
			{"GET path=missing", "", "404 /home/user/missing: no such file"},
			{"GET ", "", "400 path"},
			{"GET path=a%00b", "", "400 NUL"},
			{"GET path=/tmp", "", "400 is a folder"},
			{"GET path=fifo", "", "400 FIFO"},
			{"GET path=/dev/zero", "", "400 device"},
			{"GET path=fifo&list=true", "", "400 not a folder"},
			{"GET path=loop", "", "400 symbolic links"},
			{"PUT path=loop", "", "400 symbolic links"},
			{"PUT path=/tmp", "", "400 is a folder"},
			{"PUT path=new/", "", "400 names a folder"},
			{"PUT path=fifo", "", "400 FIFO"},
			{"PUT path=fifo/x", "", "400 not a directory"},
			{"PUT path=/etc/passwd/x", "", "400 not a directory"},
			{"PUT path=/run/amberbox/id", "x", "400 read-only"},
			{"PUT path=x&mode=rwx", "", "400 octal"},
			{"PUT path=" + strings.Repeat("x", 300), "", "400 too long"},
			{"PUT ", `{"path":"x"}`, "400 content is required"},
			{"PUT ", `{"content":""}`, "400 path"},
			{"PUT ", `{"path":"x","content":"","owner":"root"}`, "400 unknown field"},
			{"PUT ", `{"path":"x","content":"!","encoding":"base64"}`, "400 base64"},
			{"PUT ", `{"path":"x","content":"","encoding":"hex"}`, "400 encoding"},
			{"DELETE path=/tmp/..&recursive=true", "", "400 root folder"},
		} {
			method, query, _ := strings.Cut(c.request, " ")
			resp := b.send(method, "/files?"+query, strings.NewReader(c.body)) //nolint:bodyclose // send does.
			var refusal apiv1.ErrorBody
			require.NoError(t, json.NewDecoder(resp.Body).Decode(&refusal))
			require.NotNil(t, refusal.Error, c.request)
			require.Equal(t, c.want[:3], strconv.Itoa(resp.StatusCode), "%s: %v", c.request, refusal.Error)
			require.Contains(t, refusal.Error.Message, c.want[4:])
		}
	})
}

func TestFilesAsATree(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	b.sh(`mkdir -p src/{empty,d/e}; cd src; echo hi >d/run; chmod 751 d/run; ln d/run same; ln -s /missing dangling; ln -s d to-d
		touch -d 2001-02-03T04:05:06.789Z d/run d empty .; chmod 500 d/e; chmod 1777 empty`)
	body, err := b.api.DownloadTar(ctx, b.ID, "src")
	require.NoError(t, err)
	local := t.TempDir() + "/copy"
	require.NoError(t, errors.Join(tree.Unpack(body, local, tree.Options{}), body.Close()))
	var packed bytes.Buffer
	require.NoError(t, tree.Pack(&packed, local))
	folder, err := b.api.UploadTar(ctx, b.ID, "/workspace/new/dst", &packed)
	require.NoError(t, err)
	require.Equal(t, apiv1.TypeDirectory, folder.Type)

	const describe = `; find . -type l -printf '%p %u %l\n' -o -type f -printf '%p %u %m %T@ %n %s\n' -o -printf '%p %u %m %T@\n' | sort`
	require.Equal(t, b.sh("cd src"+describe), b.sh("cd /workspace/new/dst"+describe))
	require.Equal(t, "user\n", b.sh("stat -c %U /workspace/new"))

	for _, bad := range [][]byte{[]byte("not a tar"), manyFiles(t, "../outside", 1)} {
		_, err = b.api.UploadTar(ctx, b.ID, "bad", bytes.NewReader(bad))
		requireRefusal(t, err, http.StatusBadRequest, apiv1.ErrInvalidRequest)
	}
	b.sh("test ! -e outside")
}

func TestLargeTreesAgreeWithTheGuest(t *testing.T) {
	t.Parallel()
	b, ctx := create(t, shared(t).Client, apiv1.CreateSandbox{Size: "tiny"}), t.Context()
	const files, count = 300, `find %s/ -type f -user user -size 1024c | wc -l`
	packed := manyFiles(t, "top", files)
	requireWhole := func(dir string) {
		t.Helper()
		require.Equal(t, fmt.Sprintln(files), b.sh(fmt.Sprintf(count, dir)), dir)
		body, err := b.api.DownloadTar(ctx, b.ID, dir)
		require.NoError(t, err)
		local := t.TempDir()
		require.NoError(t, errors.Join(tree.Unpack(body, local, tree.Options{}), body.Close()))
		require.Len(t, must(filepath.Glob(local+"/top/*/*")), files, dir)
	}
	// begin returns once the guest has made a stage, and most of the tar is on its way.
	begin := func(dir string) (rest *io.PipeWriter, upload *errgroup.Group) {
		r, rest := io.Pipe()
		upload = new(errgroup.Group)
		upload.Go(func() error {
			_, err := b.api.UploadTar(ctx, b.ID, dir, r)
			return err
		})
		must(rest.Write(packed[:len(packed)-2000]))
		b.awaitShell("test -d /.amberbox-stage-*")
		return rest, upload
	}
	const noStage = "! test -e /.amberbox-stage-*"

	b.sh("mkdir real; ln -s real link; mkdir -p merged/top/0; sudo install -o daemon /dev/null merged/top/0/0; touch merged/top/kept; sudo mkdir /.amberbox-stage-left")
	events := b.watch("/home/user/real", true)
	for _, dir := range []string{"link", "link", "/dev/shm/tree"} {
		must(b.api.UploadTar(ctx, b.ID, dir, bytes.NewReader(packed)))
		requireWhole(dir)
	}
	assert.Contains(t, events("create /home/user/real/top/1/100"), "create /home/user/real/top")
	must(b.api.UploadTar(ctx, b.ID, "merged", bytes.NewReader(packed)))
	require.Equal(t, "daemon 1024\nuser 0\n", b.sh("stat -c '%U %s' merged/top/0/0 merged/top/kept; "+noStage))

	rest, upload := begin("seen")
	require.Empty(t, b.sh("sudo find /.amberbox-stage-* -mindepth 1"))
	restored := b.restore(b.snapshot(apiv1.KindRuntime), apiv1.Overrides{})
	require.Empty(t, b.sh("sudo find /.amberbox-stage-* -mindepth 1"))
	must(rest.Write(packed[len(packed)-2000:]))
	require.NoError(t, errors.Join(rest.Close(), upload.Wait()))
	requireWhole("seen")
	restored.awaitShell(noStage)

	rest, upload = begin("cut")
	rest.CloseWithError(io.ErrUnexpectedEOF)
	require.Error(t, upload.Wait())
	b.awaitShell(noStage)

	_, err := b.api.UploadTar(ctx, b.ID, "bad", io.MultiReader(bytes.NewReader(packed[:len(packed)-1024]), bytes.NewReader(manyFiles(t, "../outside", 1))))
	require.Contains(t, requireRefusal(t, err, http.StatusBadRequest, apiv1.ErrInvalidRequest), "../outside/0/0")
	requireWhole("bad")

	var header bytes.Buffer
	require.NoError(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 30}))
	_, err = b.api.UploadTar(ctx, b.ID, "full", io.MultiReader(&header, io.LimitReader(rand.NewChaCha8([32]byte{}), 200<<20)))
	requireRefusal(t, err, http.StatusInsufficientStorage, apiv1.ErrDiskFull)
	b.awaitShell(noStage + " && rmdir full && truncate -s 1G real/stalled")

	var stalled io.ReadCloser
	for range 16 {
		stalled = must(b.api.DownloadTar(ctx, b.ID, "real"))
		defer stalled.Close()
	}
	requireWhole("seen") // The host has no turn left, so the guest packs it.
	rest, upload = begin("stalled")
	b.remove()
	require.Equal(t, apiv1.Gone, b.get().Status, "a transfer does not hold its sandbox's disk")
	_, err = io.Copy(io.Discard, stalled)
	require.Error(t, err)
	require.NoError(t, rest.Close())
	require.Error(t, upload.Wait())
}

func TestFilesOnAFullDisk(t *testing.T) {
	b, ctx := create(t, shared(t).Client, apiv1.CreateSandbox{Size: "tiny"}), t.Context()
	require.NoError(t, b.api.WriteFile(ctx, b.ID, "/workspace/file", []byte("old")))
	_, err := b.api.Upload(ctx, b.ID, "/workspace/file", io.LimitReader(rand.NewChaCha8([32]byte{}), 200<<20), 0)
	requireRefusal(t, err, http.StatusInsufficientStorage, apiv1.ErrDiskFull)
	require.Equal(t, "file\nold", b.sh("ls -A /workspace; cat /workspace/file"))
}

// manyFiles returns a tar of count small files below dir, a hundred to a folder.
func manyFiles(t testing.TB, dir string, count int) []byte {
	var packed bytes.Buffer
	w, content := tar.NewWriter(&packed), make([]byte, 1024)
	for i := range count {
		name := fmt.Sprintf("%s/%d/%d", dir, i/100, i)
		require.NoError(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		_, err := w.Write(content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return packed.Bytes()
}

func BenchmarkFiles(b *testing.B) {
	sb, ctx := newBox(b), b.Context()
	large, many := make([]byte, 1<<30), manyFiles(b, ".", 10_000)
	upload := func(_ *apiv1.File, err error) error { return err }
	download := func(body io.ReadCloser, err error) error {
		if err != nil {
			return err
		}
		_, err = wire.Copy(io.Discard, body)
		return errors.Join(err, body.Close())
	}
	trees := 0
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"upload 1 GiB", func() error { return sb.api.WriteFile(ctx, sb.ID, "large", large) }},
		{"download 1 GiB", func() error { return download(sb.api.Download(ctx, sb.ID, "large")) }},
		{"upload 10000 files", func() error {
			trees++
			return upload(sb.api.UploadTar(ctx, sb.ID, fmt.Sprint(trees), bytes.NewReader(many)))
		}},
		{"replace 10000 files", func() error { return upload(sb.api.UploadTar(ctx, sb.ID, "1", bytes.NewReader(many))) }},
		{"download 10000 files", func() error { return download(sb.api.DownloadTar(ctx, sb.ID, "1")) }},
	} {
		b.Run(step.name, func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, step.run())
			}
		})
	}
}
