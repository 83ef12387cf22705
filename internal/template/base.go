package template

import (
	"context"
	"fmt"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// A base is what FROM names.
type base struct {
	key   string // stands for its disk
	image apiv1.Defaults
	// settings are those that a sandbox from it gets with the request's restrictions.
	settings apiv1.Settings
}

// findBase makes the next sandbox start from what from names: a stored image,
// else a snapshot of the group, else an image to pull.
func (b *builder) findBase(ctx context.Context, from string) (found base, err error) {
	parent, err := b.findParent(ctx, from)
	if err != nil {
		return found, err
	}
	if b.image = from; parent != nil {
		b.snapshot = parent.ID
	}
	// A trial sandbox has the server pull the image, and judge and complete the settings before any step runs.
	err = b.withSandbox(ctx, apiv1.CreateSandbox{Overrides: apiv1.Overrides{Restrictions: b.Restrictions}}, func(box *apiv1.Sandbox) error {
		found.settings = box.Settings
		return nil
	})
	if err != nil {
		return found, err
	}
	if len(found.settings.NetworkBounds) > 0 {
		return found, fmt.Errorf("%s is bound by several network policies; name the template's own with --allow or --network", from)
	}
	b.Size = found.settings.Size
	if parent == nil {
		image, err := b.api.Image(ctx, from)
		if err != nil {
			return found, err
		}
		b.image, found.key, found.image = image.ID, image.Digest, *image.Defaults
		return found, nil
	}
	if parent, err = b.api.Snapshot(ctx, parent.ID); err != nil {
		return found, err
	}
	if parent.ImageDefaults == nil {
		return found, fmt.Errorf("the snapshot %s is %s", from, parent.Status)
	}
	if parent.StartCommand != nil && b.StartCommand == "" {
		b.Notef("The start command of %s is not carried on; give --start-command to have one.", from)
	}
	found.key, found.image = parent.ID, *parent.ImageDefaults
	return found, nil
}

// findParent returns the newest snapshot of a name, unless an image has that name.
func (b *builder) findParent(ctx context.Context, name string) (*apiv1.Snapshot, error) {
	if _, err := b.api.Image(ctx, name); !client.IsType(err, apiv1.ErrNotFound) {
		return nil, err
	}
	// One that has ended is returned too: a public image of its name must not take its place.
	parent, err := b.newest(ctx, apiv1.SnapshotFilter{Name: name})
	if parent == nil && err == nil {
		b.Notef("The server has no image or template %s, and pulls it.", name)
	}
	return parent, err
}

// newest returns the first of the group's snapshots that pass a filter, or nil.
func (b *builder) newest(ctx context.Context, filter apiv1.SnapshotFilter) (*apiv1.Snapshot, error) {
	filter.GroupID = b.Group
	for s, err := range b.api.Snapshots(ctx, filter) {
		return &s, err
	}
	return nil, nil
}
