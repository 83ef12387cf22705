//go:build !unix

package tree

import "io/fs"

const neverWait = 0

type fileID struct{}

// linkedID finds no hard links here, so each name is packed as a copy.
func linkedID(fs.FileInfo) (fileID, bool) { return fileID{}, false }

// OwnerOf returns the owner of a file, or nil on a system that has none.
func OwnerOf(fs.FileInfo) *Owner { return nil }
