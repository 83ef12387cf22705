package image

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/amberbox/amberbox/internal/fault"
)

const (
	// An archive holds a few entries for each layer, and their names are digests.
	maxArchiveEntries   = 100_000
	maxArchiveNameBytes = 255

	howToSave = `make one with "docker save IMAGE" or by packing an OCI layout folder with tar`
)

// Load stores the image in a "docker save" or OCI archive, which may be
// compressed with gzip or zstd.
func (s *Store) Load(ctx context.Context, r io.Reader) (Image, error) {
	img, err := s.loadStream(ctx, r)
	return img, explain(ctx, err)
}

// LoadFile is Load for an archive or OCI layout folder on this host. It trusts
// the operator, and returns an image that is already stored without reading
// its layers, so name must never come from a client.
func (s *Store) LoadFile(ctx context.Context, name string) (Image, error) {
	img, err := s.loadFile(ctx, name)
	if err != nil {
		return Image{}, fmt.Errorf("load image %s: %w", name, explain(ctx, err))
	}
	return img, nil
}

// loadStream spools the archive, whose manifest usually comes last.
func (s *Store) loadStream(ctx context.Context, r io.Reader) (Image, error) {
	spool, err := os.CreateTemp(filepath.Join(s.dir, tmpDir), "")
	if err != nil {
		return Image{}, err
	}
	defer os.Remove(spool.Name())
	defer spool.Close()

	plain, err := decompress(r)
	if err != nil {
		return Image{}, blame(err, "the archive")
	}
	defer plain.Close()
	size, err := io.Copy(io.MultiWriter(newBudget(ctx, s.limits.bytes), spool), plain)
	if err != nil {
		return Image{}, blame(err, "the archive")
	}
	src, err := findInTar(io.NewSectionReader(spool, 0, size))
	if err != nil {
		return Image{}, err
	}
	return s.add(ctx, src)
}

func (s *Store) loadFile(ctx context.Context, name string) (Image, error) {
	file, err := os.Open(name)
	if err != nil {
		return Image{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Image{}, err
	}
	head := make([]byte, len(zstdMagic))
	n, _ := file.ReadAt(head, 0)

	var src *source
	switch {
	case info.IsDir():
		src, err = folderFiles(name).findImage()
	case !info.Mode().IsRegular():
		return s.loadStream(ctx, file)
	case isCompressed(head[:n]):
		return s.loadCompressed(ctx, file, info)
	default:
		src, err = findInTar(io.NewSectionReader(file, 0, info.Size()))
	}
	if err != nil {
		return Image{}, err
	}
	if img, err := s.Get(src.digest); err == nil {
		return img, nil
	}
	return s.add(ctx, src)
}

// loadCompressed remembers which image a file held, because finding out again
// would mean decompressing all of it.
func (s *Store) loadCompressed(ctx context.Context, file *os.File, info fs.FileInfo) (Image, error) {
	stat := info.Sys().(*syscall.Stat_t)
	key := sha256.Sum256(fmt.Append(nil, file.Name(), stat.Ino, stat.Size, stat.Mtim, stat.Ctim))
	note := filepath.Join(s.dir, seenDir, fmt.Sprintf("%x", key))
	if digest, err := os.Readlink(note); err == nil {
		if img, err := s.Get(digest); err == nil {
			return img, nil
		}
	}
	img, err := s.loadStream(ctx, file)
	if err == nil {
		_ = os.Symlink(img.Digest, note) // Without it the next load is only slower.
	}
	return img, err
}

// files looks up a file of an archive or layout folder by its clean name.
type files func(name string) (blob, bool)

func folderFiles(dir string) files {
	return func(name string) (blob, bool) {
		name = filepath.Join(dir, name)
		info, err := os.Stat(name)
		if err != nil {
			return blob{}, false
		}
		return blob{info.Size(), func() (io.ReadCloser, error) { return os.Open(name) }}, true
	}
}

func findInTar(archive *io.SectionReader) (*source, error) {
	contents, err := tarFiles(archive)
	if err != nil {
		return nil, err
	}
	return contents.findImage()
}

// tarFiles notes where each file lies in a tar, without reading any.
func tarFiles(archive *io.SectionReader) (files, error) {
	blobs := map[string]blob{}
	links := map[string]string{} // "docker save" links a repeated layer to its first copy.
	entries := tar.NewReader(archive)
	for count := 0; ; count++ {
		header, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return func(name string) (blob, bool) {
				b, ok := blobs[cmp.Or(links[name], name)]
				return b, ok
			}, nil
		case err != nil && count == 0:
			return nil, fault.Invalid("this is not a tar archive, plain or compressed with gzip or zstd; %s", howToSave)
		case err != nil:
			return nil, blame(err, "the archive")
		case count == maxArchiveEntries:
			return nil, fault.Invalid("the archive holds over %d files, so it is not one image; %s", maxArchiveEntries, howToSave)
		case max(len(header.Name), len(header.Linkname)) > maxArchiveNameBytes:
			continue
		}
		switch name := path.Clean(header.Name); header.Typeflag {
		case tar.TypeReg:
			offset, _ := archive.Seek(0, io.SeekCurrent)
			size := header.Size
			blobs[name] = blob{size, func() (io.ReadCloser, error) {
				return io.NopCloser(io.NewSectionReader(archive, offset, size)), nil
			}}
		case tar.TypeSymlink:
			links[name] = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			links[name] = path.Clean(header.Linkname)
		}
	}
}

// require returns the named file, or a blob that fails to open.
func (f files) require(name string) blob {
	if b, ok := f(path.Clean(name)); ok {
		return b
	}
	return blob{open: func() (io.ReadCloser, error) {
		return nil, fault.Invalid("the archive lacks %.200q: it is truncated, or was saved without the image for %s", name, hostPlatform)
	}}
}

// findImage reads the OCI index, or else the manifest of "docker save". Newer
// versions of Docker write both, but may leave the index empty.
func (f files) findImage() (*source, error) {
	found := newSelection(func(d v1.Descriptor) blob {
		return f.require(path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex))
	})
	index, isOCI := f("index.json")
	manifest, isDocker := f("manifest.json")
	if !isOCI && !isDocker {
		return nil, fault.Invalid("found no index.json or manifest.json, so this is a plain filesystem or an incomplete image archive; %s", howToSave)
	}
	if isOCI {
		if err := found.offerManifest(index); err != nil {
			return nil, err
		}
	}
	if isDocker && len(found.matches) == 0 {
		if err := f.offerDockerManifest(found, manifest); err != nil {
			return nil, err
		}
	}
	return found.only()
}

func (f files) offerDockerManifest(found *selection, manifest blob) error {
	var images tarball.Manifest
	if _, err := readDocument(manifest, "manifest.json", &images); err != nil {
		return err
	}
	if len(images) > maxManifests {
		return fault.Invalid("found %d images; save just one", len(images))
	}
	for _, image := range images {
		if err := found.offer(f.require(image.Config), mapLayers(image.Layers, f.require)); err != nil {
			return err
		}
	}
	return nil
}
