package api

import (
	"context"
	"net/http"

	"github.com/coder/websocket"
	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/tunnel"
)

// ByPort is the {id} and {port} of a path.
type ByPort struct {
	ByID
	Port int `path:"port" minimum:"1" maximum:"65535"`
}

func (d *door) registerPorts() {
	const ports = "/sandboxes/{id}/ports"

	expose := op("exposePort", "POST "+ports, "Give a port an unguessable URL")
	expose.Description = "A port that has a URL keeps it, and the status is 200."
	handleStatus(d, expose, []int{http.StatusCreated, http.StatusOK}, func(_ context.Context, c control.Caller, in *struct {
		ByID
		Raw
		Body apiv1.ExposePort
	}) (apiv1.Port, int, error) {
		port, existed, err := d.m.ExposePort(c, in.ID, in.Body, d.previewURL(in.r))
		return port, createdStatus(existed, http.StatusCreated), err
	})

	handleJSON(d, op("listPorts", "GET "+ports, "List the ports that have a URL"), http.StatusOK, func(c control.Caller, in *struct {
		ByID
		Raw
		apiv1.Page
	}) (apiv1.List[apiv1.Port], error) {
		return d.m.ListPorts(c, in.ID, in.Page, d.previewURL(in.r))
	})

	handleJSON(d, op("deletePort", "DELETE "+ports+"/{port}", "End a port's URL and its connections"), http.StatusOK,
		func(c control.Caller, in *ByPort) (apiv1.Deleted, error) { return d.m.DeletePort(c, in.ID, in.Port) })

	connect := op("openTunnel", "GET "+ports+"/{port}/tunnel", "Connect to a TCP port, which need not have a URL")
	connect.Description = `A WebSocket. Binary frames are bytes, and the text frame {"type":"eof"} closes one direction.`
	handle(d, answers(connect, http.StatusSwitchingProtocols, nil), d.openTunnel)
}

func (d *door) previewURL(r *http.Request) control.PreviewURL {
	return func(label string) string { return d.previews.URL(r, label) }
}

func (d *door) openTunnel(ctx context.Context, c control.Caller, in *struct {
	ByPort
	Raw
}) (*huma.StreamResponse, error) {
	return d.onLine(ctx, c, in.ID, control.Write, func(w http.ResponseWriter, line *control.Line) error {
		if err := in.needWebSocket(); err != nil {
			return err
		}
		conn, err := line.Connect(in.Port)
		if err != nil {
			return err
		}
		defer conn.Close()
		if ws := in.accept(w, line); ws != nil && tunnel.Splice(tunnel.New(line.Context(), ws), conn) == nil {
			_ = ws.Close(websocket.StatusNormalClosure, "")
		}
		return nil
	}), nil
}
