package apiv1

// The values of Change.Change.
const (
	ChangeAdded   = "added"
	ChangeChanged = "changed"
	ChangeRemoved = "removed"
	ChangeSkipped = "skipped"
)

// AgainstImage compares with the bare image.
const AgainstImage = "image"

// MaxDiffLimit is the most changes that one page holds.
const MaxDiffLimit = 10_000

// DiffQuery selects one page of a comparison.
type DiffQuery struct {
	Against       string `query:"against" doc:"The older side: a snapshot's id or name, a sandbox's id, or the word image. Default: a snapshot's parent or a sandbox's last snapshot, and the image if there is none."`
	Limit         int    `query:"limit" minimum:"1" maximum:"10000" default:"1000"`
	StartingAfter string `query:"starting_after" maxLength:"8192" doc:"The next_cursor of the previous page."`
}

// Diff is one page of the paths that differ, each folder before what is in it.
type Diff struct {
	Object     string   `json:"object" enum:"diff"`
	ID         string   `json:"id" doc:"The snapshot or sandbox."`
	Against    string   `json:"against" doc:"The id of what it was compared with, or the word image."`
	Data       []Change `json:"data" nullable:"false"`
	HasMore    bool     `json:"has_more"`
	NextCursor *string  `json:"next_cursor" doc:"Pass as starting_after to get the next page."`
}

// Change is one path that differs.
type Change struct {
	Path       string `json:"path"`
	PathBase64 []byte `json:"path_base64,omitempty" doc:"The exact path, if it is not UTF-8."`
	Change     string `json:"change" enum:"added,changed,removed,skipped" doc:"skipped: it is too deep or too large to compare, and so is all below it."`
	Type       string `json:"type" enum:"file,directory,symlink,other" doc:"What it is now, or was before it was removed."`
	SizeBytes  int64  `json:"size_bytes" doc:"Of a file."`
}

// ExactPath returns the path, even if it is not UTF-8.
func (c Change) ExactPath() string {
	if len(c.PathBase64) > 0 {
		return string(c.PathBase64)
	}
	return c.Path
}
