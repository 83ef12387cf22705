// Package durable writes files so that a crash leaves them whole or absent.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteFile replaces path with data, readable by its owner alone.
func WriteFile(path string, data []byte) error {
	next := path + ".new"
	if err := os.WriteFile(next, data, 0o600); err != nil {
		return err
	}
	return Publish(next, path)
}

// Publish syncs the file or tree at from and renames it to to.
func Publish(from, to string) error {
	if err := SyncTree(from); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return Sync(filepath.Dir(to))
}

// SyncTree syncs path and everything below it.
func SyncTree(path string) error {
	return filepath.WalkDir(path, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return Sync(path)
	})
}

// Sync syncs one file or folder.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Secret returns the content of path, which it first fills from generate if
// the file does not exist.
func Secret(path string, generate func() []byte) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		data = generate()
		err = WriteFile(path, data)
	}
	return data, err
}
