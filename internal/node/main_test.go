package node

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/machine"
	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testbed/services"
)

var s3 *services.S3

func TestMain(m *testing.M) {
	testbed.Isolate()
	var err error
	if s3, err = services.StartS3(services.Options{}); err != nil {
		panic(err)
	}
	if err := errors.Join(s3.Setenv(), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	code := m.Run()
	if err := s3.Close(); err != nil {
		panic(err)
	}
	os.Exit(code)
}

// T is what testing and rapid have in common.
type T interface {
	require.TestingT
	Context() context.Context
}

// host is a node with a data folder of its own.
type host struct {
	*Node
	image string
}

func scratch(t T) string {
	dir, err := os.MkdirTemp(testbed.Scratch(), "")
	require.NoError(t, err)
	return dir
}

// fakeRuntime has the files of a runtime that cannot run, and is quick to pin.
func fakeRuntime(t *testing.T) string {
	dir := scratch(t)
	require.NoError(t, filepath.WalkDir(testbed.RuntimeDir(), func(name string, entry fs.DirEntry, err error) error {
		to := dir + strings.TrimPrefix(name, testbed.RuntimeDir())
		if err != nil || entry.IsDir() {
			return errors.Join(err, os.MkdirAll(to, 0o755))
		}
		return os.WriteFile(to, []byte(to), 0o755)
	}))
	return dir
}

func newHost(t *testing.T, runtimeDir string) *host {
	dir := scratch(t)
	c := Config{Log: slog.New(slog.DiscardHandler)}
	var errs [5]error
	c.Machines, errs[0] = machine.Open(dir, runtimeDir)
	c.Disks, errs[1] = disk.Open(disk.Config{DataDir: dir})
	c.Images, errs[2] = image.Open(filepath.Join(dir, "images"))
	c.Gateway, errs[3] = egress.New(egress.Config{Resolver: "127.0.0.1:53", CADir: filepath.Join(dir, "ca"), Log: c.Log})
	c.Depot, errs[4] = depot.Open(s3.URL, t.Name(), make([]byte, 32))
	require.NoError(t, errors.Join(errs[:]...))
	n := New(c)
	t.Cleanup(func() {
		n.Close()
		require.NoError(t, errors.Join(c.Gateway.Close(), c.Machines.Purge(context.Background()), disk.Purge(disk.Config{DataDir: dir})))
	})
	return &host{Node: n}
}

// twoHosts returns a host that has loaded an image, and one of another release that has downloaded it.
func twoHosts(t *testing.T, runtimeDir string) (here, there *host) {
	here, there = newHost(t, runtimeDir), newHost(t, fakeRuntime(t))
	files := imagetest.Busybox(t, v1.Config{WorkingDir: "/tmp", Env: []string{"PATH=/bin"}}, imagetest.Dir("tmp"),
		imagetest.File("etc/one", "image\n"), imagetest.Link("usr/two", "etc/one"), imagetest.File("opt/folder/file", "below\n"), imagetest.File("gone", ""))
	img, err := here.LoadImage(t.Context(), bytes.NewReader(imagetest.DockerArchive(t, files)))
	require.NoError(t, err)
	here.image, there.image = img.Digest, img.Digest
	share(t, here, there, img.Digest)

	arrived, err := there.Image(img.Digest)
	require.NoError(t, err)
	require.Equal(t, describe(t, img.Root)[1:], describe(t, arrived.Root)[1:])
	arrived.Root = img.Root
	require.Equal(t, img, arrived)
	return here, there
}

func share(t *testing.T, from, to *host, name string) {
	id := ids.New("pcl")
	r, err := from.UploadShared(t.Context(), id, name)
	require.NoError(t, err)
	require.False(t, to.HasShared(name))
	require.NoError(t, to.DownloadShared(t.Context(), depot.Ref{ID: id, Sum: r.Sum}, name))
	require.True(t, to.HasShared(name))
}

func (h *host) newDisk(t T, snapshot string) string {
	name := ids.New("dsk")
	require.NoError(t, h.Clone(snapshot, name))
	return name
}

// mounted passes act the root of a disk, as a sandbox would see it.
func (h *host) mounted(t T, disk string, act func(root string)) {
	img, err := h.Image(h.image)
	require.NoError(t, err)
	root := scratch(t)
	require.NoError(t, h.Disks.Mount(disk, img.Root, root))
	defer func() { require.NoError(t, unix.Unmount(root, 0)) }()
	act(root)
}

func (h *host) upload(t T, what Holdings, base depot.Ref) (depot.Ref, depot.Receipt) {
	id := ids.New("pcl")
	r, err := h.Upload(t.Context(), Upload{ID: id, Holdings: what, Image: h.image, Base: base})
	require.NoError(t, err)
	return depot.Ref{ID: id, Sum: r.Sum}, r
}

// download returns a new disk, and what is on it.
func (h *host) download(t T, from depot.Ref) (disk string, files []string) {
	disk = ids.New("dsk")
	require.NoError(t, h.Download(t.Context(), Download{From: from, Holdings: Holdings{Volume: disk}, Image: h.image, Disk: true}))
	h.mounted(t, disk, func(root string) { files = describe(t, root) })
	return disk, files
}

// describe returns a line for each file.
func describe(t T, root string) (lines []string) {
	firstNames := map[[2]uint64]string{}
	require.NoError(t, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err := errors.Join(err, unix.Lstat(name, &st)); err != nil {
			return err
		}
		var content []byte
		if entry.Type().IsRegular() {
			content, err = os.ReadFile(name)
		}
		at, inode := strings.TrimPrefix(name, root), [2]uint64{st.Dev, st.Ino}
		if firstNames[inode] == "" || entry.IsDir() {
			firstNames[inode] = at
		}
		lines = append(lines, fmt.Sprintf("%s=%s %o %d %v %x", at, firstNames[inode], st.Mode, st.Uid, st.Mtim, sha256.Sum256(content)))
		return err
	}))
	return lines
}

// scribble writes bytes that neither compress nor repeat.
func scribble(name string, offset, length int64) error {
	data := make([]byte, length)
	_, _ = noise.Read(data)
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, offset)
	return errors.Join(err, f.Close())
}

var noise = rand.NewChaCha8([32]byte{})
