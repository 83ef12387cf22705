package machine

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/amberbox/amberbox/internal/durable"
)

// draftSuffix marks what is still arriving. A sweep removes one that a crash has left.
const draftSuffix = ".draft"

// ErrWrongRuntime marks programs that do not have the hash that they came under.
var ErrWrongRuntime = errors.New("the runtime does not match its hash")

// CPUFeatures returns this host's features, in the terms of Recipe.CPU.
func CPUFeatures() []string { return Recipe{CPUFeatures: hostCPUFeatures()}.CPU() }

// CPU returns the features that a stored recipe's processes may use. One is the architecture.
func (r Recipe) CPU() []string {
	return slices.Concat([]string{"arch:" + runtime.GOARCH}, r.CPUFeatures)
}

// HasCheckpoint reports whether there is a checkpoint of that name.
func (h *Host) HasCheckpoint(checkpoint string) bool {
	_, err := os.Stat(h.CheckpointDir(checkpoint))
	return err == nil
}

// StoredRecipe returns a checkpoint's recipe as JSON, with any fields of a newer release.
func (h *Host) StoredRecipe(checkpoint string) ([]byte, error) {
	return os.ReadFile(filepath.Join(h.CheckpointDir(checkpoint), recipeFile))
}

// ReceiveCheckpoint durably makes a checkpoint of a trusted recipe and the files
// that fill puts in a folder. It appears whole or not at all.
func (h *Host) ReceiveCheckpoint(checkpoint string, recipe []byte, fill func(dir string) error) error {
	return receive(h.CheckpointDir(checkpoint), func(dir string) error {
		if err := fill(dir); err != nil {
			return err
		}
		return errors.Join(markBoot(dir), os.WriteFile(filepath.Join(dir, recipeFile), recipe, 0o600))
	})
}

// RuntimeDir returns the folder of a pinned runtime.
func (h *Host) RuntimeDir(hash string) (string, error) {
	if err := checkRuntimeHash(hash); err != nil {
		return "", err
	}
	dir := h.path(runtimesDir, hash)
	return dir, CheckRuntime(dir)
}

// ReceiveRuntime pins the runtime that fill puts in a folder, if it has that hash.
func (h *Host) ReceiveRuntime(hash string, fill func(dir string) error) error {
	if err := checkRuntimeHash(hash); err != nil {
		return err
	}
	return receive(h.path(runtimesDir, hash), func(dir string) error {
		if err := fill(dir); err != nil {
			return err
		}
		// It is in place under its name, so if that is its hash, nothing is copied.
		if found, err := pinRuntime(filepath.Dir(dir), dir); err != nil || found == hash {
			return err
		}
		return ErrWrongRuntime
	})
}

func checkRuntimeHash(hash string) error {
	if _, err := hex.DecodeString(hash); err != nil || hash == "" {
		return fmt.Errorf("%.80q is not the hash of a runtime", hash)
	}
	return nil
}

// receive replaces the folder to with one of the same name that fill has filled.
func receive(to string, fill func(dir string) error) (err error) {
	draft := to + draftSuffix
	dir := filepath.Join(draft, filepath.Base(to))
	defer func() { err = errors.Join(err, os.RemoveAll(draft)) }()
	if err := errors.Join(os.RemoveAll(draft), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	if err := fill(dir); err != nil {
		return err
	}
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	return durable.Publish(dir, to)
}
