package apiv1

import "time"

// BaseImage is the image that every server has and every account can use.
const BaseImage = "base"

// Image is a root filesystem that sandboxes start from.
type Image struct {
	Object    string    `json:"object" enum:"image"`
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Digest    string    `json:"digest" doc:"Of the image's OCI config."`
	SizeBytes int64     `json:"size_bytes"`
	CreatedAt time.Time `json:"created_at"`
	Defaults  *Defaults `json:"defaults,omitzero" doc:"Its user, folder and env. Given when one image is read."`
}

// PullImage fetches an image from a registry. Credentials are used once and not stored.
type PullImage struct {
	Reference string `json:"reference" minLength:"1" maxLength:"512"`
	Name      string `json:"name,omitempty" maxLength:"512" doc:"The reference if left out."`
	Username  string `json:"username,omitempty"`
	Password  string `json:"password,omitempty"`
}

// SSEProgress and SSEImage are the server-sent events of a pull: any number of
// Progress values and then the Image, or SSEError.
const (
	SSEProgress = "progress"
	SSEImage    = "image"
)

// Progress is how far a transfer has come.
type Progress struct {
	DoneBytes  int64 `json:"done_bytes"`
	TotalBytes int64 `json:"total_bytes"`
}
