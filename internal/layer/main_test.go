package layer_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/layer"
	"github.com/amberbox/amberbox/internal/testbed"
)

var pool *disk.Pool

func TestMain(m *testing.M) {
	testbed.Isolate()
	config := disk.Config{DataDir: testbed.Scratch()}
	var err error
	pool, err = disk.Open(config)
	if err := errors.Join(err, flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	code := m.Run()
	if err := disk.Purge(config); err != nil {
		panic(err)
	}
	os.Exit(code)
}

// T is what testing and rapid have in common.
type T interface {
	require.TestingT
	Context() context.Context
	Cleanup(func())
}

func scratch(t T) string {
	dir, err := os.MkdirTemp(testbed.Scratch(), "")
	require.NoError(t, err)
	return dir
}

// world is an image, and what the tests do on it with real overlays.
type world struct {
	T
	root  string
	image *layer.Image
}

func newWorld(t T, root string) world { return world{t, root, layer.NewImage(root, archive.Config{})} }

// bigFile is large enough to have blocks of its own.
var bigFile = bytes.Repeat([]byte("0123456789abcdef"), 20_000)

// smallImage has three names of one file in different folders, and two of a symlink.
func smallImage(t T) string {
	root := filepath.Join(scratch(t), "rootfs")
	at := func(name string) string { return filepath.Join(root, name) }
	require.NoError(t, errors.Join(
		os.MkdirAll(at("a/a/a"), 0o755), os.MkdirAll(at("b/a"), 0o755), os.Chmod(root, 0o755),
		os.WriteFile(at("a/b"), []byte("small"), 0o644), os.WriteFile(at("a/a/b"), bigFile, 0o644),
		os.WriteFile(at("b/a/b"), []byte("small"), 0o644),
		os.WriteFile(at("c"), bigFile, 0o644), os.Link(at("c"), at("a/a/a/c")), os.Link(at("c"), at("b/c")),
		os.Symlink("/etc", at("a/c")), os.Link(at("a/c"), at("b/b")), unix.Mkfifo(at("b/a/c"), 0o644),
	))
	return root
}

func (w world) newVolume() string {
	name := ids.New("vol")
	w.Cleanup(func() { require.NoError(w, pool.Remove(name)) })
	return name
}

// change mounts a clone of a snapshot for act, and returns a snapshot of the result.
func (w world) change(from string, act func(mount string)) string {
	clone, snapshot, mount := w.newVolume(), w.newVolume(), scratch(w)
	require.NoError(w, pool.Create(clone, from))
	require.NoError(w, pool.Mount(clone, w.root, mount))
	defer func() { require.NoError(w, unix.Unmount(mount, 0)) }()
	act(mount)
	require.NoError(w, pool.Snapshot(clone, snapshot))
	return snapshot
}

func (w world) view(snapshot string) *layer.View {
	var upper, work string
	if snapshot != "" {
		upper, work = pool.Layers(snapshot)
	}
	v, err := w.image.Open(w.Context(), upper, work)
	require.NoError(w, err)
	w.Cleanup(v.Close)
	return v
}

// diff returns lines such as "added /a", which it fetches in pages.
func (w world) diff(from, to string, pageSize int) (lines []string) {
	a, b := w.view(from), w.view(to)
	for after := ""; ; {
		page, err := layer.Diff(w.Context(), a, b, after, pageSize)
		require.NoError(w, err)
		require.LessOrEqual(w, len(page), pageSize)
		if len(page) == 0 {
			return lines
		}
		for _, c := range page {
			lines, after = append(lines, c.Change+" "+c.ExactPath()), c.ExactPath()
		}
	}
}

// travel packs the image and a snapshot, and unpacks both anew.
func (w world) travel(snapshot string) (world, string) {
	described, err := w.image.Describe(w.Context())
	require.NoError(w, err)
	var stream bytes.Buffer
	require.NoError(w, archive.Write(&stream, archive.Manifest{Image: described}, func(e *archive.Encoder) error {
		return errors.Join(w.image.Pack(w.Context(), e), w.view(snapshot).Pack(w.Context(), e))
	}))

	there, arrived := newWorld(w.T, scratch(w)), w.newVolume()
	require.NoError(w, pool.Create(arrived, ""))
	upper, _ := pool.Layers(arrived)
	r, err := archive.NewReader(&stream)
	require.NoError(w, err)
	defer r.Close()
	free := func(int64) error { return nil }
	require.NoError(w, layer.Unpack(r, archive.ImageTree, there.root, free))
	require.NoError(w, layer.Unpack(r, archive.DiskTree, upper, free))
	require.NoError(w, r.Finish())
	again, err := there.image.Describe(w.Context())
	require.NoError(w, err)
	require.Equal(w, described, again)
	return there, arrived
}

// seen is what a walk finds at a path.
type seen struct {
	content   string // all that a diff judges
	modified  unix.Timespec
	firstName string // of its inode
}

type listing map[string]seen

func walk(t T, mount string) listing {
	files, names := listing{}, map[[2]uint64]string{}
	require.NoError(t, filepath.WalkDir(mount, func(name string, entry fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err := errors.Join(err, unix.Lstat(name, &st)); err != nil {
			return err
		}
		var content []byte
		if entry.Type().IsRegular() {
			content, err = os.ReadFile(name)
		}
		target, _ := os.Readlink(name)
		xattr := make([]byte, 16)
		_, _ = unix.Lgetxattr(name, "user.note", xattr)
		at, inode := path.Join("/", strings.TrimPrefix(name, mount)), [2]uint64{st.Dev, st.Ino}
		if names[inode] == "" || entry.IsDir() {
			names[inode] = at
		}
		files[at] = seen{fmt.Sprintf("%o %d:%d %q %x %x", st.Mode, st.Uid, st.Gid, target, xattr, sha256.Sum256(content)), st.Mtim, names[inode]}
		return err
	}))
	return files
}

// changesTo is the plain way to a diff.
func (from listing) changesTo(to listing) (lines []string) {
	all := maps.Clone(from)
	maps.Copy(all, to)
	byElement := func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }
	for _, at := range slices.SortedFunc(maps.Keys(all), byElement) {
		switch a, b := from[at].content, to[at].content; {
		case a == "":
			lines = append(lines, apiv1.ChangeAdded+" "+at)
		case b == "":
			lines = append(lines, apiv1.ChangeRemoved+" "+at)
		case a != b:
			lines = append(lines, apiv1.ChangeChanged+" "+at)
		}
	}
	return lines
}
