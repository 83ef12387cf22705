package machine

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// CheckpointDir returns the folder with a checkpoint's files, for reading them.
func (h *Host) CheckpointDir(checkpoint string) string { return h.path(checkpointsDir, checkpoint) }

// AcceptRecipe reads the untrusted recipe of another host's checkpoint. It fails
// unless that is the recipe of this host's own machines with these limits, but
// for a runtime that is pinned here and CPU features that are present.
func (h *Host) AcceptRecipe(data []byte, limits Limits) (Recipe, error) {
	var theirs Recipe
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&theirs); err != nil {
		return Recipe{}, fmt.Errorf("their recipe cannot be read: %.200w", err)
	}
	runtimes, err := list(h.path(runtimesDir))
	if err != nil {
		return Recipe{}, err
	}
	ours := h.Recipe(limits)
	ours.Runtime, ours.CPUFeatures = theirs.Runtime, theirs.CPUFeatures
	want, wantErr := json.Marshal(ours)
	got, gotErr := json.Marshal(theirs)
	switch {
	case !slices.Contains(runtimes, theirs.Runtime):
		return Recipe{}, fmt.Errorf("they ran on the runtime %.64q, and this server has %s", theirs.Runtime, h.runtime)
	case theirs.Limits != limits:
		return Recipe{}, errors.New("their size has other limits of CPUs, memory or processes on this server")
	case !bytes.Equal(got, want):
		return Recipe{}, errors.New("they need runtime flags or an OCI spec that this server does not use")
	}
	return ours, cmp.Or(wantErr, gotErr, ours.checkCPU())
}

// NewCheckpoint makes a checkpoint of a recipe, and returns the folder that the
// caller is to put its files in.
func (h *Host) NewCheckpoint(checkpoint string, recipe Recipe) (string, error) {
	dir := h.CheckpointDir(checkpoint)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return "", err
	}
	return dir, writeJSON(filepath.Join(dir, recipeFile), recipe)
}
