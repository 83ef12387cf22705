package image

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Draft is an image whose files the caller makes. The next Open clears one that
// a crash has left.
type Draft struct {
	// Root is the empty folder for the files.
	Root string

	store *Store
}

// NewDraft begins an image. The caller discards the draft, published or not.
func (s *Store) NewDraft() (*Draft, error) {
	work, err := os.MkdirTemp(filepath.Join(s.dir, tmpDir), "")
	if err != nil {
		return nil, err
	}
	d := &Draft{Root: filepath.Join(work, rootfsDir), store: s}
	if err := os.Mkdir(d.Root, 0o755); err != nil {
		return nil, errors.Join(err, d.Discard())
	}
	return d, nil
}

// Publish durably stores the draft as img. All accounts share the store, so the
// digest must be one that the caller has computed from the files and the config.
func (d *Draft) Publish(img Image) error {
	rec := record{Version: recordVersion, User: img.User, WorkDir: img.WorkDir, Env: img.Env, SizeBytes: img.SizeBytes}
	if err := d.store.publish(filepath.Dir(d.Root), img.Digest, rec); err != nil {
		return fmt.Errorf("store image %s: %w", img.Digest, err)
	}
	return nil
}

// Discard removes what has not been published.
func (d *Draft) Discard() error { return os.RemoveAll(filepath.Dir(d.Root)) }
