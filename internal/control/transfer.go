package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/store"
)

// ExportSnapshot writes a snapshot to w as an archive, which holds neither its
// stored env nor any secret. Every refusal comes before the first write.
func (m *Manager) ExportSnapshot(ctx context.Context, c Caller, ref string, w io.Writer) error {
	r, err := m.beginReading(ctx, c)
	if err != nil {
		return err
	}
	defer r.end()
	s, err := r.snapshot(ref, true)
	if err != nil {
		return err
	}
	if err := c.mayWrite(); err != nil && s.Checkpoint != "" { // memory holds the processes' env
		return err
	}
	return m.node.Export(ctx, node.Export{
		Holdings: s.Holdings, ImageName: s.Image, ImageDigest: s.ImageDigest, Settings: s.Settings.V, Ingress: archive.Ingress(s.Ingress.V),
	}, w)
}

// imported reports whether a snapshot came from an archive, not a sandbox.
func imported(s store.Snapshot) bool { return s.SandboxID == "" }

// unfinishedImports selects the records of imports that are under way, or were when a server died.
func unfinishedImports() store.Where {
	return store.Is("status", apiv1.SnapshotPending).Is("sandbox_id", "")
}

// ImportSnapshot makes an available snapshot of an untrusted archive, or else
// leaves nothing of it.
func (m *Manager) ImportSnapshot(ctx context.Context, c Caller, req apiv1.ImportSnapshot, stream io.Reader) (apiv1.Snapshot, error) {
	group, err := findGroup(m.db, c, req.GroupID)
	if err := cmp.Or(c.mayWrite(), err, checkName("snp", req.Name), m.needNode(), node.Shortage{Disk: m.node.Shortage().Disk}.Err()); err != nil {
		return apiv1.Snapshot{}, err
	}
	r, err := archive.NewReader(stream)
	if err != nil {
		return apiv1.Snapshot{}, err
	}
	defer r.Close()
	s, err := m.planImport(c, req, r.Manifest)
	if err != nil {
		return apiv1.Snapshot{}, err
	}
	s.Owner = store.Owner{AccountID: c.account.ID, GroupID: group.ID}

	defer m.locks.hold(s.ID)()
	err = m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) error {
		t, err := m.terms(tx, s.Owner)
		if err != nil {
			return err
		}
		return cmp.Or(m.requireCredit(tx, t), m.admitSnapshot(tx, t, 0), store.Snapshots.Insert(tx, &s))
	})
	if err != nil {
		return apiv1.Snapshot{}, err
	}
	done, err := m.receive(ctx, c, s, req.Name, r)
	if err != nil {
		m.abandonImport(s)
		if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			err = m.nodeFault("importing the snapshot", s.ID, err)
		}
		return apiv1.Snapshot{}, err
	}
	m.lapses.ring()
	return m.viewSnapshot(done), nil
}

// planImport returns the pending snapshot that a manifest asks for. It has no
// name yet, so that a restore by that name does not wait for an upload.
func (m *Manager) planImport(c Caller, req apiv1.ImportSnapshot, manifest archive.Manifest) (s store.Snapshot, err error) {
	s = store.Snapshot{Row: m.newRow("snp"), Kind: apiv1.KindFilesystem, Status: apiv1.SnapshotPending, Held: true, Node: m.self}
	switch hasProcesses := manifest.Recipe != nil; {
	case req.Processes == "true" && !hasProcesses:
		return s, errNoProcesses
	case req.Processes == "false" || !hasProcesses:
	case !c.key.Admin:
		return s, fault.New(apiv1.ErrForbidden, "only the admin key may import memory and processes; pass processes=false to import only the disk")
	default:
		s.Kind = apiv1.KindRuntime
	}
	s.Ingress.V = store.Ingress(manifest.Ingress)
	s.Settings.V, err = importedSettings(manifest.Settings, m.plans[c.account.Plan])
	if err := cmp.Or(err, Ingress(s.Ingress.V).check()); err != nil {
		return s, fault.Invalid("the archive's settings are refused: %v", err)
	}
	if s.Image = manifest.Image.Name; len(s.Image) > maxImageName || checkName("img", s.Image) != nil {
		return s, fault.Invalid("the archive is refused: %.100q is not the name of an image", s.Image)
	}
	s.Settings.V.Size = cmp.Or(req.Size, s.Settings.V.Size)
	s.Caps.V, err = choose("size", s.Settings.V.Size, m.sizes)
	return s, err
}

// These are the bounds that the API's schema puts on a create.
const (
	maxSeconds      = 100 * 365 * day
	maxStartCommand = 65536
	maxDefaultUser  = 256
	maxDefaultCwd   = 4096
	maxImageName    = 512 + len(importedSuffix)
)

// maxBounds is how many further policies an archive may bring.
const maxBounds = 32

// importedSettings checks an archive's settings as a create's are checked.
func importedSettings(s apiv1.Settings, plan apiv1.Plan) (_ apiv1.Settings, err error) {
	timers := []int64{s.TimeoutSeconds, s.IdleTimeoutSeconds, s.RetentionSeconds}
	longer := func(text string, limit int) bool { return utf8.RuneCountInString(text) > limit }
	switch {
	case slices.Min(timers) < 0 || slices.Max(timers) > maxSeconds:
		return s, errors.New("a timeout is out of range")
	case !slices.Contains([]string{apiv1.OnTimeoutTerminate, apiv1.OnTimeoutSuspend, apiv1.OnTimeoutShutdown}, s.OnTimeout):
		return s, errors.New("on_timeout is not terminate, suspend or shutdown")
	case s.StartCommand != nil && longer(*s.StartCommand, maxStartCommand),
		longer(s.Defaults.User, maxDefaultUser), longer(s.Defaults.Cwd, maxDefaultCwd):
		return s, errors.New("start_command or a default is too long")
	case len(s.NetworkBounds) > maxBounds:
		return s, errors.New("there are too many network_bounds")
	}
	all := policies(s)
	for i := range all {
		if all[i], err = policy.Normalize(all[i]); err != nil {
			return s, err
		}
	}
	s.NetworkPolicy, s.NetworkBounds = all[0], all[1:]
	capTimeout(&s, plan)
	return s, checkDefaults(&s.Defaults)
}

// importedSuffix marks an image that is not the one that has its name here.
const importedSuffix = " (imported)"

// receive has the node unpack an archive as the pending snapshot s, and makes that available.
func (m *Manager) receive(ctx context.Context, c Caller, s store.Snapshot, name string, r *archive.Reader) (store.Snapshot, error) {
	m.storing.RLock()
	defer m.storing.RUnlock()
	usable, err := m.usableImages(c, r.Manifest.Image.Digest)
	if len(usable) > 0 {
		err = m.fetchShared(usable[0])
	}
	if err != nil {
		return s, err
	}
	held, err := m.node.Import(ctx, r, node.Import{
		Holdings: snapshotHoldings(s), Size: NodeSize(s.Caps.V), Images: usable,
		Admit: func(held node.Imported) error { return m.growImport(c, s.ID, held) },
	})
	if err != nil {
		return s, err
	}
	s.ImageDigest, s.DiskBytes = held.Image, held.DiskBytes
	parcel, err := m.shipSnapshot(s)
	if err != nil {
		return s, m.nodeFault("storing the snapshot", s.ID, err)
	}
	return m.changeImport(s.ID, func(tx *store.Tx, s *store.Snapshot) (err error) {
		if img, err := findImage(tx, c, s.Image); err != nil || img.Digest != held.Image {
			s.Image = strings.TrimSuffix(s.Image, importedSuffix) + importedSuffix
		}
		s.Seq, s.CreatedAt, s.AvailableAt = m.db.NextSeq(), m.now(), m.now() // it is the newest of its name
		s.Name, s.Status, s.ImageDigest, s.Parcel = name, apiv1.SnapshotAvailable, held.Image, parcel
		s.ExpiresAt, err = m.expiry(m.plans[c.account.Plan], s.CreatedAt, apiv1.Expiry{})
		return err
	})
}

// usableImages returns digest if the caller has that image by name or in a snapshot.
func (m *Manager) usableImages(c Caller, digest string) ([]string, error) {
	names, namesErr := store.Images.Count(m.db, c.images().Is("digest", digest))
	snapshots, err := store.Snapshots.Count(m.db, c.scope().Is("image_digest", digest).Is("status", apiv1.SnapshotAvailable))
	if err := cmp.Or(namesErr, err); err != nil || names+snapshots == 0 {
		return nil, err
	}
	return []string{digest}, nil
}

// growImport records what an import holds, if the plan has room for it. An
// image that has no name, under which it would count, counts as part of the disk.
func (m *Manager) growImport(c Caller, id string, held node.Imported) error {
	_, err := m.changeImport(id, func(tx *store.Tx, s *store.Snapshot) error {
		names, err := store.Images.Count(tx, c.images().Is("digest", held.Image))
		if names == 0 {
			held.DiskBytes += held.ImageBytes
		}
		growth := held.DiskBytes + held.MemoryBytes - s.DiskBytes - s.MemoryBytes
		s.DiskBytes, s.MemoryBytes = held.DiskBytes, held.MemoryBytes
		return cmp.Or(err, admitBytes(tx, c.account.ID, m.plans[c.account.Plan], growth))
	})
	return err
}

// changeImport updates a pending import, and fails if that has been deleted.
func (m *Manager) changeImport(id string, change func(*store.Tx, *store.Snapshot) error) (s store.Snapshot, err error) {
	err = m.db.Write(store.Snapshots.Owning(id), func(tx *store.Tx) (err error) {
		s, err = store.Snapshots.Update(tx, id, func(s *store.Snapshot) error {
			if s.Status != apiv1.SnapshotPending {
				return fault.New(apiv1.ErrInvalidState, "snapshot %s was deleted while it was being imported", id)
			}
			return change(tx, s)
		})
		return err
	})
	return s, err
}

// abandonImport releases and forgets a failed import. Its lock must be held.
func (m *Manager) abandonImport(s store.Snapshot) {
	defer m.litter.ring() // for its image, if it got that far
	err := m.release(snapshotHoldings(s))
	if err == nil {
		err = m.db.Write(store.Within(s.AccountID), func(tx *store.Tx) error { return store.Snapshots.Delete(tx, unfinishedImports().Is("id", s.ID)) })
	}
	if err != nil {
		m.logFailure("removing a failed import", s.ID, err)
		_, err = m.changeImport(s.ID, func(_ *store.Tx, s *store.Snapshot) error { return m.endSnapshot(s) })
		m.logFailure("leaving a failed import to tidy", s.ID, err)
	}
}

// forgetImports drops the imports that an earlier server had begun, which
// leaves what they hold to the sweep.
func (m *Manager) forgetImports() error {
	return m.db.Write(store.Within("imports"), func(tx *store.Tx) error { return store.Snapshots.Delete(tx, unfinishedImports().On(m.self)) })
}
