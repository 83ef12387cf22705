package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// MaxPorts is how many ports of one sandbox may have a URL.
const MaxPorts = 64

// PreviewURL returns the URL whose host starts with a label.
type PreviewURL func(label string) string

// ExposePort gives a port a URL, unless it has one. It wakes nothing.
func (m *Manager) ExposePort(c Caller, id string, req apiv1.ExposePort, url PreviewURL) (_ apiv1.Port, existed bool, _ error) {
	var p store.Port
	err := m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) error {
		sb, err := findSandbox(tx, c, id)
		if err := cmp.Or(c.mayWrite(), err); err != nil {
			return err
		}
		if ended(sb) {
			return wrongState(sb)
		}
		ports := store.Is("sandbox_id", id)
		if p, err = store.Ports.Newest(tx, ports.Is("port", req.Port)); !errors.Is(err, store.ErrNotFound) {
			existed = true
			return err
		}
		if err := below(tx, store.Ports, ports, MaxPorts, "a sandbox exposes %d ports at most; remove one first"); err != nil {
			return err
		}
		label := fmt.Sprintf("%d-%s", req.Port, strings.ToLower(rand.Text()))
		p = store.Port{Row: m.newRow("prt"), SandboxID: id, Port: req.Port, Hash: hashKey(label), Label: m.vault.seal([]byte(label))}
		return store.Ports.Insert(tx, &p)
	})
	if err != nil {
		return apiv1.Port{}, false, err
	}
	return m.viewPort(c, p, url), existed, nil
}

// ListPorts returns a sandbox's exposed ports.
func (m *Manager) ListPorts(c Caller, id string, p apiv1.Page, url PreviewURL) (apiv1.List[apiv1.Port], error) {
	if _, err := findSandbox(m.db, c, id); err != nil {
		return apiv1.List[apiv1.Port]{}, err
	}
	return page(m.db, store.Ports, store.Is("sandbox_id", id), p, func(p store.Port) apiv1.Port { return m.viewPort(c, p, url) })
}

// DeletePort ends a port's URL for good, and cuts the connections made through it.
func (m *Manager) DeletePort(c Caller, id string, port int) (apiv1.Deleted, error) {
	var p store.Port
	err := m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) error {
		_, err := findSandbox(tx, c, id)
		if err := cmp.Or(c.mayWrite(), err); err != nil {
			return err
		}
		if p, err = store.Ports.Newest(tx, store.Is("sandbox_id", id).Is("port", port)); err != nil {
			return found(err, "exposed port", strconv.Itoa(port))
		}
		return store.Ports.Delete(tx, store.Is("id", p.ID))
	})
	if err != nil {
		return apiv1.Deleted{}, err
	}
	m.lines.each(id, func(l *Line) {
		if l.portID == p.ID {
			l.cut()
		}
	})
	return apiv1.Deleted{Object: "port", ID: p.ID, Deleted: true}, nil
}

// OpenPreview is OpenLine for whoever knows the first label of a port's URL, if
// admit lets it on for that sandbox. It also returns the port, which is all that
// the line may be used for.
func (m *Manager) OpenPreview(ctx context.Context, label string, admit func(sandboxID string) error) (_ *Line, port int, _ error) {
	p, err := store.Ports.Newest(m.db, store.Is("hash", hashKey(label)))
	if err != nil {
		return nil, 0, previewFound(err)
	}
	if err := admit(p.SandboxID); err != nil {
		return nil, 0, err
	}
	line, err := m.openLine(ctx, &Line{SandboxID: p.SandboxID, portID: p.ID})
	return line, p.Port, err
}

func previewFound(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return fault.NotFound("no sandbox has this URL; it may have been deleted, or its port removed")
	}
	return err
}

// viewPort hides the URL from a read-only key, since it wakes and changes the sandbox.
func (m *Manager) viewPort(c Caller, p store.Port, url PreviewURL) apiv1.Port {
	view := apiv1.Port{Object: "port", ID: p.ID, SandboxID: p.SandboxID, Port: p.Port, CreatedAt: p.CreatedAt.Time()}
	label, err := m.vault.open(p.Label)
	m.logFailure("reading a port's URL", p.SandboxID, err)
	if err == nil && c.mayWrite() == nil {
		view.URL = new(url(string(label)))
	}
	return view
}
