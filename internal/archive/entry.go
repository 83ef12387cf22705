package archive

import (
	"errors"
	"math"
	"slices"
	"strings"
)

// Tree is one of the trees of a stream. They differ in what they may hold.
type Tree string

// The trees, in their order in a stream.
const (
	ImageTree      Tree = "image"
	DiskTree       Tree = "disk" // an overlay's upper layer
	CheckpointTree Tree = "checkpoint"
)

// Type says what an Entry is.
type Type string

// The types of entry. No device but a whiteout can be written down.
const (
	Folder   Type = "folder" // followed by its entries in the order of their names, and End
	End      Type = "end"
	File     Type = "file" // followed by the pieces of its content
	Symlink  Type = "symlink"
	FIFO     Type = "fifo"
	Link     Type = "link"     // a further name of an earlier entry
	Whiteout Type = "whiteout" // hides what the image has by that name
)

const (
	maxNameBytes = 255
	maxPathBytes = 4095
	// MaxFolderPath is the longest path of a folder. With any name after it, it
	// is still a path that Linux takes.
	MaxFolderPath = maxPathBytes - len("/") - maxNameBytes
)

// Entry is one name in a tree. Its texts are bytes, since they need not be UTF-8.
type Entry struct {
	Type    Type    `json:"type"`
	Name    []byte  `json:"name,omitempty"` // empty for the root
	Mode    uint32  `json:"mode,omitzero"`
	UID     uint32  `json:"uid,omitzero"`
	GID     uint32  `json:"gid,omitzero"`
	Seconds int64   `json:"seconds,omitzero"` // of its last modification
	Nanos   int64   `json:"nanos,omitzero"`
	Size    int64   `json:"size,omitzero"`
	Target  []byte  `json:"target,omitempty"`
	Xattrs  []Xattr `json:"xattrs,omitempty"`
	// Inode is set on an entry that may have further names, and on each of those.
	Inode int64 `json:"inode,omitzero"`

	// Opaque keeps a folder from merging with the image's.
	Opaque bool `json:"opaque,omitzero"`
	// Redirect is the image's folder that a renamed one merges with: a name
	// beside it, or a path from the image's root.
	Redirect []byte `json:"redirect,omitempty"`
}

// Xattr is an extended attribute.
type Xattr struct {
	Name  []byte `json:"name"`
	Value []byte `json:"value"`
}

// KeepsXattr admits the attributes that mean something to the guest, and none
// that would steer the host's overlayfs or security modules.
func KeepsXattr(name string) bool {
	return name == "security.capability" || strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")
}

// IsCheckpointFile tells gVisor's files from those that a server keeps beside them.
func IsCheckpointFile(name string) bool { return strings.HasSuffix(name, ".img") }

// check reports why e cannot be in a tree, as its root or below.
func (e *Entry) check(tree Tree, root bool) error {
	overlay := e.Opaque || len(e.Redirect) > 0
	switch {
	case !slices.Contains([]Type{Folder, File, Symlink, FIFO, Link, Whiteout}, e.Type):
		return errors.New("has an unknown type")
	case root && (e.Type != Folder || len(e.Name) > 0 || overlay):
		return errors.New("is not a plain root folder")
	case !root && !isName(string(e.Name)):
		return errors.New("is not the name of a file")
	case e.Mode > 0o7777 || max(e.UID, e.GID) == math.MaxUint32 || e.Nanos < 0 || e.Nanos >= 1e9 || e.Size < 0:
		return errors.New("has an impossible mode, owner, time or size")
	case (e.Type == Symlink) != (len(e.Target) > 0) || len(e.Target) > maxPathBytes || slices.Contains(e.Target, 0):
		return errors.New("has an impossible target")
	case e.Inode != 0 && (e.Type == Folder || e.Type == Whiteout):
		return errors.New("cannot have further names")
	case tree != DiskTree && (overlay || e.Type == Whiteout), overlay && e.Type != Folder:
		return errors.New("has an overlay's marks where none belong")
	case len(e.Redirect) > 0 && !isRedirect(string(e.Redirect)):
		return errors.New("redirects outside the image")
	case len(e.Xattrs) > 0 && e.Type != File && e.Type != Folder,
		slices.ContainsFunc(e.Xattrs, func(x Xattr) bool { return !KeepsXattr(string(x.Name)) }):
		return errors.New("has an extended attribute that is not allowed")
	case tree == CheckpointTree && !root && (e.Type != File || e.Inode != 0 || !IsCheckpointFile(string(e.Name))):
		return errors.New("is not a file of a checkpoint")
	}
	return nil
}

func isName(s string) bool {
	return s != "" && s != "." && s != ".." && len(s) <= maxNameBytes && !strings.ContainsAny(s, "/\x00")
}

// isRedirect admits only plain names, which overlayfs looks up in the image
// without following a symlink.
func isRedirect(s string) bool {
	path, absolute := strings.CutPrefix(s, "/")
	if !absolute {
		return isName(s)
	}
	return len(path) <= MaxFolderPath && !slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool { return !isName(name) })
}
