package image

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/image/imagetest"
)

func gzipped(t *testing.T, data []byte) []byte {
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, err := w.Write(data)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return buf.Bytes()
}

func foreign(t *testing.T) v1.Image {
	img := sample(t, "foreign")
	config, err := img.ConfigFile()
	require.NoError(t, err)
	config.Architecture = "s390x"
	img, err = mutate.ConfigFile(img, config)
	require.NoError(t, err)
	return img
}

// multiPlatform returns an index in which only sample "a" is right for this host.
func multiPlatform(t *testing.T) v1.ImageIndex {
	entry := func(img v1.Image, os, arch, variant string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: img, Platform: &v1.Platform{OS: os, Architecture: arch, Variant: variant}}
	}
	return mutate.AppendManifests(empty.Index,
		entry(foreign(t), "linux", "s390x", ""),
		entry(sample(t, "tuned"), "linux", runtime.GOARCH, "v9"),
		entry(sample(t, "a"), "linux", runtime.GOARCH, ""),
		entry(sample(t, "attestation"), "unknown", "unknown", ""))
}

func TestLoadFormats(t *testing.T) {
	img := sample(t, "a")
	docker := imagetest.DockerArchive(t, img)
	oci := imagetest.TarFolder(t, imagetest.Layout(t, img))
	config, err := img.RawConfigFile()
	require.NoError(t, err)
	for name, archive := range map[string][]byte{
		"docker":         docker,
		"docker gzip":    gzipped(t, docker),
		"oci":            oci,
		"oci zstd":       zstd.EncodeTo(nil, oci),
		"two tags":       imagetest.TarFolder(t, imagetest.Layout(t, img, img)),
		"multi-platform": imagetest.TarFolder(t, imagetest.Layout(t, multiPlatform(t))),
		"empty index, linked and zstd layers": imagetest.Tar(t,
			file("./index.json", `{"manifests":null}`),
			file("./manifest.json", `[{"Config":"c","Layers":["1/layer.tar","2/layer.tar"]}]`),
			file("./c", string(config)),
			file("./0/layer.tar", string(imagetest.Tar(t, file("name", "old")))),
			symlink("./1/layer.tar", "../0/layer.tar"),
			file("./2/layer.tar", string(zstd.EncodeTo(nil, imagetest.Tar(t, file("name", "a")))))),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := newStore(t).Load(t.Context(), bytes.NewReader(archive))
			require.NoError(t, err)
			requireSample(t, "a", got)
		})
	}
}

func TestLoadRefuses(t *testing.T) {
	a, b := sample(t, "a"), sample(t, "b")
	docker := imagetest.DockerArchive(t, a)
	zeros := strings.Repeat("0", 64)
	loop := `{"manifests":[{"digest":"sha256:` + zeros + `"}]}`
	for name, tc := range map[string]struct {
		archive []byte
		want    string
	}{
		"garbage":           {[]byte("hello"), "not a tar archive"},
		"nothing":           {nil, "docker save"},
		"plain filesystem":  {imagetest.Tar(t, file("bin/sh", "")), "plain filesystem"},
		"truncated":         {docker[:600], "truncated"},
		"truncated gzip":    {gzipped(t, docker)[:200], "truncated"},
		"truncated zstd":    {zstd.EncodeTo(nil, docker)[:200], "truncated"},
		"foreign docker":    {imagetest.DockerArchive(t, foreign(t)), "built for linux/s390x"},
		"foreign oci":       {imagetest.TarFolder(t, imagetest.Layout(t, foreign(t))), "built for linux/s390x"},
		"several in docker": {imagetest.DockerArchive(t, a, b), "found 2 images"},
		"several in oci":    {imagetest.TarFolder(t, imagetest.Layout(t, a, b)), "found 2 images"},
		"malformed":         {imagetest.Tar(t, file("manifest.json", "{")), "malformed"},
		"host path":         {imagetest.Tar(t, file("manifest.json", `[{"Config":"c"}]`), symlink("c", "/etc/passwd")), "lacks"},
		"layer is no tar":   {imagetest.DockerArchive(t, imagetest.Image(t, v1.Config{}, bytes.Repeat([]byte("x"), 600))), "layer 1 of the image is corrupt"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			_, err := s.Load(t.Context(), bytes.NewReader(tc.archive))
			requireFault(t, err, http.StatusBadRequest, tc.want)
			requireEmpty(t, s)
		})
	}
	t.Run("index that lists itself", func(t *testing.T) {
		_, err := newStore(t).Load(t.Context(), bytes.NewReader(imagetest.Tar(t, file("index.json", loop), file("blobs/sha256/"+zeros, loop))))
		requireFault(t, err, http.StatusRequestEntityTooLarge, "manifests")
	})
}

func TestLimitsOfAnImage(t *testing.T) {
	text := func(s string) blob {
		return blob{open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(s)), nil }}
	}
	digest := `"sha256:` + strings.Repeat("0", 64) + `"`
	for limit, try := range map[int]func(n int) error{
		512: func(n int) error {
			_, err := newSource(text(`{"rootfs":{"diff_ids":[`+strings.Repeat(digest+",", n-1)+digest+`]}}`), make([]blob, n))
			return err
		},
		8 << 20: func(n int) error {
			_, err := readDocument(text("{}"+strings.Repeat(" ", n-2)), "config", new(v1.ConfigFile))
			return err
		},
		3: func(n int) error {
			s := newStore(t)
			s.limits.entries = 3
			_, err := load(t, s, imagetest.Image(t, v1.Config{}, imagetest.Tar(t, layer{dir("a"), dir("b"), dir("c"), dir("d")}[:n]...)))
			return err
		},
		1000: func(n int) error {
			_, err := newBudget(t.Context(), 1000).Write(make([]byte, n))
			return err
		},
	} {
		require.NoError(t, try(limit), limit)
		requireFault(t, try(limit+1), http.StatusRequestEntityTooLarge, "limit")
	}
	if !testing.Short() {
		entry := imagetest.Tar(t, file("a", ""))[:512]
		for n, want := range map[int]string{100_000: "plain filesystem", 100_001: "over 100000 files"} {
			_, err := findInTar(io.NewSectionReader(bytes.NewReader(bytes.Repeat(entry, n)), 0, int64(n)*512))
			requireFault(t, err, http.StatusBadRequest, want)
		}
	}
}

func TestLoadFileSkipsTheLayersOfAStoredImage(t *testing.T) {
	write := func(data []byte) string {
		name := filepath.Join(t.TempDir(), "image")
		require.NoError(t, os.WriteFile(name, data, 0o600))
		return name
	}
	img := sample(t, "a")
	docker := imagetest.DockerArchive(t, img)
	for kind, name := range map[string]string{"archive": write(docker), "gzip": write(gzipped(t, docker)), "layout": imagetest.Layout(t, img)} {
		t.Run(kind, func(t *testing.T) {
			s := newStore(t)
			for range 2 {
				got, err := s.LoadFile(t.Context(), name)
				require.NoError(t, err)
				requireSample(t, "a", got)
				s.limits.bytes = 0 // From here on, reading a layer fails.
			}
		})
	}
}

func TestWrittenArchiveLoads(t *testing.T) {
	work := t.TempDir()
	layer, archive := filepath.Join(work, "layer"), filepath.Join(work, "base.tar")
	require.NoError(t, os.WriteFile(layer, imagetest.Tar(t, file("a", "b")), 0o600))
	require.NoError(t, writeArchive(archive, layer, "base:latest", baseConfig))
	img, err := newStore(t).LoadFile(t.Context(), archive)
	require.NoError(t, err)
	require.Equal(t, "user", img.User)
	require.Equal(t, map[string]string{"a": "b"}, tree(t, img.Root))
}

func TestBootstrapNamesWhatIsMissing(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	require.ErrorContains(t, Bootstrap(t.Context(), filepath.Join(t.TempDir(), "base.tar"), t.Output()), "apt-get install mmdebstrap")
}

func FuzzFindInTar(f *testing.F) {
	f.Add(imagetest.DockerArchive(f, sample(f, "a")))
	f.Add(imagetest.TarFolder(f, imagetest.Layout(f, sample(f, "a"))))
	f.Fuzz(func(t *testing.T, archive []byte) {
		src, err := findInTar(io.NewSectionReader(bytes.NewReader(archive), 0, int64(len(archive))))
		if err == nil {
			err = src.readLayers(t.Context(), 1<<20, nil)
		}
		require.True(t, err == nil || fault.Public(err) != nil, "not a fault: %v", err)
	})
}
