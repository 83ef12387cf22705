package machine

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/amberbox/amberbox/internal/durable"
)

// Freeze stops the guest's processes and writes them, with their memory, to a
// new checkpoint. Whatever it returns, the machine stays frozen until Thaw.
func (m *Machine) Freeze(ctx context.Context, checkpoint string) error {
	dir := m.host.path(checkpointsDir, checkpoint)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := errors.Join(markBoot(dir), writeJSON(filepath.Join(dir, recipeFile), m.recipe)); err != nil {
		return err
	}
	return m.startPilot(ctx, nil, "capture", containerName, dir)
}

// Thaw lets a frozen machine go on. It does nothing to one that runs.
func (m *Machine) Thaw(ctx context.Context) error {
	if m.pilot.line != nil && m.finish(ctx) == nil {
		return nil
	}
	var state struct{ Status string }
	if err := readJSON(m.stateFile(containerName), &state); err != nil || state.Status != "paused" {
		return err
	}
	return m.runsc(ctx, "resume", containerName)
}

// unrestorable blames the checkpoint for a failed step of a restore, unless
// something else cut the step short.
func (m *Machine) unrestorable(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil || pilotDied(err) || errors.Is(context.Cause(m.ctx), ErrClosed) || m.cgroup.killedForMemory() {
		return err
	}
	return blame(ErrUnrestorable, err)
}

// Checkpoints lists the stored checkpoints.
func (h *Host) Checkpoints() ([]string, error) { return list(h.path(checkpointsDir)) }

// CheckpointRecipe returns the recipe of the machine that a checkpoint needs.
func (h *Host) CheckpointRecipe(checkpoint string) (Recipe, error) {
	recipe, err := readRecipe(h.path(checkpointsDir, checkpoint))
	return recipe, blame(ErrUnrestorable, err)
}

// WrittenSinceBoot reports whether a checkpoint is whole even if it was never synced.
func (h *Host) WrittenSinceBoot(checkpoint string) bool {
	return sinceBoot(h.path(checkpointsDir, checkpoint))
}

// CheckpointSize returns the bytes in a checkpoint's files.
func (h *Host) CheckpointSize(checkpoint string) (size int64, err error) {
	files, err := os.ReadDir(h.path(checkpointsDir, checkpoint))
	for _, f := range files {
		info, err := f.Info()
		if err != nil {
			return 0, err
		}
		size += info.Size()
	}
	return size, err
}

// SyncCheckpoint makes a checkpoint durable and returns its size.
func (h *Host) SyncCheckpoint(checkpoint string) (size int64, err error) {
	size, err = h.CheckpointSize(checkpoint)
	return size, errors.Join(err, durable.SyncTree(h.path(checkpointsDir, checkpoint)), durable.Sync(h.path(checkpointsDir)))
}

// CopyCheckpoint gives a durable checkpoint a second name. The two share their
// files, which never change, and the copy counts as written in this boot.
func (h *Host) CopyCheckpoint(from, to string) error {
	files, err := list(h.path(checkpointsDir, from))
	err = errors.Join(err, os.Mkdir(h.path(checkpointsDir, to), 0o700))
	for _, name := range files {
		if name != bootFile {
			err = errors.Join(err, os.Link(h.path(checkpointsDir, from, name), h.path(checkpointsDir, to, name)))
		}
	}
	return errors.Join(err, markBoot(h.path(checkpointsDir, to)))
}

// RemoveCheckpoint deletes a checkpoint, if it exists. Machines that still
// read from it are not disturbed.
func (h *Host) RemoveCheckpoint(checkpoint string) error {
	return os.RemoveAll(h.path(checkpointsDir, checkpoint))
}
