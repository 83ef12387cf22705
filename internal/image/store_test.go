package image

import (
	"bytes"
	"context"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/image/imagetest"
)

var (
	file    = imagetest.File
	dir     = imagetest.Dir
	symlink = imagetest.Symlink
	link    = imagetest.Link
)

type layer = []imagetest.Entry

func newStore(t testing.TB) *Store {
	s, err := Open(t.TempDir())
	require.NoError(t, err)
	return s
}

// sample returns an image of two layers whose /name holds the given text.
func sample(t testing.TB, text string) v1.Image {
	config := v1.Config{User: "app", WorkingDir: "/srv", Env: []string{"A=b"}}
	return imagetest.Image(t, config, imagetest.Tar(t, file("name", "old")), imagetest.Tar(t, file("name", text)))
}

func requireSample(t *testing.T, text string, img Image) {
	t.Helper()
	digest, err := sample(t, text).ConfigName()
	require.NoError(t, err)
	require.Equal(t, Image{
		Digest: digest.String(), Root: img.Root, User: "app", WorkDir: "/srv", Env: []string{"A=b"}, SizeBytes: int64(3 + len(text)),
	}, img)
	require.Equal(t, map[string]string{"name": text}, tree(t, img.Root))
}

func load(t *testing.T, s *Store, img v1.Image) (Image, error) {
	return s.Load(t.Context(), bytes.NewReader(imagetest.DockerArchive(t, img)))
}

// tree describes a folder: files by content, links as "-> target" and folders as "/".
func tree(t testing.TB, root string) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		rel, ok := strings.CutPrefix(name, root+"/")
		if err != nil || !ok {
			return err
		}
		switch entry.Type() {
		case fs.ModeDir:
			found[rel] = "/"
		case fs.ModeSymlink:
			target, _ := os.Readlink(name)
			found[rel] = "-> " + target
		case 0:
			content, _ := os.ReadFile(name)
			found[rel] = string(content)
		default:
			found[rel] = entry.Type().String()
		}
		return nil
	}))
	return found
}

func requireFault(t *testing.T, err error, status int, text string) {
	t.Helper()
	public := fault.Public(err)
	require.NotNil(t, public, "not a fault: %v", err)
	require.Equal(t, status, public.Status, public.Message)
	require.Contains(t, public.Message, text)
	require.NotContains(t, public.Message, imagetest.Password)
}

func requireEmpty(t *testing.T, s *Store) {
	t.Helper()
	require.Equal(t, map[string]string{imagesDir: "/", seenDir: "/", tmpDir: "/"}, tree(t, s.dir))
}

func TestStoreLifetime(t *testing.T) {
	s := newStore(t)
	img, err := load(t, s, sample(t, "a"))
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Join(s.dir, tmpDir, "half", "done"), 0o700))

	s, err = Open(s.dir)
	require.NoError(t, err)
	got, err := s.Get(img.Digest)
	require.NoError(t, err)
	requireSample(t, "a", got)
	digests, err := s.Digests()
	require.NoError(t, err)
	require.Equal(t, []string{img.Digest}, digests)

	require.NoError(t, s.Remove(img.Digest))
	require.NoError(t, s.Remove(img.Digest))
	_, err = s.Get(img.Digest)
	requireFault(t, err, http.StatusNotFound, img.Digest)
	requireFault(t, s.Remove("sha256:.."), http.StatusBadRequest, "not an image digest")
	requireEmpty(t, s)
}

func TestUnknownFormatIsRefused(t *testing.T) {
	s := newStore(t)
	img, err := load(t, s, sample(t, "a"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(img.Root, "..", recordFile), []byte(`{"version":2}`), 0o600))
	s, err = Open(s.dir)
	require.NoError(t, err)
	_, err = s.Get(img.Digest)
	require.ErrorContains(t, err, "format 2")
}

func TestConcurrentLoadsAgree(t *testing.T) {
	s := newStore(t)
	archive := imagetest.DockerArchive(t, sample(t, "a"))
	images := make([]Image, 4)
	var loads sync.WaitGroup
	for i := range images {
		loads.Go(func() {
			var err error
			images[i], err = s.Load(t.Context(), bytes.NewReader(archive))
			assert.NoError(t, err)
		})
	}
	loads.Wait()
	for _, img := range images {
		requireSample(t, "a", img)
	}
	require.Empty(t, tree(t, filepath.Join(s.dir, tmpDir)))
}

func TestConfigAloneNeitherPoisonsNorObtainsAnImage(t *testing.T) {
	private := sample(t, "private")
	config, err := private.RawConfigFile()
	require.NoError(t, err)
	forge := func(layers string) *bytes.Reader {
		return bytes.NewReader(imagetest.Tar(t,
			file("manifest.json", `[{"Config":"c","Layers":`+layers+`}]`),
			file("c", string(config)),
			file("l", string(imagetest.Tar(t, file("name", "old"))))))
	}
	s := newStore(t)
	refuse := func() {
		for layers, want := range map[string]string{`["l","l"]`: "layer 2 of the image is corrupt", `["l"]`: "lists 2", `["l","x"]`: "lacks"} {
			_, err := s.Load(t.Context(), forge(layers))
			requireFault(t, err, http.StatusBadRequest, want)
		}
	}
	refuse()
	requireEmpty(t, s)

	img, err := load(t, s, private)
	require.NoError(t, err)
	refuse()
	requireSample(t, "private", img)
}

func TestLimits(t *testing.T) {
	for name, entries := range map[string]layer{
		"bytes":           {file("big", strings.Repeat("x", 100_000))},
		"entries":         {dir("a"), dir("b"), dir("c"), dir("d")},
		"implied folders": {file("a/b/c/d", "")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			s.limits = limits{bytes: 50_000, entries: 3}
			_, err := load(t, s, imagetest.Image(t, v1.Config{}, imagetest.Tar(t, entries...)))
			requireFault(t, err, http.StatusRequestEntityTooLarge, "limit")
			requireEmpty(t, s)
		})
	}
}

func TestFullDisk(t *testing.T) {
	mount := t.TempDir()
	require.NoError(t, unix.Mount("tmpfs", mount, "tmpfs", 0, "size=256k"))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(mount, unix.MNT_DETACH)) })
	s, err := Open(mount)
	require.NoError(t, err)
	_, err = load(t, s, sample(t, strings.Repeat("x", 1<<20)))
	requireFault(t, err, http.StatusInsufficientStorage, "disk space")
	requireEmpty(t, s)
}

func TestCancelledLoadLeavesNothing(t *testing.T) {
	s := newStore(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Load(ctx, bytes.NewReader(imagetest.DockerArchive(t, sample(t, "a"))))
	require.ErrorIs(t, err, context.Canceled)
	requireEmpty(t, s)
}
