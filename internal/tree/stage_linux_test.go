package tree

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// unpackStaged is Unpack by way of a Stager, and returns how many batches that took.
func unpackStaged(t *testing.T, packed []byte, dir string, owner Owner) (batches int, err error) {
	u, err := NewUnpacker(dir, Options{Owner: &owner, Setuid: true})
	require.NoError(t, err)
	defer u.Close()
	stages := t.TempDir()
	parent, destination := confine(t, stages), confine(t, dir)
	defer parent.Close()
	defer destination.Close()
	stager := NewStager(bytes.NewReader(packed))
	for b := (Batch{}); !b.Last && err == nil; batches++ {
		b, err = stager.Stage(t.Context(), destination, parent, fmt.Sprint(batches), owner)
		err = errors.Join(err, u.Merge(fmt.Sprint(stages, "/", batches), b))
	}
	return batches, err
}

func confine(t *testing.T, dir string) Confined {
	c, err := Confine(dir)
	require.NoError(t, err)
	return c
}

// outcome is describe with owners, and without the times that no archive gave.
func outcome(t *testing.T, dir string) map[string]string {
	entries := describe(t, dir)
	for name, description := range entries {
		info, err := os.Lstat(dir + name)
		require.NoError(t, err)
		if time.Since(info.ModTime()) < time.Hour {
			description = strings.Replace(description, info.ModTime().String(), "", 1)
		}
		entries[name] = fmt.Sprint(description, OwnerOf(info))
	}
	return entries
}

// entries draws the headers of a tar whose names often meet. Its symlinks lead
// nowhere, as the order of two ways to one file is not kept.
func entries(t *rapid.T, label string) []tar.Header {
	var targets []string
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) tar.Header {
		h := tar.Header{
			Typeflag: rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeDir, tar.TypeLink, tar.TypeSymlink}).Draw(t, "type"),
			Name:     rapid.StringMatching(`([ab]/){0,2}`).Draw(t, "folder"),
			Mode:     rapid.SampledFrom([]int64{0o500, 0o777, 0o4755}).Draw(t, "mode"),
			ModTime:  time.Unix(rapid.Int64Range(1, 1e9).Draw(t, "time"), 0),
		}
		if h.Typeflag == tar.TypeDir {
			h.Name = "./" + h.Name
			return h
		}
		h.Name += rapid.SampledFrom([]string{"x", "y", "\xff"}).Draw(t, "name")
		switch {
		case h.Typeflag == tar.TypeLink && len(targets) > 0:
			h.Linkname = rapid.SampledFrom(targets).Draw(t, "target")
		case h.Typeflag == tar.TypeSymlink:
			h.Linkname = "nowhere"
		default:
			h.Typeflag, h.Size = tar.TypeReg, rapid.Int64Range(0, 9).Draw(t, "size")
		}
		targets = append(targets, h.Name)
		return h
	}), 0, 12).Draw(t, label)
}

func TestStagingUnpacksTheSame(t *testing.T) {
	owner := Owner{1000, 1001}
	rapid.Check(t, func(rt *rapid.T) {
		old, packed := entries(rt, "old"), archive(rt, entries(rt, "new")...)
		plain, staged := t.TempDir()+"/top", t.TempDir()+"/top"
		if len(old) > 0 {
			for _, dir := range []string{plain, staged} {
				require.NoError(rt, Unpack(bytes.NewReader(archive(rt, old...)), dir, Options{Owner: &owner}))
			}
		}
		require.NoError(rt, Unpack(bytes.NewReader(packed), plain, Options{Owner: &owner, Setuid: true}))
		_, err := unpackStaged(t, packed, staged, owner)
		require.NoError(rt, err)
		require.Equal(rt, outcome(t, plain), outcome(t, staged))
	})
}

func TestMergeFollowsSymlinksAndKeepsOwners(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, errors.Join(os.Mkdir(dir+"/real", 0o751), os.Symlink("real", dir+"/old"), os.WriteFile(dir+"/real/a", nil, 0o600), os.Chown(dir+"/real/a", 7, 8)))
	_, err := unpackStaged(t, archive(t,
		tar.Header{Name: "old/", Mode: 0o700}, tar.Header{Name: "old/a", Mode: 0o4755, Size: 1},
		tar.Header{Typeflag: tar.TypeSymlink, Name: "new", Linkname: "real"}, tar.Header{Name: "new/b", Size: 2},
	), dir, Owner{1000, 1001})
	require.NoError(t, err)
	after := outcome(t, dir)
	require.Regexp(t, `^drwxr-x--x`, after["/real"])
	require.Regexp(t, `^urwxr-xr-x.* x 1&\{7 8\}$`, after["/real/a"])
	require.Regexp(t, ` xx 1&\{1000 1001\}$`, after["/real/b"])

	_, err = unpackStaged(t, archive(t, tar.Header{Name: "real"}), dir, Owner{})
	require.ErrorIs(t, err, syscall.EISDIR)
	_, err = unpackStaged(t, archive(t, tar.Header{Name: "real/a/file"}), dir, Owner{})
	require.ErrorIs(t, err, syscall.ENOTDIR)
}

func TestOnlyWhatReplacesEndsABatchEarly(t *testing.T) {
	dir, packed := t.TempDir(), archive(t, tar.Header{Name: "d/a", Size: replacingBytes}, tar.Header{Name: "d/b"})
	for _, want := range []int{1, 2} {
		batches, err := unpackStaged(t, packed, dir, Owner{})
		require.NoError(t, err)
		require.Equal(t, want, batches)
	}
}

func TestHostileArchiveStaysInItsStage(t *testing.T) {
	outside := t.TempDir()
	require.NoError(t, os.WriteFile(outside+"/victim", []byte("safe"), 0o600))
	before := describe(t, outside)
	for i, packed := range hostileArchives(t, outside) {
		_, err := unpackStaged(t, packed, t.TempDir(), Owner{})
		require.ErrorIs(t, err, ErrInvalid, "archive %d", i)
	}
	require.Equal(t, before, describe(t, outside))
}

func TestConfinedPacksTheSameAndFollowsNoSymlink(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, errors.Join(
		os.MkdirAll(dir+"/a/empty", 0o700), os.WriteFile(dir+"/a/file", []byte("content"), 0o644), os.Link(dir+"/a/file", dir+"/same"),
		os.Symlink("a", dir+"/to-folder"), os.Symlink("same", dir+"/to-file"), syscall.Mkfifo(dir+"/fifo", 0o600), os.Chmod(dir+"/a", 0o555|fs.ModeSticky),
	))
	root := confine(t, dir)
	defer root.Close()
	var plain, confined bytes.Buffer
	require.NoError(t, errors.Join(Pack(&plain, dir), PackFolder(&confined, root)))
	require.Equal(t, plain.Bytes(), confined.Bytes())

	for _, path := range []string{"to-folder", "to-folder/empty", "..", "a/../.."} {
		_, err := root.OpenRoot(path)
		require.Error(t, err, path)
	}
	_, err := root.OpenFile("to-file", os.O_RDONLY, 0)
	require.ErrorIs(t, err, syscall.ELOOP)
}

func TestWalkWithNoRoomVisitsAll(t *testing.T) {
	dir := t.TempDir()
	for i := range 600 {
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), nil, 0o600))
	}
	root, seen := confine(t, dir), map[string]bool{}
	defer root.Close()
	require.NoError(t, walk(root, "", 0, func(_ Confined, name string, _ fs.FileInfo) error {
		seen[name] = true
		return nil
	}))
	require.Len(t, seen, 600)
}
