package node

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/layer"
	"github.com/amberbox/amberbox/internal/machine"
)

// Shared things are images, named by their digest, and runtimes, named by
// runtimePrefix and their hash. Both travel as an image's tree.
const runtimePrefix = "runtime:"

// HasShared reports whether an image or a runtime is here.
func (n *Node) HasShared(name string) bool {
	_, _, err := n.shared(name)
	return err == nil
}

func (n *Node) shared(name string) (l label, dir string, err error) {
	if hash, ok := strings.CutPrefix(name, runtimePrefix); ok {
		dir, err = n.Machines.RuntimeDir(hash)
		return label{Name: name}, dir, err
	}
	img, err := n.Images.Get(name)
	return label{Name: name, Config: archive.Config{User: img.User, WorkDir: img.WorkDir, Env: img.Env}, SizeBytes: img.SizeBytes}, img.Root, err
}

// UploadShared puts an image or a runtime in the object store, as the parcel id.
func (n *Node) UploadShared(ctx context.Context, id, name string) (depot.Receipt, error) {
	l, dir, err := n.shared(name)
	if err != nil {
		return depot.Receipt{}, err
	}
	return n.Depot.Upload(ctx, id, depot.Ref{}, func(w *depot.Writer) error {
		return addTree(ctx, w, archive.ImageTree, l, layer.NewImage(dir, l.Config).Pack)
	})
}

// DownloadShared durably stores an image or a runtime, unless it is here. It appears whole or not at all.
func (n *Node) DownloadShared(ctx context.Context, from depot.Ref, name string) error {
	if n.HasShared(name) {
		return nil
	}
	return n.fetch(ctx, from, func(ctx context.Context, p *depot.Parcel) error {
		return readTree(ctx, p, archive.ImageTree, name, func(l label, unpack func(dir string) error) error {
			hash, ok := strings.CutPrefix(name, runtimePrefix)
			if !ok {
				return n.receiveImage(l, unpack)
			}
			err := n.Machines.ReceiveRuntime(hash, unpack)
			if errors.Is(err, machine.ErrWrongRuntime) {
				return fmt.Errorf("%w: %w", depot.ErrCorrupt, err)
			}
			return err
		})
	})
}

// receiveImage trusts the label's digest, since a node of this cluster has sealed it.
func (n *Node) receiveImage(l label, unpack func(dir string) error) (err error) {
	draft, err := n.Images.NewDraft()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, draft.Discard()) }()
	if err := unpack(draft.Root); err != nil {
		return err
	}
	return draft.Publish(image.Image{Digest: l.Name, User: l.Config.User, WorkDir: l.Config.WorkDir, Env: l.Config.Env, SizeBytes: l.SizeBytes})
}

// Requirements returns the shared name of a checkpoint's runtime, and the CPU
// features without which it does not restore.
func (n *Node) Requirements(checkpoint string) (runtime string, cpu []string, err error) {
	recipe, err := n.Machines.CheckpointRecipe(checkpoint)
	if err != nil {
		return "", nil, err
	}
	return runtimePrefix + recipe.Runtime, recipe.CPU(), nil
}

// CPUFeatures returns this host's features, its architecture included.
func CPUFeatures() []string { return machine.CPUFeatures() }
