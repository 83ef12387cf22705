package image

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// writeArchive atomically writes an image of one layer in the format of
// "docker save". Unlike tarball.Write it leaves the layer uncompressed, which
// is several times quicker to write and to load.
func writeArchive(file, layerFile, tag string, config v1.Config) error {
	layer, err := os.Open(layerFile)
	if err != nil {
		return err
	}
	defer layer.Close()
	diffID, layerSize, err := v1.SHA256(layer)
	if err != nil {
		return err
	}
	configJSON, err := json.Marshal(v1.ConfigFile{
		Created:      v1.Time{Time: time.Now().UTC()},
		OS:           "linux",
		Architecture: runtime.GOARCH,
		Config:       config,
		RootFS:       v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{diffID}},
	})
	if err != nil {
		return err
	}
	layerName := diffID.Hex + ".tar"
	manifestJSON, err := json.Marshal(tarball.Manifest{{Config: "config.json", RepoTags: []string{tag}, Layers: []string{layerName}}})
	if err != nil {
		return err
	}

	out, err := os.CreateTemp(filepath.Dir(file), ".bootstrap-")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	archive := tar.NewWriter(out)
	add := func(name string, size int64, content io.ReaderAt) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size}); err != nil {
			return err
		}
		_, err := io.Copy(archive, io.NewSectionReader(content, 0, size))
		return err
	}
	err = errors.Join(
		add("manifest.json", int64(len(manifestJSON)), bytes.NewReader(manifestJSON)),
		add("config.json", int64(len(configJSON)), bytes.NewReader(configJSON)),
		add(layerName, layerSize, layer),
		archive.Close(), out.Chmod(0o644), out.Sync(), out.Close())
	if err != nil {
		return err
	}
	return os.Rename(out.Name(), file)
}
