package test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/testbed"
)

var hostFile, busyboxImage = imagetest.HostFile, imagetest.Busybox

// greeter returns an image whose sandboxes requireGreets knows by the greeting.
func greeter(t *testing.T, greeting string) v1.Image {
	t.Helper()
	return busyboxImage(t, v1.Config{User: "app", WorkingDir: "/srv", Env: []string{"PATH=/bin", "FROM=the image"}},
		imagetest.File("etc/passwd", "app:x:1234:5678::/srv:/bin/sh\n"), imagetest.File("srv/greeting", greeting+"\n"))
}

func requireGreets(t *testing.T, api *client.Client, image, greeting string) box {
	t.Helper()
	b := create(t, api, apiv1.CreateSandbox{Image: image})
	require.Equal(t, greeting+"\n1234:5678 in /srv from the image\n",
		b.sh(`[ ! -e /removed ] && cat greeting && echo "$(id -u):$(id -g) in $PWD from $FROM"`))
	return b
}

func loadImage(t *testing.T, api *client.Client, name string, archive []byte) *apiv1.Image {
	t.Helper()
	img, err := api.LoadImage(t.Context(), name, bytes.NewReader(archive))
	require.NoError(t, err)
	return img
}

func TestImageFromRegistry(t *testing.T) {
	s := shared(t)
	reference := imagetest.Push(t, imagetest.Serve(t, imagetest.Registry())+"/team/app:1", greeter(t, "pulled"))

	_, err := s.PullImage(t.Context(), apiv1.PullImage{Reference: reference, Username: "other", Password: imagetest.Password}, nil)
	require.NotContains(t, requireRefusal(t, err, http.StatusForbidden, apiv1.ErrForbidden), imagetest.Password)

	var last apiv1.Progress
	img, err := s.PullImage(t.Context(), apiv1.PullImage{Reference: reference, Username: imagetest.Username, Password: imagetest.Password},
		func(p apiv1.Progress) { last = p })
	require.NoError(t, err)
	require.Positive(t, last.DoneBytes)
	requireGreets(t, s.Client, reference, "pulled")

	images, err := client.Collect(s.Images(t.Context()))
	require.NoError(t, err)
	require.Contains(t, images, *img)
	require.NotContains(t, s.Log(), imagetest.Password)
}

func TestImageFromArchive(t *testing.T) {
	api := shared(t).Client
	img := loadImage(t, api, "saved", imagetest.DockerArchive(t, greeter(t, "first")))
	requireGreets(t, api, img.ID, "first")

	loadImage(t, api, "saved", imagetest.DockerArchive(t, greeter(t, "second")))
	requireGreets(t, api, "saved", "second")
}

func TestImageFromLayout(t *testing.T) {
	s := shared(t)
	load := exec.CommandContext(t.Context(), testbed.Binary(), "image", "load", "--name", "layout", imagetest.Layout(t, greeter(t, "laid out")))
	load.Env = []string{client.EnvURL + "=" + s.URL(), client.EnvAPIKey + "=" + s.Key, "HOME=" + t.TempDir()}
	output, err := load.CombinedOutput()
	require.NoError(t, err, "%s", output)
	requireGreets(t, s.Client, "layout", "laid out")
}

func TestImageWithMuslAndNoBash(t *testing.T) {
	program := filepath.Join(t.TempDir(), "hello")
	compile := exec.CommandContext(t.Context(), "musl-gcc", "-o", program, "-x", "c", "-")
	compile.Stdin = strings.NewReader("#include <stdio.h>\nint main(void) { return puts(\"hello from musl\") < 0; }\n")
	output, err := compile.CombinedOutput()
	require.NoError(t, err, "install musl-tools: %s", output)
	loaders, err := filepath.Glob("/lib/ld-musl-*.so.1")
	require.NoError(t, err)
	require.NotEmpty(t, loaders, "install musl")

	// It has no PATH, user, /etc or /tmp either.
	api := shared(t).Client
	loadImage(t, api, "musl", imagetest.DockerArchive(t,
		busyboxImage(t, v1.Config{}, hostFile(t, "bin/hello", program), hostFile(t, loaders[0], loaders[0]))))
	b := create(t, api, apiv1.CreateSandbox{Image: "musl"})
	require.Equal(t, "hello from musl\n0\n", b.sh("! command -v bash && hello && id -u"))
	require.NoError(t, api.WriteFile(t.Context(), b.ID, "/notes/a", []byte("kept\n")))

	for _, kind := range []string{apiv1.KindFilesystem, apiv1.KindRuntime} {
		require.Equal(t, "kept\nhello from musl\n", b.restore(b.snapshot(kind), apiv1.Overrides{}).sh("cat /notes/a && hello"), kind)
	}
}

func TestDeletedImageStaysForItsSnapshots(t *testing.T) {
	s := shared(t)
	img := loadImage(t, s.Client, "pinned", imagetest.DockerArchive(t, greeter(t, "pinned")))
	stored := func() bool {
		_, err := os.Stat(filepath.Join(s.DataDir, "images", strings.Replace(img.Digest, ":", "/", 1)))
		return err == nil
	}
	source := requireGreets(t, s.Client, "pinned", "pinned")
	snapshot := source.snapshot(apiv1.KindFilesystem)
	_, err := s.DeleteSandbox(t.Context(), source.ID)
	require.NoError(t, err)
	require.NoError(t, s.DeleteImage(t.Context(), img.ID))
	_, err = s.CreateSandbox(t.Context(), apiv1.CreateSandbox{Image: img.ID})
	requireRefusal(t, err, http.StatusNotFound, apiv1.ErrNotFound)

	restored := source.restore(snapshot, apiv1.Overrides{})
	require.Equal(t, "pinned\n", restored.sh("cat greeting"))
	require.True(t, stored())

	_, err = s.DeleteSnapshot(t.Context(), snapshot.ID)
	require.NoError(t, err)
	_, err = s.DeleteSandbox(t.Context(), restored.ID)
	require.NoError(t, err)
	eventually(t, "the image's files are removed", func() bool { return !stored() })
}

func TestBadImageLeavesNothingBehind(t *testing.T) {
	s := newServer(t, "--pool-size", "0")
	require.NoError(t, s.Start())
	holdings := func() []any {
		sandboxes, err := client.Collect(s.Sandboxes(t.Context(), apiv1.SandboxFilter{}))
		require.NoError(t, err)
		images, err := client.Collect(s.Images(t.Context()))
		require.NoError(t, err)
		files, err := filepath.Glob(filepath.Join(s.DataDir, "*", "*", "*"))
		require.NoError(t, err)
		mounts, err := os.ReadFile(fmt.Sprintf("/proc/%d/mounts", s.PID()))
		require.NoError(t, err)
		return []any{sandboxes, images, files, bytes.Count(mounts, []byte(s.DataDir))}
	}
	before := holdings()

	empty := imagetest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			http.NotFound(w, r)
		}
	}))
	_, err := s.CreateSandbox(t.Context(), apiv1.CreateSandbox{Image: empty + "/missing"})
	require.Contains(t, requireRefusal(t, err, http.StatusNotFound, apiv1.ErrNotFound), "missing")

	whole := imagetest.DockerArchive(t, greeter(t, "cut"))
	escaping := imagetest.DockerArchive(t, busyboxImage(t, v1.Config{}, imagetest.File("../escaped", "")))
	for _, archive := range [][]byte{[]byte("garbage"), whole[:len(whole)/2], escaping} {
		_, err := s.LoadImage(t.Context(), "bad", bytes.NewReader(archive))
		requireRefusal(t, err, http.StatusBadRequest, apiv1.ErrInvalidRequest)
	}
	require.Equal(t, before, holdings())
}

func TestBaseImage(t *testing.T) {
	b := newBox(t)
	// A wheel of its own lets pip install with no network.
	const wheel = `mkdir -p w/x-1.dist-info && cd w && echo 'def main(): print("from pip")' > x.py &&
		printf 'Metadata-Version: 2.1\nName: x\nVersion: 1\n' > x-1.dist-info/METADATA &&
		printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > x-1.dist-info/WHEEL &&
		printf '[console_scripts]\nx = x:main\n' > x-1.dist-info/entry_points.txt && touch x-1.dist-info/RECORD &&
		python -m zipfile -c ../x-1-py3-none-any.whl x.py x-1.dist-info && cd ..`
	for _, promise := range []struct{ script, want string }{
		{`echo $(id -un) $(id -u) $HOME $PWD $LANG ${BASH_VERSION:+bash}`, "user 1000 /home/user /home/user C.UTF-8 bash"},
		{`echo written > /workspace/a && cat /workspace/a`, "written"},
		{`sudo -n id -u 2>&1`, "0"},
		{`python -c 'print(1)' && python3 -c 'print(2)'`, "1\n2"},
		{wheel + ` && pip install -q --no-index x-1-py3-none-any.whl && x`, "from pip"},
		{`python -m venv v && test -x v/bin/pip && echo venv`, "venv"},
		{`node -p 6*7 && npm prefix -g`, "42\n/home/user/.local"},
		{`git init -q r && curl -s file:///workspace/a && ps -o comm= -p $$ >/dev/null`, "written"},
		{`python -c 'import ssl; print(ssl.create_default_context().cert_store_stats()["x509_ca"] > 100)'`, "True"},
		{`sudo apt-get -qq check && dpkg --audit && echo apt`, "apt"},
		{`find /usr/share/man -type f | wc -l; ls /usr/lib/python3.*/json/__pycache__ | grep -c decoder`, "0\n1"},
	} {
		require.Equal(t, promise.want+"\n", b.sh(promise.script), promise.script)
	}
}
