package control

import (
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// Details are a sandbox, and what /v1 does not show of it.
type Details struct {
	apiv1.Sandbox
	Caps    store.Caps
	Ingress Ingress
	// Headers has the names of its own headers, by host. A list leaves it out.
	Headers map[string][]string
}

// Search narrows and orders a list beyond what /v1 offers.
type Search struct {
	apiv1.SandboxFilter
	// Template selects those that were made from it.
	Template     Template
	CreatedSince time.Time
	OldestFirst  bool
}

// Template is what a sandbox is made from: an image, or else a snapshot.
type Template struct {
	Image, SnapshotID string
}

// Plan returns the limits of the caller's account.
func (m *Manager) Plan(c Caller) apiv1.Plan { return m.plans[c.account.Plan] }

// DescribeSandbox returns the details of a sandbox. It is not activity.
func (m *Manager) DescribeSandbox(c Caller, id string) (Details, error) {
	sb, err := findSandbox(m.db, c, id)
	if err != nil {
		return Details{}, err
	}
	d := viewDetails(sb)
	headers, err := m.openHeaders(sb)
	d.Headers = map[string][]string{}
	for _, h := range headers {
		d.Headers[h.Host] = append(d.Headers[h.Host], h.Header)
	}
	return d, err
}

// SearchSandboxes returns the caller's sandboxes.
func (m *Manager) SearchSandboxes(c Caller, s Search, p apiv1.Page) (apiv1.List[Details], error) {
	w, err := m.filterSandboxes(c, s.SandboxFilter)
	if err != nil {
		return apiv1.List[Details]{}, err
	}
	if s.Template != (Template{}) {
		w = w.Is("source_id", s.Template.SnapshotID).Match("image", s.Template.Image)
	}
	if !s.CreatedSince.IsZero() {
		w = w.CreatedSince(store.At(s.CreatedSince))
	}
	if s.OldestFirst {
		w = w.OldestFirst()
	}
	return page(m.db, store.Sandboxes, w, p, viewDetails)
}

// FindTemplate resolves a name that may be a snapshot's or an image's. A
// snapshot comes first, but for base. An image that is not stored must be a
// reference with a tag or path, so that a misspelt name pulls nothing.
func (m *Manager) FindTemplate(c Caller, ref string) (Template, error) {
	if ref == apiv1.BaseImage {
		return Template{Image: ref}, nil
	}
	switch s, err := findSnapshot(m.db, c, "", ref); {
	case err == nil && m.viewSnapshot(s).Status == apiv1.SnapshotDeleted: // An image of that name would lack its restrictions.
		return Template{}, fault.NotFound("template %.200q not found: its snapshot, %s, has expired or was deleted; take a new one", ref, s.ID)
	case err == nil:
		return Template{SnapshotID: s.ID}, nil
	case !fault.Is(err, apiv1.ErrNotFound):
		return Template{}, err
	}
	img, err := findImage(m.db, c, ref)
	switch {
	case !fault.Is(err, apiv1.ErrNotFound):
		return Template{Image: img.Name}, err
	case strings.ContainsAny(ref, ":/"):
		return Template{Image: ref}, nil
	}
	return Template{}, fault.NotFound("template %.200q not found: no snapshot or image has that name; make one with 'amberbox build', or give an image such as python:3.13", ref)
}

func viewDetails(sb store.Sandbox) Details {
	return Details{Sandbox: viewSandbox(sb), Caps: sb.Caps.V, Ingress: Ingress(sb.Ingress.V)}
}
