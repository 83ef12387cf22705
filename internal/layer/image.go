package layer

import (
	"context"
	"encoding/hex"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/archive"
)

// Image is the lower layer of overlays. It remembers what takes a walk of all
// its files to learn, so keep it for as long as they are stored.
type Image struct {
	root   string
	config archive.Config

	fingerprint memo[string]
	links       memo[map[string][]string]
}

// NewImage returns the image whose files are in the folder root.
func NewImage(root string, config archive.Config) *Image { return &Image{root: root, config: config} }

// memo holds the first result that was not an error.
type memo[T any] struct {
	mu    sync.Mutex
	known bool
	value T
}

func (m *memo[T]) get(compute func() (T, error)) (_ T, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.known {
		m.value, err = compute()
		m.known = err == nil
	}
	return m.value, err
}

// Pack writes the image's tree.
func (img *Image) Pack(ctx context.Context, e *archive.Encoder) error {
	return packFolder(ctx, e, archive.ImageTree, img.root)
}

// Describe returns the image's config and fingerprint.
func (img *Image) Describe(ctx context.Context) (archive.Image, error) {
	fingerprint, err := img.fingerprint.get(func() (string, error) {
		return archive.Fingerprint(img.config, func(e *archive.Encoder) error { return img.Pack(ctx, e) })
	})
	return archive.Image{Fingerprint: fingerprint, Config: img.config}, err
}

// hardLinks returns the paths of each file that has several, by its file handle in hex.
func (img *Image) hardLinks(ctx context.Context) (map[string][]string, error) {
	return img.links.get(func() (map[string][]string, error) {
		top, err := openFolder(img.root)
		if err != nil {
			return nil, err
		}
		defer top.Close()
		links := map[string][]string{}
		return links, (&View{upper: top}).walk(ctx, func(at string, f *file) error {
			if f.isFolder() || f.Nlink == 1 {
				return nil
			}
			return top.with(at, unix.O_PATH, func(fd int) error {
				handle, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH)
				if err == nil {
					key := hex.EncodeToString(handle.Bytes())
					links[key] = append(links[key], at)
				}
				return err
			})
		}, func() error { return nil })
	})
}

// indexPrefix is what comes before the file handle in the name of an entry of
// the index: the head of the kernel's struct ovl_fb, in hex.
const indexPrefix = 2 * 21

// readIndex learns which files of the image have been written under another of
// their names. Overlayfs keeps its copy of such a file in the index, and shows
// it at every name, though the upper layer has only the one that was used.
func (v *View) readIndex(ctx context.Context, img *Image, work string) (err error) {
	if v.index, err = openFolder(filepath.Join(work, "index")); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	index := listing{room: maxNameBytes}
	if err := index.read(v.index, "."); err != nil || len(index.names) == 0 {
		return err
	}
	links, err := img.hardLinks(ctx)
	if err != nil {
		return err
	}
	v.copies, v.leads = map[string]string{}, map[string][]string{}
	led := map[string]bool{".": true}
	for _, name := range index.names {
		for _, at := range links[name[min(indexPrefix, len(name)):]] {
			v.copies[at] = name
			for ; !led[at]; at = path.Dir(at) {
				led[at] = true
				v.leads[path.Dir(at)] = append(v.leads[path.Dir(at)], path.Base(at))
			}
		}
	}
	return nil
}
