package node

import (
	"context"
	"encoding/json"
	"io"
	"runtime"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/layer"
)

// Export is a snapshot that is to be written as an archive.
type Export struct {
	Holdings
	ImageName, ImageDigest string
	Settings               apiv1.Settings
	Ingress                archive.Ingress
}

// Export writes an archive to w. If the disk cannot be packed, it fails before
// it has written anything.
func (n *Node) Export(ctx context.Context, e Export, w io.Writer) error {
	img, err := n.lower(e.ImageDigest)
	if err != nil {
		return err
	}
	files, err := n.view(ctx, e.ImageDigest, e.Volume)
	if err != nil {
		return err
	}
	defer files.Close()
	if err := files.CheckLimits(ctx); err != nil {
		return err
	}

	m := archive.Manifest{Architecture: runtime.GOARCH, Settings: e.Settings, Ingress: e.Ingress}
	if m.Image, err = img.Describe(ctx); err != nil {
		return err
	}
	m.Image.Name, m.Image.Digest = e.ImageName, e.ImageDigest
	if e.Checkpoint != "" {
		recipe, err := n.Machines.CheckpointRecipe(e.Checkpoint)
		if err != nil {
			return err
		}
		if m.Recipe, err = json.Marshal(recipe); err != nil {
			return err
		}
	}
	return archive.Write(w, m, func(trees *archive.Encoder) error {
		if err := img.Pack(ctx, trees); err != nil {
			return err
		}
		if err := files.Pack(ctx, trees); err != nil || e.Checkpoint == "" {
			return err
		}
		return layer.PackCheckpoint(ctx, trees, n.Machines.CheckpointDir(e.Checkpoint))
	})
}
