package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

func (d *door) registerWatch() {
	o := op("watchFiles", "GET /sandboxes/{id}/files/watch", "Watch a file or a folder")
	o.Description = "Server-sent events, each named for its type: ready, then changes, and error if the watch ends."
	events := map[string]*huma.MediaType{apiv1.MediaEventStream: content[apiv1.FileEvent](d)[apiv1.MediaJSON]}
	handle(d, answers(o, http.StatusOK, events), d.watchFiles)
}

func (d *door) watchFiles(ctx context.Context, c control.Caller, in *struct {
	ByPath
	Recursive bool `query:"recursive" doc:"Also watches the folders within, new ones included."`
}) (*huma.StreamResponse, error) {
	return d.onLine(ctx, c, in.ID, control.Read, func(w http.ResponseWriter, line *control.Line) error {
		var events *eventStream
		err := line.Follow(func(use *control.Use) error {
			return use.Guest.Watch(line.Context(), in.Path, in.Recursive, func(event apiv1.FileEvent) error {
				use.Done()
				if events == nil {
					events = openEvents(w)
				} else if event.Type == apiv1.FileReady {
					event.Type = apiv1.FileOverflow // The sandbox has run for a moment unwatched.
				}
				err := events.send(event.Type, event)
				if err != nil {
					line.Close()
				}
				return err
			})
		})
		if events == nil {
			return err
		}
		defer events.close()
		if !interrupted(line, err) {
			_ = events.send(apiv1.SSEError, d.public(err))
		}
		return nil
	}), nil
}
