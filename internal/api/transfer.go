package api

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

// stallTimeout ends an export or import in which no byte has moved for that long.
const stallTimeout = 5 * time.Minute

func (d *door) registerTransfers() {
	handleDiff(d, op("diffSnapshot", "GET /snapshots/{id}/diff", "List the paths that a snapshot changed"), d.m.DiffSnapshot)
	handleDiff(d, op("diffSandbox", "GET /sandboxes/{id}/diff", "List the paths that a sandbox has changed"), d.m.DiffSandbox)

	export := op("exportSnapshot", "GET /snapshots/{id}/export", "Download a snapshot as an archive")
	export.Responses = map[string]*huma.Response{"200": {Description: "The archive", Content: binary(apiv1.MediaRaw)}}
	handle(d, export, d.exportSnapshot)

	load := op("importSnapshot", "POST /snapshots/import", "Make a snapshot of an archive")
	load.DefaultStatus = http.StatusCreated
	load.Responses = map[string]*huma.Response{"201": {Description: "Created", Content: content[apiv1.Snapshot](d)}}
	handle(d, load, d.importSnapshot)
	d.registered(load).RequestBody = &huma.RequestBody{Required: true, Content: binary(apiv1.MediaRaw)}
}

func handleDiff(d *door, o huma.Operation, diff func(context.Context, control.Caller, string, apiv1.DiffQuery) (apiv1.Diff, error)) {
	handleStatus(d, o, []int{http.StatusOK}, func(ctx context.Context, c control.Caller, in *struct {
		ByID
		apiv1.DiffQuery
	}) (apiv1.Diff, int, error) {
		page, err := diff(ctx, c, in.ID, in.DiffQuery)
		return page, http.StatusOK, err
	})
}

func (d *door) exportSnapshot(ctx context.Context, c control.Caller, in *ByID) (*huma.StreamResponse, error) {
	return respond(func(w http.ResponseWriter) {
		w.Header().Set("Content-Type", apiv1.MediaRaw)
		out := &transfer{w: w}
		switch err := d.m.ExportSnapshot(ctx, c, in.ID, out); {
		case err == nil:
		case !out.begun:
			WriteError(w, d.public(err))
		default:
			d.log.Warn("an export was cut short", "id", in.ID, "cause", err)
			panic(http.ErrAbortHandler) // the reply must not look complete
		}
	}), nil
}

func (d *door) importSnapshot(ctx context.Context, c control.Caller, in *struct {
	Raw
	apiv1.ImportSnapshot
}) (*huma.StreamResponse, error) {
	return respond(func(w http.ResponseWriter) {
		s, err := d.m.ImportSnapshot(ctx, c, in.ImportSnapshot, &transfer{w: w, body: in.r.Body})
		if err != nil {
			WriteError(w, d.public(err))
			return
		}
		writeJSON(w, http.StatusCreated, s)
	}), nil
}

// transfer reads a request's body, or writes its reply, unless the client stalls.
type transfer struct {
	w     http.ResponseWriter
	body  io.Reader
	begun bool // whether anything has been written
}

func (t *transfer) Read(p []byte) (int, error) {
	defer untilStalled(http.NewResponseController(t.w).SetReadDeadline)()
	return t.body.Read(p)
}

func (t *transfer) Write(p []byte) (int, error) {
	defer untilStalled(http.NewResponseController(t.w).SetWriteDeadline)()
	t.begun = true
	return t.w.Write(p)
}

// untilStalled sets a deadline. If it cannot, the connection is broken anyway.
func untilStalled(setDeadline func(time.Time) error) (lift func()) {
	_ = setDeadline(time.Now().Add(stallTimeout))
	return func() { _ = setDeadline(time.Time{}) }
}
