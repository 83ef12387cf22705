package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/netip"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/store"
)

// images selects the images that c may use: its account's, and base.
func (c Caller) images() store.Where { return store.Where{}.In("account_id", c.account.ID, "") }

func findImage(q store.Querier, c Caller, ref string) (store.Image, error) {
	column := "name"
	if ids.Has("img", ref) {
		column = "id"
	}
	img, err := store.Images.Newest(q, c.images().Is(column, ref))
	return img, found(err, "image", ref)
}

// ensureImage pulls an image that the caller's account does not have.
func (m *Manager) ensureImage(ctx context.Context, c Caller, ref string) error {
	missing := func() (bool, error) {
		_, err := findImage(m.db, c, ref)
		return fault.Is(err, apiv1.ErrNotFound) && !ids.Has("img", ref) && ref != apiv1.BaseImage, err
	}
	if pull, err := missing(); !pull {
		return err
	}
	defer m.locks.hold(c.account.ID + " pulls " + ref)() // creates that come at once share one pull
	if pull, err := missing(); !pull {
		return err
	}
	_, err := m.pull(ctx, c, apiv1.PullImage{Reference: ref}, nil)
	if fault.Is(err, apiv1.ErrRuntime) {
		return fault.NotFound("there is no image %q here, and it could not be pulled: %v", ref, err)
	}
	return err
}

// PullImage stores an image from a registry, and reports progress if it is not nil.
func (m *Manager) PullImage(ctx context.Context, c Caller, req apiv1.PullImage, progress func(done, total int64)) (apiv1.Image, error) {
	if err := c.mayManage(); err != nil {
		return apiv1.Image{}, err
	}
	return m.pull(ctx, c, req, progress)
}

func (m *Manager) pull(ctx context.Context, c Caller, req apiv1.PullImage, progress func(done, total int64)) (apiv1.Image, error) {
	opts := image.PullOptions{Username: req.Username, Password: req.Password, Progress: progress}
	if !c.key.Admin { // a reference must not become a way into the host's own network
		opts.AllowAddr = func(addr netip.Addr) bool { return policy.Special(addr, nil) == nil }
	}
	return m.storeImage(c, cmp.Or(req.Name, req.Reference), func() (image.Image, error) { return m.node.PullImage(ctx, req.Reference, opts) })
}

// LoadImage stores the image in an archive under a name.
func (m *Manager) LoadImage(ctx context.Context, c Caller, name string, archive io.Reader) (apiv1.Image, error) {
	if err := c.mayManage(); err != nil {
		return apiv1.Image{}, err
	}
	return m.storeImage(c, name, func() (image.Image, error) { return m.node.LoadImage(ctx, archive) })
}

func (m *Manager) storeImage(c Caller, name string, fetch func() (image.Image, error)) (apiv1.Image, error) {
	if name == apiv1.BaseImage {
		return apiv1.Image{}, fault.Invalid("the name %s is the server's own image; choose another", name)
	}
	if err := cmp.Or(checkName("img", name), m.needNode(), node.Shortage{Disk: m.node.Shortage().Disk}.Err()); err != nil {
		return apiv1.Image{}, err
	}
	img, err := m.nameImage(c.account.ID, m.plans[c.account.Plan], name, true, fetch)
	return viewImage(img), err
}

// SetBaseImage makes what fetch stores the image base. Unless it is to replace
// one, it yields to a base that another node has set meanwhile.
func (m *Manager) SetBaseImage(fetch func() (image.Image, error), replace bool) error {
	_, err := m.nameImage("", apiv1.Plan{}, apiv1.BaseImage, replace, fetch)
	return err
}

// FetchBaseImage is like BaseImage, and has the image on this host when it returns.
func (m *Manager) FetchBaseImage() (string, error) {
	digest, err := m.BaseImage()
	if digest != "" {
		err = m.fetchShared(digest)
	}
	return digest, err
}

// BaseImage returns the digest of base, which is empty until there is one.
func (m *Manager) BaseImage() (string, error) {
	img, err := store.Images.Newest(m.db, store.Is("account_id", "").Is("name", apiv1.BaseImage))
	if errors.Is(err, store.ErrNotFound) {
		err = nil
	}
	return img.Digest, err
}

// nameImage points an account's name at what fetch stores.
func (m *Manager) nameImage(accountID string, plan apiv1.Plan, name string, replace bool, fetch func() (image.Image, error)) (store.Image, error) {
	defer m.litter.ring() // for the image that loses the name, or is refused
	m.storing.RLock()
	defer m.storing.RUnlock()
	stored, err := fetch()
	if err != nil {
		return store.Image{}, err
	}
	if _, err := m.shipShared(stored.Digest); err != nil {
		return store.Image{}, m.nodeFault("storing the image", name, err)
	}
	img := store.Image{Row: m.newRow("img"), AccountID: accountID, Name: name, Digest: stored.Digest, SizeBytes: stored.SizeBytes}
	err = m.db.Write(store.Within(accountID), func(tx *store.Tx) error {
		named := store.Is("account_id", accountID).Is("name", name)
		if same, err := store.Images.Newest(tx, named); err == nil && (same.Digest == img.Digest || !replace) {
			img = same
			return nil
		}
		return cmp.Or(store.Images.Delete(tx, named), admitBytes(tx, accountID, plan, img.SizeBytes), store.Images.Insert(tx, &img))
	})
	return img, err
}

// GetImage returns an image by id or name.
func (m *Manager) GetImage(c Caller, ref string) (apiv1.Image, error) {
	img, err := findImage(m.db, c, ref)
	view := viewImage(img)
	if err == nil {
		view.Defaults, err = m.imageDefaults(img.Digest)
	}
	return view, err
}

func (m *Manager) imageDefaults(digest string) (*apiv1.Defaults, error) {
	if m.cluster != nil {
		p, err := sharedParcel(m.db, digest)
		return p.Facts.V.Defaults, err
	}
	return m.readDefaults(digest)
}

func (m *Manager) readDefaults(digest string) (*apiv1.Defaults, error) {
	img, err := m.node.Image(digest)
	d := &apiv1.Defaults{User: img.User, Cwd: img.WorkDir, Env: map[string]string{}}
	for _, pair := range img.Env {
		name, value, _ := strings.Cut(pair, "=")
		d.Env[name] = value
	}
	return d, err
}

// ListImages returns the images that the caller can use.
func (m *Manager) ListImages(c Caller, p apiv1.Page) (apiv1.List[apiv1.Image], error) {
	return page(m.db, store.Images, c.images(), p, viewImage)
}

// DeleteImage removes an image's name. Its files stay for as long as a sandbox
// or snapshot needs them.
func (m *Manager) DeleteImage(c Caller, ref string) (apiv1.Deleted, error) {
	img, err := findImage(m.db, c, ref)
	if err := cmp.Or(c.mayManage(), err); err != nil {
		return apiv1.Deleted{}, err
	}
	if img.AccountID == "" {
		return apiv1.Deleted{}, fault.New(apiv1.ErrForbidden, "base cannot be deleted; the operator can replace it with --base-image")
	}
	defer m.litter.ring()
	return apiv1.Deleted{Object: "image", ID: img.ID, Deleted: true},
		m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) error { return store.Images.Delete(tx, store.Is("id", img.ID)) })
}

// unpin has an image that has lost its name removed, now that one sandbox or
// snapshot less needs it.
func (m *Manager) unpin(digest string) {
	if _, err := store.Images.Newest(m.db, store.Is("digest", digest)); errors.Is(err, store.ErrNotFound) {
		m.litter.ring()
	}
}

func viewImage(i store.Image) apiv1.Image {
	return apiv1.Image{Object: "image", ID: i.ID, Name: i.Name, Digest: i.Digest, SizeBytes: i.SizeBytes, CreatedAt: i.CreatedAt.Time()}
}
