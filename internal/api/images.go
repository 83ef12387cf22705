package api

import (
	"context"
	"net/http"
	"sync"

	"github.com/danielgtaylor/huma/v2"
	"golang.org/x/time/rate"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

// progressPerSecond bounds the progress events of a pull.
const progressPerSecond = 10

func (d *door) registerImages() {
	pull := op("pullImage", "POST /images", "Pull an image from a registry")
	pull.DefaultStatus = http.StatusCreated
	pull.Responses = map[string]*huma.Response{
		"201": {Description: "Created", Content: content[apiv1.Image](d)},
		"200": {Description: "With that Accept header: progress events, then image or error", Content: binary(apiv1.MediaEventStream)},
	}
	handle(d, pull, d.pullImage)
	load := op("loadImage", "PUT /images", "Store the image in a docker or OCI archive")
	handleStatus(d, load, []int{http.StatusCreated}, d.loadImage)
	d.registered(load).RequestBody = &huma.RequestBody{Required: true, Content: binary(apiv1.MediaTar)}
	handleList(d, op("listImages", "GET /images", "List images"), d.m.ListImages)
	handleID(d, op("getImage", "GET /images/{id}", "Get an image by id or name"), d.m.GetImage)
	handleID(d, op("deleteImage", "DELETE /images/{id}", "Delete an image's name"), d.m.DeleteImage)
}

func (d *door) pullImage(ctx context.Context, c control.Caller, in *struct {
	Raw
	Body apiv1.PullImage
}) (*huma.StreamResponse, error) {
	if !in.accepts(apiv1.MediaEventStream) {
		img, err := d.m.PullImage(ctx, c, in.Body, nil)
		return respond(func(w http.ResponseWriter) { writeJSON(w, http.StatusCreated, img) }), err
	}
	return respond(func(w http.ResponseWriter) {
		// The stream begins with the first progress, so that an early refusal keeps its status.
		var mu sync.Mutex
		begun, pace := false, rate.NewLimiter(progressPerSecond, 1)
		send := func(name string, data any) {
			mu.Lock()
			defer mu.Unlock()
			if !begun {
				begun = true
				beginEvents(w)
			}
			_ = sendEvent(w, name, data) // ctx ends if the client has gone
		}
		img, err := d.m.PullImage(ctx, c, in.Body, func(done, total int64) {
			if pace.Allow() || done == total {
				send(apiv1.SSEProgress, apiv1.Progress{DoneBytes: done, TotalBytes: total})
			}
		})
		switch {
		case err == nil:
			send(apiv1.SSEImage, img)
		case begun:
			send(apiv1.SSEError, d.public(err))
		default:
			WriteError(w, d.public(err))
		}
	}), nil
}

func (d *door) loadImage(ctx context.Context, c control.Caller, in *struct {
	Raw
	Name string `query:"name" required:"true" minLength:"1" maxLength:"512"`
}) (apiv1.Image, int, error) {
	img, err := d.m.LoadImage(ctx, c, in.Name, in.r.Body)
	return img, http.StatusCreated, err
}
