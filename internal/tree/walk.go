package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// A Visitor is given an entry of the open folder dir. Name is its path from the
// top of the walk, with slashes.
type Visitor func(dir *os.Root, name string, info fs.FileInfo) error

// Walk visits all that is under root, in order and each folder before its
// contents. It follows no symlink, and passes over what vanishes meanwhile.
// If visit returns fs.SkipDir, the entry's contents are left out.
func Walk(root *os.Root, visit Visitor) error { return walk(root, "", visit) }

func walk(dir *os.Root, prefix string, visit Visitor) error {
	if strings.Count(prefix, "/") > MaxDepth {
		return fmt.Errorf("%w: folders nest more than %d deep", ErrInvalid, MaxDepth)
	}
	f, err := dir.Open(".")
	if err != nil {
		return err
	}
	names, err := f.Readdirnames(0)
	f.Close()
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		err := walkEntry(dir, prefix, name, visit)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}

func walkEntry(dir *os.Root, prefix, name string, visit Visitor) error {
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
	return walk(sub, prefix+name+"/", visit)
}
