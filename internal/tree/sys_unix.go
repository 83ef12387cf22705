//go:build unix

package tree

import (
	"io/fs"
	"syscall"
)

// neverWait opens a file at once, should it have become a FIFO. It also saves
// the system calls with which Go would try to set that.
const neverWait = syscall.O_NONBLOCK

type fileID struct{ device, inode uint64 }

// linkedID identifies a file, if it has more than one name.
func linkedID(info fs.FileInfo) (fileID, bool) {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{uint64(stat.Dev), stat.Ino}, stat.Nlink > 1 //nolint:unconvert // Dev is narrower on macOS.
}

// OwnerOf returns the owner of a file, or nil on a system that has none.
func OwnerOf(info fs.FileInfo) *Owner {
	stat := info.Sys().(*syscall.Stat_t)
	return &Owner{UID: int(stat.Uid), GID: int(stat.Gid)}
}
