// Package image keeps unpacked root filesystems by the digest of their OCI
// config, and fetches them from registries, archives and layout folders.
//
// Images come from untrusted accounts that share one store, so an image is
// returned only to a caller that presented every one of its layers.
package image

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/durable"
	"github.com/amberbox/amberbox/internal/fault"
)

// The store's folder holds:
//
//	sha256/HEX/rootfs       an image's files
//	sha256/HEX/image.json   its record
//	seen/KEY                a link to the digest that a compressed file held
//	tmp/                    work in progress
const (
	imagesDir  = "sha256"
	seenDir    = "seen"
	tmpDir     = "tmp"
	rootfsDir  = "rootfs"
	recordFile = "image.json"

	recordVersion = 1
)

// limits bound one image, all of its layers together.
type limits struct {
	bytes   int64 // Both of its files and of the uncompressed tars that carry them.
	entries int   // Files, folders, links and whiteouts.
}

var defaultLimits = limits{bytes: 128 << 30, entries: 4_000_000}

// Image is an unpacked image. Its files must never be changed.
type Image struct {
	Digest    string // "sha256:…" of the OCI config.
	Root      string // Host path of the root filesystem.
	User      string // As the config spells it: empty, "name", "uid" or "user:group".
	WorkDir   string
	Env       []string // Shared between callers, and read-only.
	SizeBytes int64    // Bytes of file content in all layers.
}

// record is the stored form of an Image.
type record struct {
	Version   int      `json:"version"`
	User      string   `json:"user"`
	WorkDir   string   `json:"work_dir"`
	Env       []string `json:"env"`
	SizeBytes int64    `json:"size_bytes"`
}

// Store is a folder of images. It is safe for concurrent use by one process.
type Store struct {
	dir    string
	limits limits

	mu    sync.Mutex // Guards cache, and keeps it in step with removals.
	cache map[string]Image
}

// Open opens or creates the store in dir, and clears work that was left half done.
func Open(dir string) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.RemoveAll(filepath.Join(dir, tmpDir)); err != nil {
		return nil, fmt.Errorf("clear unfinished images: %w", err)
	}
	for _, sub := range []string{imagesDir, seenDir, tmpDir} {
		// Images hold setuid programs, which no user of the host may reach.
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, fmt.Errorf("open image store: %w", err)
		}
	}
	return &Store{dir: dir, limits: defaultLimits, cache: map[string]Image{}}, nil
}

// Get returns a stored image, or a not-found fault.
func (s *Store) Get(digest string) (Image, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if img, ok := s.cache[digest]; ok {
		return img, nil
	}
	dir, err := s.imageDir(digest)
	if err != nil {
		return Image{}, err
	}
	data, err := os.ReadFile(filepath.Join(dir, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return Image{}, fault.NotFound("image %s is not stored on this server; pull or load it again", digest)
	} else if err != nil {
		return Image{}, err
	}
	var rec record
	if err := json.Unmarshal(data, &rec); err != nil {
		return Image{}, fmt.Errorf("read image %s: %w", digest, err)
	}
	if rec.Version != recordVersion {
		return Image{}, fmt.Errorf("image %s is stored in format %d, and this release reads format %d", digest, rec.Version, recordVersion)
	}
	s.cache[digest] = Image{
		Digest: digest, Root: filepath.Join(dir, rootfsDir),
		User: rec.User, WorkDir: rec.WorkDir, Env: rec.Env, SizeBytes: rec.SizeBytes,
	}
	return s.cache[digest], nil
}

// Digests lists the stored images.
func (s *Store) Digests() ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, imagesDir))
	if err != nil {
		return nil, err
	}
	digests := make([]string, len(entries))
	for i, entry := range entries {
		digests[i] = "sha256:" + entry.Name()
	}
	return digests, nil
}

// Remove deletes an image, which nothing may be using. Removing twice succeeds.
func (s *Store) Remove(digest string) error {
	dir, err := s.imageDir(digest)
	if err != nil {
		return err
	}
	// The digest is not enough for a name: it may be added and removed again meanwhile.
	trash := filepath.Join(s.dir, tmpDir, rand.Text())
	s.mu.Lock()
	delete(s.cache, digest)
	err = os.Rename(dir, trash)
	s.mu.Unlock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := durable.Sync(filepath.Dir(dir)); err != nil {
		return err
	}
	return os.RemoveAll(trash)
}

func (s *Store) imageDir(digest string) (string, error) {
	hash, err := v1.NewHash(digest)
	if err != nil || hash.Algorithm != "sha256" {
		return "", fault.Invalid("%q is not an image digest", digest)
	}
	return filepath.Join(s.dir, imagesDir, hash.Hex), nil
}

// add stores src unless it is there already. Either way it reads and verifies
// every layer, since a config alone proves no right to the files.
func (s *Store) add(ctx context.Context, src *source) (Image, error) {
	if _, err := s.Get(src.digest); err == nil {
		if err := src.readLayers(ctx, s.limits.bytes, nil); err != nil {
			return Image{}, err
		}
		if img, err := s.Get(src.digest); err == nil {
			return img, nil
		}
	}
	work, err := os.MkdirTemp(filepath.Join(s.dir, tmpDir), "")
	if err != nil {
		return Image{}, err
	}
	defer os.RemoveAll(work)

	files, err := newUnpacker(filepath.Join(work, rootfsDir), s.limits)
	if err != nil {
		return Image{}, err
	}
	defer files.close()
	if err := src.readLayers(ctx, s.limits.bytes, files.apply); err != nil {
		return Image{}, err
	}
	config := src.config.Config
	rec := record{Version: recordVersion, User: config.User, WorkDir: config.WorkingDir, Env: config.Env, SizeBytes: files.used.bytes}
	if err := s.publish(work, src.digest, rec); err != nil {
		return Image{}, fmt.Errorf("store image %s: %w", src.digest, err)
	}
	return s.Get(src.digest)
}

// publish makes the folder work durable and then gives it its name.
func (s *Store) publish(work, digest string, rec record) error {
	dir, err := s.imageDir(digest)
	if err != nil {
		return err
	}
	data, err := json.Marshal(rec)
	if err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(work, recordFile))
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, unix.Syncfs(int(file.Fd())), file.Close()); err != nil {
		return err
	}
	// If the name is taken, a concurrent call has stored the same files.
	if err := os.Rename(work, dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.Sync(filepath.Dir(dir))
}

// explain gives a failed Pull or Load its true cause where that lies outside the image.
func explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fault.New(apiv1.ErrDiskFull, "the server has no disk space left for this image; delete unused images or free some space")
	}
	return err
}
