package node

import (
	"context"
	"errors"
	"io"

	"github.com/amberbox/amberbox/internal/image"
)

// Image returns a stored image.
func (n *Node) Image(digest string) (image.Image, error) { return n.Images.Get(digest) }

// PullImage stores an image from a registry.
func (n *Node) PullImage(ctx context.Context, reference string, opts image.PullOptions) (image.Image, error) {
	return whileRoom(ctx, n, func(ctx context.Context) (image.Image, error) { return n.Images.Pull(ctx, reference, opts) })
}

// LoadImage stores the image in an archive.
func (n *Node) LoadImage(ctx context.Context, archive io.Reader) (image.Image, error) {
	return whileRoom(ctx, n, func(ctx context.Context) (image.Image, error) { return n.Images.Load(ctx, archive) })
}

// Prune removes the images whose digests keep does not name, and what deleted
// disks have left behind. No image may be stored meanwhile.
func (n *Node) Prune(keep map[string]bool) error {
	digests, err := n.Images.Digests()
	for _, digest := range digests {
		if !keep[digest] {
			n.pool.drain(func(s *shelf) bool { return s.image == digest })
			n.lowers.Delete(digest)
			err = errors.Join(err, n.Images.Remove(digest))
		}
	}
	return errors.Join(err, n.Disks.PruneQgroups())
}
