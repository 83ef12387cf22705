package node

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/layer"
	"github.com/amberbox/amberbox/internal/machine"
)

const (
	// maxImportedImage and maxImportedImageSteps bound an image's bytes, and its
	// files and their pieces together.
	maxImportedImage      = 128 << 30
	maxImportedImageSteps = 8_000_000
	// admitEvery is how much an import writes between two calls of Admit.
	admitEvery = 32 << 20
)

// Import says where an archive goes.
type Import struct {
	// Holdings name the snapshot to make. Without a Checkpoint, the archive's is dropped.
	Holdings
	Size Size
	// Images are digests that the importer may use. One of them stands in for the
	// archive's image if it is the same. Otherwise that is known by its fingerprint.
	Images []string
	// Admit is told what the import holds so far, as it grows, and may refuse it.
	Admit func(Imported) error
}

// Imported is what an import holds.
type Imported struct {
	Image                              string // digest
	ImageBytes, DiskBytes, MemoryBytes int64
}

// Import makes a durable snapshot of the rest of an untrusted archive. No image
// is stored unless all of the archive is sound, and none may be pruned meanwhile.
// After an error, the holdings must be released.
func (n *Node) Import(ctx context.Context, r *archive.Reader, to Import) (Imported, error) {
	return whileRoom(ctx, n, func(ctx context.Context) (Imported, error) {
		i := &importer{Import: to, node: n, archive: r}
		err := i.run(ctx)
		return i.held, err
	})
}

type importer struct {
	Import
	node       *Node
	archive    *archive.Reader
	held       Imported
	unadmitted int64
	imageSteps int
}

func (i *importer) run(ctx context.Context) (err error) {
	n := i.node
	recipe, err := i.checkHost()
	if err != nil {
		return err
	}
	var draft *image.Draft
	if i.held.Image, err = i.identifyImage(ctx); err != nil {
		return err
	}
	if _, err = n.Images.Get(i.held.Image); fault.Is(err, apiv1.ErrNotFound) {
		draft, err = n.Images.NewDraft()
	}
	if err != nil {
		return err
	}
	imageDir := ""
	if draft != nil {
		defer func() { err = errors.Join(err, draft.Discard()) }()
		imageDir = draft.Root
	}

	if err := i.read(ctx, archive.ImageTree, imageDir, &i.held.ImageBytes, maxImportedImage); err != nil {
		return err
	}
	if err := i.readDisk(ctx); err != nil {
		return err
	}
	if err := i.readCheckpoint(ctx, recipe); err != nil {
		return err
	}
	if err := i.archive.Finish(); err != nil {
		return err
	}
	if err := i.Admit(i.held); err != nil {
		return err
	}
	if _, err := n.Persist(Holdings{Checkpoint: i.Checkpoint}); err != nil || draft == nil {
		return err
	}
	config := i.archive.Manifest.Image.Config
	return draft.Publish(image.Image{Digest: i.held.Image, User: config.User, WorkDir: config.WorkDir, Env: config.Env, SizeBytes: i.held.ImageBytes})
}

// checkHost refuses an archive that cannot run here, and returns the recipe of
// the checkpoint, if that is wanted.
func (i *importer) checkHost() (recipe machine.Recipe, err error) {
	m := i.archive.Manifest
	if m.Architecture != runtime.GOARCH {
		return recipe, fault.Invalid("the archive is for %.20q, and this server runs %s", m.Architecture, runtime.GOARCH)
	}
	if i.Checkpoint == "" {
		return recipe, nil
	}
	if recipe, err = i.node.Machines.AcceptRecipe(m.Recipe, i.Size.Limits); err != nil {
		err = fault.New(apiv1.ErrConflict, "the archive's processes cannot go on here, because %.500v; pass processes=false to import only the disk", err)
	}
	return recipe, err
}

// identifyImage returns the digest that the archive's image has here. The
// archive has yet to prove it, by holding the files of that fingerprint.
func (i *importer) identifyImage(ctx context.Context) (string, error) {
	claimed := i.archive.Manifest.Image
	if !slices.Contains(i.Images, claimed.Digest) {
		return claimed.Fingerprint, nil
	}
	img, err := i.node.lower(claimed.Digest)
	if err != nil {
		return "", err
	}
	if stored, err := img.Describe(ctx); err != nil || stored.Fingerprint != claimed.Fingerprint {
		return claimed.Fingerprint, err
	}
	return claimed.Digest, nil
}

// readDisk fills a disk, whose writes count against the pool's allowance, and
// captures it. No record names that disk, so a Sweep removes it after a crash.
func (i *importer) readDisk(ctx context.Context) (err error) {
	disks, disk := i.node.Disks, ids.New("tmp")
	defer func() { err = errors.Join(err, disks.Remove(disk)) }()
	if err := disks.Create(disk, ""); err != nil {
		return err
	}
	upper, _ := disks.Layers(disk)
	if err := i.read(ctx, archive.DiskTree, upper, &i.held.DiskBytes, i.Size.DiskBytes); err != nil {
		return err
	}
	return disks.Snapshot(disk, i.Volume)
}

func (i *importer) readCheckpoint(ctx context.Context, recipe machine.Recipe) error {
	// A checkpoint holds the kernel's state and the deleted files that were open, too.
	limit := 2*i.Size.MemoryBytes + i.Size.DiskBytes
	switch {
	case i.archive.Manifest.Recipe == nil:
		return nil
	case i.Checkpoint == "": // its size may be larger than this one
		return i.read(ctx, archive.CheckpointTree, "", new(int64), max(limit, maxImportedImage))
	}
	dir, err := i.node.Machines.NewCheckpoint(i.Checkpoint, recipe)
	if err != nil {
		return err
	}
	return i.read(ctx, archive.CheckpointTree, dir, &i.held.MemoryBytes, limit)
}

// read unpacks the next tree into dir, or only checks it if dir is empty, and
// counts its bytes into used.
func (i *importer) read(ctx context.Context, tree archive.Tree, dir string, used *int64, limit int64) error {
	charge := func(bytes int64) error {
		if *used += bytes; *used > limit {
			return fault.New(apiv1.ErrTooLarge, "the archive's %s is over the limit of %s%s", tree, humanize.IBytes(uint64(limit)), waysOut[tree])
		}
		if tree == archive.ImageTree {
			if i.imageSteps++; i.imageSteps > maxImportedImageSteps {
				return fault.New(apiv1.ErrTooLarge, "the archive's image holds too many files")
			}
		}
		if i.unadmitted += bytes; i.unadmitted < admitEvery {
			return ctx.Err()
		}
		i.unadmitted = 0
		return cmp.Or(ctx.Err(), i.Admit(i.held))
	}
	if dir == "" {
		return i.archive.ReadTree(tree, archive.Discard, charge)
	}
	return layer.Unpack(i.archive, tree, dir, charge)
}

var waysOut = map[archive.Tree]string{
	archive.DiskTree:       "; pass a larger size",
	archive.CheckpointTree: "; pass processes=false to import only the disk",
}
