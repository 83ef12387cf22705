package api

import (
	"context"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

func (d *door) registerSnapshots() {
	handleStatus(d, op("createSnapshot", "POST /sandboxes/{id}/snapshots", "Capture a sandbox"),
		[]int{http.StatusAccepted, http.StatusCreated, http.StatusOK}, d.createSnapshot)
	handleJSON(d, op("listSnapshots", "GET /snapshots", "List snapshots"), http.StatusOK, d.listSnapshots)
	handleID(d, op("getSnapshot", "GET /snapshots/{id}", "Get a snapshot by id or name"), d.m.GetSnapshot)
	handleChange(d, op("updateSnapshot", "PATCH /snapshots/{id}", "Rename a snapshot or move its expiry"), http.StatusOK, d.m.UpdateSnapshot)
	handleID(d, op("deleteSnapshot", "DELETE /snapshots/{id}", "Delete a snapshot"), d.m.DeleteSnapshot)
}

func (d *door) createSnapshot(_ context.Context, c control.Caller, in *struct {
	ByID
	Idempotent
	Wait bool `query:"wait" doc:"Answers 201 once the snapshot is available, not 202 while it is pending."`
	Body *apiv1.CreateSnapshot
}) (apiv1.Snapshot, int, error) {
	s, replayed, err := d.m.CreateSnapshot(c, in.ID, orZero(in.Body), in.Wait, in.IdempotencyKey)
	status := http.StatusAccepted
	if in.Wait {
		status = http.StatusCreated
	}
	return s, createdStatus(replayed, status), err
}

func (d *door) listSnapshots(c control.Caller, in *struct {
	apiv1.SnapshotFilter
	apiv1.Page
}) (apiv1.List[apiv1.Snapshot], error) {
	return d.m.ListSnapshots(c, in.SnapshotFilter, in.Page)
}
