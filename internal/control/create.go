package control

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// origin is where new sandboxes come from: an image, or else a snapshot whose
// lock the caller shares.
type origin struct {
	group    string
	image    string
	snapshot *store.Snapshot
	source   *source
	head     string // the parent of their first snapshots
	extras   Extras
	// capture, if set, makes the snapshot's contents once the sandboxes are admitted.
	capture func() error
}

// birth is a sandbox that has been admitted, with what the node needs to start it.
type birth struct {
	sandbox store.Sandbox
	spec    node.Spec
	tenant  node.Tenant
}

// CreateSandbox starts a sandbox from an image or a snapshot, and returns once
// it takes commands. With an idempotency key that has been used, it returns
// that request's sandbox and reports so.
func (m *Manager) CreateSandbox(ctx context.Context, c Caller, req apiv1.CreateSandbox, idempotencyKey string) (_ apiv1.Sandbox, replayed bool, _ error) {
	return m.CreateSandboxWith(ctx, c, req, Extras{}, idempotencyKey)
}

// CreateSandboxWith is CreateSandbox with extras.
func (m *Manager) CreateSandboxWith(ctx context.Context, c Caller, req apiv1.CreateSandbox, x Extras, idempotencyKey string) (_ apiv1.Sandbox, replayed bool, _ error) {
	if err := cmp.Or(c.mayWrite(), checkOverrides(req.Overrides)); err != nil {
		return apiv1.Sandbox{}, false, err
	}
	for {
		sb, replayed, err := m.tryCreate(ctx, c, req, x, idempotencyKey)
		if !errors.Is(err, errKeyTaken) {
			return sb, replayed, err
		}
	}
}

func (m *Manager) tryCreate(ctx context.Context, c Caller, req apiv1.CreateSandbox, x Extras, idempotencyKey string) (_ apiv1.Sandbox, replayed bool, _ error) {
	once, err := m.once(c, idempotencyKey, "create", req, x)
	if err != nil {
		return apiv1.Sandbox{}, false, err
	}
	defer once.done()
	if once.replayed() {
		sb, err := m.GetSandbox(c, once.results[0])
		return sb, true, err
	}

	if err := cmp.Or(m.needNode(), m.relieve().Err()); err != nil {
		return apiv1.Sandbox{}, false, err
	}
	from, release, err := m.originOf(ctx, c, req)
	if err != nil {
		return apiv1.Sandbox{}, false, err
	}
	defer release()
	from.extras = x
	born, err := m.launch(c, from, req.Size, []apiv1.Overrides{req.Overrides}, once)
	if err != nil {
		return apiv1.Sandbox{}, false, err
	}
	return viewSandbox(born[0]), false, nil
}

func checkOverrides(o apiv1.Overrides) error {
	return cmp.Or(checkName("sbx", o.Name), checkMetadata(o.Metadata), checkEnv(o.Env), checkDefaults(o.Defaults))
}

// originOf finds what req starts from: it pulls an image that is not stored,
// and waits for a snapshot that is pending and keeps it until release.
func (m *Manager) originOf(ctx context.Context, c Caller, req apiv1.CreateSandbox) (from origin, release func(), err error) {
	group, err := findGroup(m.db, c, req.GroupID)
	if err != nil {
		return from, nil, err
	}
	if req.SnapshotID == "" {
		from = origin{group: group.ID, image: cmp.Or(req.Image, apiv1.BaseImage)}
		return from, func() {}, m.ensureImage(ctx, c, from.image)
	}
	if req.Image != "" {
		return from, nil, fault.Invalid("give image or snapshot_id, not both; a snapshot has its image")
	}
	snapshot, release, err := m.holdSnapshot(c, group.ID, req.SnapshotID)
	if err != nil {
		return from, nil, err
	}
	if req.GroupID != "" && group.ID != snapshot.GroupID {
		release()
		return from, nil, fault.New(apiv1.ErrConflict, "a restore stays in its snapshot's group, %s; leave group_id out", snapshot.GroupID)
	}
	if from, err = m.snapshotOrigin(snapshot); err != nil {
		release()
	}
	return from, release, err
}

func (m *Manager) snapshotOrigin(s store.Snapshot) (origin, error) {
	env, err := m.vault.openEnv(s.Env)
	return origin{group: s.GroupID, snapshot: &s, head: s.ID, source: &source{
		processes: s.Kind == apiv1.KindRuntime, imported: imported(s), settings: s.Settings.V, env: env,
	}}, err
}

// launch makes one sandbox for each request: all of them, or none.
func (m *Manager) launch(c Caller, from origin, size string, reqs []apiv1.Overrides, once *once) ([]store.Sandbox, error) {
	births := make([]birth, len(reqs))
	names := make([]string, len(reqs))
	for i := range births {
		names[i] = ids.New("sbx")
		defer m.locks.hold(names[i])()
	}
	unclaim := func() {
		for i, b := range births {
			if births[i] = (birth{}); b.sandbox.Machine != "" {
				m.letGo(holdings(b.sandbox))
			}
		}
	}
	err := m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) (err error) {
		unclaim() // if this is a second try
		if err := once.remember(tx, names...); err != nil {
			return err
		}
		for i, req := range reqs {
			if births[i], err = m.admit(tx, c, names[i], from, size, req); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		unclaim()
		return nil, err
	}

	if err = m.startAll(from, births); err != nil {
		err = m.nodeFault("starting the sandbox", names[0], err)
	}
	born := make([]store.Sandbox, len(births))
	if err == nil {
		err = m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) (err error) {
			for i, name := range names {
				if born[i], err = m.moveIn(tx, name, step{to: apiv1.Running}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err != nil {
		once.forget() // first, so that a retry on another node finds no failed sandbox under it
		for _, name := range names {
			m.fail(name, err.Error())
		}
		return nil, err
	}
	for i, sb := range born {
		m.beginRun(sb, births[i].spec.Checkpoint == "")
	}
	return born, nil
}

func (m *Manager) startAll(from origin, births []birth) error {
	if from.capture != nil {
		if err := from.capture(); err != nil {
			return err
		}
	}
	var starts errgroup.Group
	for _, b := range births {
		starts.Go(func() error { return m.start(b.sandbox, b.spec, b.tenant) })
	}
	return starts.Wait()
}

// admit records a new sandbox if its terms have room for it. The birth names
// what was claimed for it even if there is an error.
func (m *Manager) admit(tx *store.Tx, c Caller, id string, from origin, size string, req apiv1.Overrides) (b birth, err error) {
	sb := &b.sandbox
	*sb = store.Sandbox{
		Row:   store.Row{ID: id, CreatedAt: m.now()},
		Owner: store.Owner{AccountID: c.account.ID, GroupID: from.group},
		Name:  req.Name, Status: apiv1.Provisioning, BootCount: 1, Node: m.self,
	}
	t, err := m.terms(tx, sb.Owner)
	if err != nil {
		return b, err
	}
	r, err := resolve(size, req, from.source, t.group.DefaultPolicy.V, t.plan)
	if err != nil {
		return b, err
	}
	created := "from the image " + from.image
	if s := from.snapshot; s != nil {
		sb.Heritage, sb.ParentID, sb.HeadID, sb.BaseBytes = s.Heritage, s.SandboxID, from.head, s.DiskBytes
		sb.Parcel = s.Parcel
		b.spec.Snapshot, b.spec.Passing, created = s.ID, from.source.fork, "as a fork of "+s.SandboxID
		if !from.source.fork {
			sb.SourceID, created = s.ID, "from the snapshot "+s.ID
		}
	} else {
		img, err := findImage(tx, c, from.image)
		if err != nil {
			return b, err
		}
		sb.Image, sb.ImageDigest = img.Name, img.Digest
	}
	if from.snapshot == nil || size != "" && !r.processes {
		if sb.Caps.V, err = choose("size", r.settings.Size, m.sizes); err != nil {
			return b, err
		}
	}
	sb.Settings.V, sb.Metadata.V, sb.Inherited.V, sb.Headers = r.settings, req.Metadata, r.inherited, r.headers
	if err := cmp.Or(m.setEnv(sb, r.env), setSecrets(tx, sb, r.secrets), m.addExtras(c, sb, from.extras), m.admitNew(tx, t, r.settings.Size)); err != nil {
		return b, err
	}
	if b.tenant, err = m.tenant(tx, *sb); err != nil {
		return b, err
	}

	b.spec.Image, b.spec.Size = sb.ImageDigest, NodeSize(sb.Caps.V)
	if r.processes {
		b.spec.Checkpoint = b.spec.Snapshot
	}
	claim := m.node.Claim(b.spec)
	sb.Machine, sb.Disk = claim.Machine, claim.Disk
	err = errors.Join(store.Sandboxes.Insert(tx, sb), store.SetLabels(tx, id, req.Metadata), m.logEvent(tx, id, apiv1.EventCreated, created))
	if r.widened {
		err = errors.Join(err, m.logPolicy(tx, id, true, from.source.settings.NetworkPolicy, r.settings.NetworkPolicy))
	}
	return b, err
}

func (m *Manager) setEnv(sb *store.Sandbox, env map[string]string) (err error) {
	sb.EnvKeys.V = slices.Sorted(maps.Keys(env))
	sb.Env, err = m.vault.sealEnv(env)
	return err
}

// fail ends a sandbox that did not start. Its lock must be held.
func (m *Manager) fail(id, reason string) {
	_, err := m.move(id, step{to: apiv1.Failed, reason: reason})
	if !fault.Is(err, apiv1.ErrInvalidState) { // overtaken by a delete
		m.logFailure("recording a failed start", id, err)
	}
	m.logFailure("teardown", id, m.teardown(id))
}
