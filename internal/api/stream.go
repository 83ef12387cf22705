package api

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/amberbox/amberbox/apiv1"
)

// Raw gives a handler the request itself, for a body that it streams or a
// reply whose form depends on Accept.
type Raw struct {
	r *http.Request
}

// Resolve implements huma.Resolver.
func (raw *Raw) Resolve(ctx huma.Context) []error {
	raw.r, _ = humago.Unwrap(ctx)
	return nil
}

func (raw *Raw) accepts(mediaType string) bool {
	return strings.Contains(raw.r.Header.Get("Accept"), mediaType)
}

// respond returns a reply that write makes by itself.
func respond(write func(http.ResponseWriter)) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		_, w := humago.Unwrap(ctx)
		write(w)
	}}
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", apiv1.MediaJSON)
	w.WriteHeader(status)
	_ = marshalReply(w, v) // the client has gone
}

// beginEvents starts a reply of server-sent events.
func beginEvents(w http.ResponseWriter) {
	w.Header().Set("Content-Type", apiv1.MediaEventStream)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no")
	_ = http.NewResponseController(w).Flush()
}

// sendEvent sends one server-sent event at once.
func sendEvent(w http.ResponseWriter, name string, data any) error {
	_, _ = fmt.Fprintf(w, "event: %s\ndata: ", name)
	_ = json.MarshalWrite(w, data, replyOptions)
	_, _ = io.WriteString(w, "\n\n")
	return http.NewResponseController(w).Flush() // it reports any earlier failure too
}

// content documents a body that is the JSON of T, or has one of the other media types.
func content[T any](d *door, others ...string) map[string]*huma.MediaType {
	types := binary(others...)
	types[apiv1.MediaJSON] = &huma.MediaType{Schema: d.huma.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")}
	return types
}

// binary documents a body that has one of the media types.
func binary(mediaTypes ...string) map[string]*huma.MediaType {
	types := map[string]*huma.MediaType{}
	for _, mediaType := range mediaTypes {
		types[mediaType] = &huma.MediaType{Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}
	}
	return types
}
