package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// maxHeldNames is how many bytes of names a walk holds in order to sort them.
const maxHeldNames = 8 << 20

// Folder is an open folder that can be read: an *os.Root or a Confined.
type Folder[F any] interface {
	OpenRoot(name string) (F, error)
	OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error)
	Lstat(name string) (fs.FileInfo, error)
	Readlink(name string) (string, error)
	Close() error
}

// A Visitor is given an entry of the open folder dir. Name is its path from the
// top of the walk, with slashes.
type Visitor[F any] func(dir F, name string, info fs.FileInfo) error

// Walk visits all that is under root, each folder before its contents, and in
// order unless a folder has megabytes of names. It follows no symlink, and
// passes over what vanishes meanwhile. If visit returns fs.SkipDir, the entry's
// contents are left out.
func Walk[F Folder[F]](root F, visit Visitor[F]) error { return walk(root, "", maxHeldNames, visit) }

func walk[F Folder[F]](dir F, prefix string, room int, visit Visitor[F]) error {
	if strings.Count(prefix, "/") > MaxDepth {
		return fmt.Errorf("%w: folders nest more than %d deep", ErrInvalid, MaxDepth)
	}
	f, err := dir.OpenFile(".", os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	for more := true; more; {
		var names []string
		var left int
		names, left, err = readNames(f, room)
		if more = err == nil; !more && !errors.Is(err, io.EOF) {
			return err
		}
		slices.Sort(names)
		for _, name := range names {
			err := walkEntry(dir, prefix, name, left, visit)
			if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.SkipDir) {
				return err
			}
		}
	}
	return nil
}

// readNames reads some names, and goes on while they fit in room. At the folder's end it gives io.EOF.
func readNames(dir *os.File, room int) (names []string, left int, err error) {
	const step, overhead = 256, 16
	for {
		some, err := dir.Readdirnames(step)
		for _, name := range some {
			room -= len(name) + overhead
		}
		if names = append(names, some...); err == nil && len(some) < step {
			err = io.EOF
		}
		if err != nil || room <= 0 {
			return names, room, err
		}
	}
}

func walkEntry[F Folder[F]](dir F, prefix, name string, room int, visit Visitor[F]) error {
	info, err := dir.Lstat(name)
	if err != nil {
		return err
	}
	if err := visit(dir, prefix+name, info); err != nil || !info.IsDir() {
		return err
	}
	sub, err := dir.OpenRoot(name)
	if err != nil {
		return err
	}
	defer sub.Close()
	return walk(sub, prefix+name+"/", room, visit)
}
