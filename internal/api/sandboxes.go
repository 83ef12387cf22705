package api

import (
	"context"
	"net/http"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

func (d *door) registerSandboxes() {
	handleStatus(d, op("createSandbox", "POST /sandboxes", "Start a sandbox from an image or a snapshot"),
		[]int{http.StatusCreated, http.StatusOK}, d.createSandbox)
	handleJSON(d, op("listSandboxes", "GET /sandboxes", "List sandboxes"), http.StatusOK, d.listSandboxes)
	handleID(d, op("getSandbox", "GET /sandboxes/{id}", "Get a sandbox, without waking it"), d.m.GetSandbox)
	handleChange(d, op("updateSandbox", "PATCH /sandboxes/{id}", "Change a sandbox's settings"), http.StatusOK, d.m.UpdateSandbox)
	handleStatus(d, op("deleteSandbox", "DELETE /sandboxes/{id}", "Delete a sandbox and its disk"),
		[]int{http.StatusOK, http.StatusAccepted}, d.deleteSandbox)
	handleChange(d, op("extendSandbox", "POST /sandboxes/{id}/extend", "Move the runtime limit"), http.StatusOK, d.m.ExtendSandbox)
	handleID(d, op("suspendSandbox", "POST /sandboxes/{id}/suspend", "Suspend a sandbox, keeping its processes"), d.m.SuspendSandbox)
	handleID(d, op("resumeSandbox", "POST /sandboxes/{id}/resume", "Resume a sandbox"), d.m.ResumeSandbox)
	handleStatus(d, op("forkSandbox", "POST /sandboxes/{id}/fork", "Start copies of a sandbox, processes included"),
		[]int{http.StatusCreated, http.StatusOK}, d.forkSandbox)
	handleChange(d, op("rollbackSandbox", "POST /sandboxes/{id}/rollback", "Return a sandbox to a snapshot's state"), http.StatusOK, d.m.RollbackSandbox)
	handleJSON(d, op("listEvents", "GET /sandboxes/{id}/events", "List lifecycle events, commands and egress verdicts"), http.StatusOK, d.listEvents)
	handleID(d, op("getMetrics", "GET /sandboxes/{id}/metrics", "Get CPU, memory and disk use"), d.m.SandboxMetrics)
	handleID(d, op("suggestPolicy", "GET /sandboxes/{id}/policy-suggestion", "Get the allow-list that the traffic so far would need"), d.m.SuggestPolicy)
}

func (d *door) createSandbox(ctx context.Context, c control.Caller, in *struct {
	Idempotent
	Body *apiv1.CreateSandbox
}) (apiv1.Sandbox, int, error) {
	sb, replayed, err := d.m.CreateSandbox(ctx, c, orZero(in.Body), in.IdempotencyKey)
	return sb, createdStatus(replayed, http.StatusCreated), err
}

func (d *door) forkSandbox(_ context.Context, c control.Caller, in *struct {
	ByID
	Idempotent
	Body *apiv1.Fork
}) (apiv1.List[apiv1.Sandbox], int, error) {
	copies, replayed, err := d.m.ForkSandbox(c, in.ID, orZero(in.Body), in.IdempotencyKey)
	return copies, createdStatus(replayed, http.StatusCreated), err
}

func (d *door) listSandboxes(c control.Caller, in *struct {
	apiv1.SandboxFilter
	apiv1.Page
}) (apiv1.List[apiv1.Sandbox], error) {
	return d.m.ListSandboxes(c, in.SandboxFilter, in.Page)
}

func (d *door) deleteSandbox(_ context.Context, c control.Caller, in *ByID) (apiv1.Sandbox, int, error) {
	sb, err := d.m.DeleteSandbox(c, in.ID)
	if sb.Status == apiv1.Deleting {
		return sb, http.StatusAccepted, err
	}
	return sb, http.StatusOK, err
}

func (d *door) listEvents(c control.Caller, in *struct {
	ByID
	apiv1.EventFilter
	apiv1.Page
}) (apiv1.List[apiv1.Event], error) {
	return d.m.ListEvents(c, in.ID, in.EventFilter, in.Page)
}
