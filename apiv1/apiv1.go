// Package apiv1 defines the JSON of Amberbox's /v1 API. The server, its
// OpenAPI document and the Go client all use these types.
package apiv1

import (
	"encoding/json"
	"time"
)

// List is one page of resources, newest first.
type List[T any] struct {
	Object     string  `json:"object" enum:"list"`
	Data       []T     `json:"data" nullable:"false"`
	HasMore    bool    `json:"has_more"`
	NextCursor *string `json:"next_cursor" doc:"Pass as starting_after to get the next page."`
}

// Page selects one page of a list.
type Page struct {
	Limit         int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
	StartingAfter string `query:"starting_after" doc:"The next_cursor of the previous page."`
}

// Deleted confirms the removal of a resource that leaves no record.
type Deleted struct {
	Object  string `json:"object"`
	ID      string `json:"id"`
	Deleted bool   `json:"deleted"`
}

// Expiry is a time that may be left out (the default applies) or null (never).
type Expiry struct {
	Set bool
	At  *time.Time
}

// ExpiresAt returns the expiry at t.
func ExpiresAt(t time.Time) Expiry { return Expiry{Set: true, At: &t} }

// Never returns the expiry that does not come.
func Never() Expiry { return Expiry{Set: true} }

// MarshalJSON implements json.Marshaler.
func (e Expiry) MarshalJSON() ([]byte, error) { return json.Marshal(e.At) }

// UnmarshalJSON implements json.Unmarshaler.
func (e *Expiry) UnmarshalJSON(b []byte) error {
	e.Set = true
	return json.Unmarshal(b, &e.At)
}

// Encodings of bytes in a JSON string.
const (
	EncodingUTF8   = "utf8"
	EncodingBase64 = "base64"
)

// Media types that select a representation through Accept or Content-Type.
const (
	MediaJSON        = "application/json"
	MediaRaw         = "application/octet-stream"
	MediaTar         = "application/x-tar"
	MediaEventStream = "text/event-stream"
)
