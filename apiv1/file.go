package apiv1

import "time"

// WriteFile is the JSON form of an upload.
type WriteFile struct {
	Path     string `json:"path" minLength:"1"`
	Content  string `json:"content"`
	Encoding string `json:"encoding,omitempty" enum:"utf8,base64"`
	Mode     string `json:"mode,omitempty" doc:"Octal permissions, such as 755."`
}

// The values of Entry.Type.
const (
	TypeFile      = "file"
	TypeDirectory = "directory"
	TypeSymlink   = "symlink"
	TypeOther     = "other"
)

// Entry describes a file.
type Entry struct {
	Name       string    `json:"name" doc:"In a listing, the path from the listed folder."`
	Type       string    `json:"type" enum:"file,directory,symlink,other"`
	SizeBytes  int64     `json:"size_bytes"`
	Mode       string    `json:"mode" doc:"Octal permissions."`
	ModifiedAt time.Time `json:"modified_at"`
	Target     string    `json:"target,omitempty" doc:"Of a symlink."`
}

// File is a path in a sandbox, with its content or entries if they were asked for.
type File struct {
	Object string `json:"object" enum:"file"`
	ID     string `json:"id" doc:"The absolute path."`
	Path   string `json:"path"`
	Entry
	Content  *string `json:"content,omitzero"`
	Encoding string  `json:"encoding,omitempty" enum:"utf8,base64"`
	Entries  []Entry `json:"entries,omitzero"`
}
