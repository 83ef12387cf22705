package node

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/layer"
)

// draftSuffix marks a volume that a transfer is using. No record names it, so a
// Sweep removes it after a crash.
const draftSuffix = ".draft"

// A parcel has a stream for each of its trees, named for the tree and beginning with a label.
type label struct {
	// Name is that of a shared thing, or of the image that a disk lies over.
	Name      string         `json:"name,omitzero"`
	Config    archive.Config `json:"config,omitzero"`
	SizeBytes int64          `json:"size_bytes,omitzero"`
	// Recipe is a checkpoint's, as it is stored.
	Recipe jsontext.Value `json:"recipe,omitzero"`
}

// Upload says what goes into a parcel.
type Upload struct {
	ID string
	// Volume is a snapshot, or a disk that nothing writes to meanwhile. Checkpoint may be empty.
	Holdings
	Image string // digest
	// Base is a parcel whose data may be reused. One that is damaged or missing is ignored.
	Base depot.Ref
}

// Upload puts a volume and its checkpoint in the object store.
func (n *Node) Upload(ctx context.Context, u Upload) (_ depot.Receipt, err error) {
	isSnapshot, err := n.Disks.IsSnapshot(u.Volume)
	if err != nil || u.Volume == "" {
		return depot.Receipt{}, fmt.Errorf("upload volume %q: %w", u.Volume, cmp.Or(err, fs.ErrNotExist))
	}
	snapshot := u.Volume
	if !isSnapshot { // only a snapshot's extents tell what has changed
		snapshot = ids.New("tmp") + draftSuffix
		if err := n.Disks.Snapshot(u.Volume, snapshot); err != nil {
			return depot.Receipt{}, err
		}
		defer func() { err = errors.Join(err, n.Disks.Remove(snapshot)) }()
	}
	files, err := n.view(ctx, u.Image, snapshot)
	if err != nil {
		return depot.Receipt{}, err
	}
	defer files.Close()
	files.Stamp(n.Disks.ID())
	return n.Depot.Upload(ctx, u.ID, u.Base, func(w *depot.Writer) error {
		if err := addTree(ctx, w, archive.DiskTree, label{Name: u.Image}, files.Pack); err != nil || u.Checkpoint == "" {
			return err
		}
		recipe, err := n.Machines.StoredRecipe(u.Checkpoint)
		if err != nil {
			return err
		}
		return addTree(ctx, w, archive.CheckpointTree, label{Recipe: recipe}, func(ctx context.Context, e *archive.Encoder) error {
			return layer.PackCheckpoint(ctx, e, n.Machines.CheckpointDir(u.Checkpoint))
		})
	})
}

func addTree(ctx context.Context, w *depot.Writer, tree archive.Tree, l label, pack func(context.Context, *archive.Encoder) error) error {
	return w.Add(string(tree), func(s *depot.Stream) error {
		e := archive.NewBlockEncoder(s)
		if err := e.Record(l); err != nil {
			return err
		}
		s.Cut()
		return pack(ctx, e)
	})
}

// Download says what to make of a parcel.
type Download struct {
	From depot.Ref
	// Without a Checkpoint, the parcel's is not fetched.
	Holdings
	Image string // digest
	// Disk makes Volume a disk instead of a snapshot. As with a clone, what it
	// starts with does not count against its quota.
	Disk bool
}

// Download durably makes a volume and its checkpoint. The volume appears last
// and whole. One that exists is kept; a snapshot then gets the checkpoint if it lacks that.
func (n *Node) Download(ctx context.Context, d Download) error {
	hasVolume := n.Has(d.Volume)
	if hasVolume && (d.Checkpoint == "" || n.Machines.HasCheckpoint(d.Checkpoint)) {
		return nil
	}
	if hasVolume && d.Disk {
		return fmt.Errorf("disk %s is here without its checkpoint, and may have changed since; release it first", d.Volume)
	}
	return n.fetch(ctx, d.From, func(ctx context.Context, p *depot.Parcel) (err error) {
		if hasVolume {
			return n.downloadCheckpoint(ctx, p, d.Checkpoint)
		}
		draft := d.Volume + draftSuffix
		defer func() { err = errors.Join(err, n.Disks.Remove(draft)) }()
		if err := n.downloadDisk(ctx, p, d.Image, draft); err != nil {
			return err
		}
		if err := n.downloadCheckpoint(ctx, p, d.Checkpoint); err != nil {
			return err
		}
		if d.Disk {
			return n.Disks.Create(d.Volume, draft)
		}
		return n.Disks.Snapshot(draft, d.Volume)
	})
}

// fetch passes a parcel to use, which is ended if the host runs short of disk.
func (n *Node) fetch(ctx context.Context, from depot.Ref, use func(context.Context, *depot.Parcel) error) error {
	if err := (Shortage{Disk: n.Shortage().Disk}).Err(); err != nil {
		return err
	}
	_, err := whileRoom(ctx, n, func(ctx context.Context) (*depot.Parcel, error) {
		p, err := n.Depot.Fetch(ctx, from)
		if err != nil {
			return nil, err
		}
		return p, use(ctx, p)
	})
	return err
}

func (n *Node) downloadDisk(ctx context.Context, p *depot.Parcel, image, disk string) error {
	if err := n.Disks.Remove(disk); err != nil {
		return err
	}
	return readTree(ctx, p, archive.DiskTree, image, func(_ label, unpack func(dir string) error) error {
		if err := n.Disks.Create(disk, ""); err != nil {
			return err
		}
		upper, _ := n.Disks.Layers(disk)
		return unpack(upper)
	})
}

func (n *Node) downloadCheckpoint(ctx context.Context, p *depot.Parcel, checkpoint string) error {
	if checkpoint == "" {
		return nil
	}
	return readTree(ctx, p, archive.CheckpointTree, "", func(l label, unpack func(dir string) error) error {
		return n.Machines.ReceiveCheckpoint(checkpoint, l.Recipe, unpack)
	})
}

// readTree passes use the label of a tree, which must have that name, and the way to its files.
func readTree(ctx context.Context, p *depot.Parcel, tree archive.Tree, name string, use func(l label, unpack func(dir string) error) error) error {
	return p.Read(ctx, string(tree), func(r io.Reader) error {
		d := archive.NewDecoder(r)
		var l label
		if err := d.Record(&l); err != nil {
			return err
		}
		if l.Name != name {
			return fmt.Errorf("%w: the parcel's %s is of %s, not of %s", depot.ErrCorrupt, tree, l.Name, name)
		}
		return use(l, func(dir string) error {
			return layer.Unpack(d, tree, dir, func(int64) error { return context.Cause(ctx) })
		})
	})
}

// Has reports whether a disk or snapshot is here.
func (n *Node) Has(volume string) bool { return volume != "" && n.Disks.Exists(volume) }

// Volumes lists the disks and snapshots, the pool's included, but none that is still arriving.
func (n *Node) Volumes() ([]string, error) {
	names, err := n.Disks.List()
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, draftSuffix) }), err
}
