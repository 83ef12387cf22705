package api

import (
	"encoding/json/v2"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
)

// route takes a request to the node that it needs, if any; see cluster.Relay.
func (d *door) route(w http.ResponseWriter, r *http.Request, o *huma.Operation) error {
	id := r.PathValue("id")
	switch o.OperationID {
	case "createSandbox":
		return d.nodes.ToNode(w, r, BearerKey(r), maxBodyBytes, func(body []byte) (req apiv1.CreateSandbox) {
			_ = json.Unmarshal(body, &req) // the node says what is wrong with it
			return req
		})
	case "diffSnapshot", "exportSnapshot", "importSnapshot", "pullImage", "loadImage":
		return d.nodes.ToNode(w, r, BearerKey(r), 0, func([]byte) apiv1.CreateSandbox {
			return apiv1.CreateSandbox{SnapshotID: id, Overrides: apiv1.Overrides{Processes: new(false)}}
		})
	case "getSandbox", "listPorts": // which work while its node does not
		return nil
	}
	if strings.HasPrefix(o.Path, "/v1/sandboxes/{id}") {
		return d.nodes.ToSandbox(w, r, id)
	}
	return nil
}
