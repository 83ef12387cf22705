package node

import (
	"context"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/layer"
)

// Comparison asks how the files of two snapshots of one image differ.
type Comparison struct {
	Image string // digest
	// From and To are snapshots. Empty means the bare image.
	From, To string
	// After is the path that the last comparison ended with, if any.
	After string
	Limit int
}

// Diff returns the paths that differ, as layer.Diff does.
func (n *Node) Diff(ctx context.Context, c Comparison) ([]apiv1.Change, error) {
	from, err := n.view(ctx, c.Image, c.From)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	to, err := n.view(ctx, c.Image, c.To)
	if err != nil {
		return nil, err
	}
	defer to.Close()
	return layer.Diff(ctx, from, to, c.After, c.Limit)
}

// view opens the files of a snapshot, or without one, of the image.
func (n *Node) view(ctx context.Context, digest, snapshot string) (*layer.View, error) {
	img, err := n.lower(digest)
	if err != nil {
		return nil, err
	}
	var upper, work string
	if snapshot != "" {
		upper, work = n.Disks.Layers(snapshot)
	}
	return img.Open(ctx, upper, work)
}

// lower returns a stored image, with all that has been learnt of it.
func (n *Node) lower(digest string) (*layer.Image, error) {
	img, err := n.Images.Get(digest)
	if err != nil {
		return nil, err
	}
	known, _ := n.lowers.LoadOrStore(digest, layer.NewImage(img.Root, archive.Config{User: img.User, WorkDir: img.WorkDir, Env: img.Env}))
	return known.(*layer.Image), nil
}
