// Package imagetest builds images and serves them for tests.
package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
)

// The credentials that a Registry demands.
const (
	Username = "robot"
	Password = "canary-registry-password"
)

// An Entry is one member of a tar.
type Entry struct {
	tar.Header
	Content string
}

// File returns an executable file.
func File(name, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755}, content}
}

// Dir returns a folder.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

// Symlink returns a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

// Link returns a hard link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// Tar packs entries, in order.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, entry := range entries {
		entry.Size = int64(len(entry.Content))
		require.NoError(t, w.WriteHeader(&entry.Header))
		_, err := io.WriteString(w, entry.Content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return buf.Bytes()
}

// Image returns an image for this host, with one layer for each tar.
func Image(t testing.TB, config v1.Config, tars ...[]byte) v1.Image {
	t.Helper()
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	require.NoError(t, err)
	for _, data := range tars {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
		require.NoError(t, err)
		img, err = mutate.AppendLayers(img, layer)
		require.NoError(t, err)
	}
	return img
}

// DockerArchive returns what "docker save" would write for the images.
func DockerArchive(t testing.TB, images ...v1.Image) []byte {
	t.Helper()
	tagged := map[name.Reference]v1.Image{}
	for i, img := range images {
		tag, err := name.NewTag("registry.test/app:" + strconv.Itoa(i))
		require.NoError(t, err)
		tagged[tag] = img
	}
	var buf bytes.Buffer
	require.NoError(t, tarball.MultiRefWrite(tagged, &buf))
	return buf.Bytes()
}

// Layout writes an OCI layout that lists the images or indexes, and returns its folder.
func Layout(t testing.TB, contents ...mutate.Appendable) string {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	for _, content := range contents {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: content})
	}
	dir := t.TempDir()
	_, err := layout.Write(dir, index)
	require.NoError(t, err)
	return dir
}

// TarFolder packs a folder, which makes an OCI archive of a layout.
func TarFolder(t testing.TB, dir string) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	require.NoError(t, w.AddFS(os.DirFS(dir)))
	require.NoError(t, w.Close())
	return buf.Bytes()
}

// Registry returns the handler of an empty registry that demands Username and Password.
func Registry() http.Handler {
	open := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != Username || password != Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, "refused "+password, http.StatusUnauthorized)
			return
		}
		open.ServeHTTP(w, r)
	})
}

// Serve serves handler on loopback until the test ends, and returns its host and port.
func Serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://")
}

// Push uploads an image or an index to a Registry, and returns the reference.
func Push(t testing.TB, reference string, content remote.Taggable) string {
	t.Helper()
	ref, err := name.ParseReference(reference)
	require.NoError(t, err)
	require.NoError(t, remote.Push(ref, content, remote.WithAuth(&authn.Basic{Username: Username, Password: Password})))
	return reference
}
