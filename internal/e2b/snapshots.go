package e2b

import (
	"cmp"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

const maxName = 128

func (d *door) registerSnapshots() {
	d.handle("POST /sandboxes/{id}/snapshots", d.createSnapshot)
	d.handle("GET /snapshots", d.listSnapshots)
	d.handle("DELETE /templates/{template}", d.deleteSnapshot)
	d.handle("GET /templates/aliases/{template}", d.getTemplate)
}

type snapshot struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`
}

func viewSnapshot(s apiv1.Snapshot) snapshot {
	if s.Name == nil {
		return snapshot{SnapshotID: s.ID}
	}
	return snapshot{SnapshotID: s.ID, Names: []string{*s.Name}}
}

func (d *door) createSnapshot(c call) error {
	var req struct {
		withMemory
		Name string `json:"name"`
	}
	if err := c.read(&req); err != nil {
		return err
	} else if utf8.RuneCountInString(req.Name) > maxName {
		return fault.Invalid("a snapshot's name can have %d characters at most", maxName)
	}
	capture := apiv1.CreateSnapshot{Name: untagged(req.Name), Kind: apiv1.KindRuntime}
	if isFalse(req.Memory) {
		capture.Kind = apiv1.KindFilesystem
	}
	if d.m.Plan(c.caller).MaxExpirySeconds == 0 { // E2B's clients expect no expiry, and have no way to set one.
		capture.ExpiresAt = apiv1.Never()
	}
	s, _, err := d.m.CreateSnapshot(c.caller, c.id, capture, true, "")
	if err != nil {
		return err
	}
	return answer(c.w, http.StatusCreated, viewSnapshot(s))
}

// untagged drops the tag that E2B gives to a name that has none.
func untagged(name string) string { return strings.TrimSuffix(name, ":default") }

func (d *door) listSnapshots(c call) error {
	page, err := c.page()
	if err != nil {
		return err
	}
	query := c.URL.Query()
	filter := apiv1.SnapshotFilter{Status: []string{apiv1.SnapshotAvailable}, Name: untagged(query.Get("name"))}
	if id := query.Get("sandboxID"); id != "" {
		filter.SandboxID = ourID(id)
	}
	found, err := d.m.ListSnapshots(c.caller, filter, page)
	if err != nil {
		return err
	}
	return answerPage(c, found, viewSnapshot)
}

func (d *door) deleteSnapshot(c call) error {
	s, err := d.m.GetSnapshot(c.caller, untagged(c.PathValue("template")))
	if err != nil {
		return err
	} else if s.Status == apiv1.SnapshotDeleted {
		return fault.NotFound("snapshot %s has been deleted already", s.ID)
	}
	_, err = d.m.DeleteSnapshot(c.caller, s.ID)
	return confirm(c.w, err)
}

func (d *door) getTemplate(c call) error {
	template, err := d.m.FindTemplate(c.caller, untagged(c.PathValue("template")))
	if err != nil {
		return err
	}
	return answer(c.w, http.StatusOK, map[string]any{"templateID": cmp.Or(template.SnapshotID, template.Image), "public": false})
}
