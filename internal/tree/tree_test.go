//go:build unix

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
)

// describe returns all that a round trip keeps of each entry under dir.
func describe(t *testing.T, dir string) map[string]string {
	entries := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		description, _ := os.Readlink(path)
		if description == "" {
			description = fmt.Sprint(info.Mode(), info.ModTime())
		}
		if info.Mode().IsRegular() {
			content, _ := os.ReadFile(path)
			description += fmt.Sprint(" ", string(content), " ", info.Sys().(*syscall.Stat_t).Nlink)
		}
		entries[strings.TrimPrefix(path, dir)] = description
		return nil
	}))
	return entries
}

// archive returns a tar in which each file holds as many x as its size.
func archive(t require.TestingT, headers ...tar.Header) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, h := range headers {
		require.NoError(t, w.WriteHeader(&h))
		_, err := w.Write(bytes.Repeat([]byte("x"), int(h.Size)))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return b.Bytes()
}

func TestRoundTrip(t *testing.T) {
	src, dst := t.TempDir(), filepath.Join(t.TempDir(), "new", "copy")
	root, err := os.OpenRoot(src)
	require.NoError(t, err)
	defer root.Close()
	past := time.Unix(1e9, 123456789)
	require.NoError(t, errors.Join(
		root.MkdirAll("a/empty", 0o700), root.WriteFile("a/run", []byte("#!/bin/sh"), 0o755),
		root.WriteFile(strings.Repeat("é", 120), nil, 0o400), root.Chmod("a/run", 0o755|fs.ModeSetuid),
		root.Link("a/run", "same"), root.Symlink("/nowhere", "dangling"), root.Symlink("a", "to-folder"),
		root.Chmod("a", 0o555), root.Chtimes("a", past, past), root.Chtimes("same", past, past),
	))
	var packed bytes.Buffer
	require.NoError(t, Pack(&packed, src))
	require.NoError(t, Unpack(bytes.NewReader(packed.Bytes()), dst, Options{Setuid: true}))
	require.Equal(t, describe(t, src), describe(t, dst))

	require.NoError(t, Unpack(&packed, dst, Options{}), "over the first copy")
	again := describe(t, dst)
	require.Len(t, again, len(describe(t, src)))
	require.Regexp(t, `^-rwxr-xr-x.* 2$`, again["/same"], "still linked, and no longer setuid")
}

func TestPackOneFileAndNoFIFO(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, errors.Join(os.WriteFile(dir+"/file", nil, 0o600), syscall.Mkfifo(dir+"/fifo", 0o600)))
	for path, want := range map[string][]string{dir: {"./", "file"}, dir + "/file": {"file"}} {
		var packed bytes.Buffer
		require.NoError(t, Pack(&packed, path))
		var names []string
		r := tar.NewReader(&packed)
		for h, err := r.Next(); err == nil; h, err = r.Next() {
			names = append(names, h.Name)
		}
		require.Equal(t, want, names)
	}
	require.ErrorIs(t, Pack(new(bytes.Buffer), dir+"/fifo"), ErrInvalid)
}

func TestWhatWasThereKeepsItsOwnerAndAFolderItsMode(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, errors.Join(os.Chmod(dir, 0o751), os.WriteFile(dir+"/old", nil, 0o600), os.Chown(dir+"/old", 7, 8)))
	packed := archive(t, tar.Header{Name: "./", Mode: 0o700}, tar.Header{Name: "old"}, tar.Header{Name: "implied/new"})
	require.NoError(t, Unpack(bytes.NewReader(packed), dir, Options{Owner: &Owner{1000, 1001}}))
	for name, want := range map[string]Owner{"old": {7, 8}, "implied": {1000, 1001}, "implied/new": {1000, 1001}} {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Equal(t, want, *OwnerOf(info), name)
	}
	require.Contains(t, describe(t, dir)[""], "drwxr-x--x")
}

func TestCutArchiveLeavesTheOldFileOrNone(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/old", []byte("before"), 0o600))
	before := describe(t, dir)["/old"]
	for _, name := range []string{"old", "fresh/new"} {
		cut := archive(t, tar.Header{Name: name, Size: 4096})[:2048]
		require.ErrorIs(t, Unpack(bytes.NewReader(cut), dir, Options{}), ErrInvalid)
	}
	after := describe(t, dir)
	require.Equal(t, before, after["/old"])
	require.Len(t, after, 3, "the folder itself, old and fresh")
}

func hostileArchives(t require.TestingT, outside string) [][]byte {
	symlink := func(target string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: "link", Linkname: target}
	}
	return [][]byte{
		archive(t, tar.Header{Name: "../outside/victim"}),
		archive(t, tar.Header{Name: outside + "/victim"}),
		archive(t, symlink(outside), tar.Header{Name: "link/victim"}),
		archive(t, symlink("../outside"), tar.Header{Name: "link/new/file"}),
		archive(t, symlink("../outside"), tar.Header{Name: "link/", Mode: 0o777}),
		archive(t, symlink("../outside"), tar.Header{Typeflag: tar.TypeLink, Name: "hard", Linkname: "link/victim"}),
		archive(t, tar.Header{Typeflag: tar.TypeLink, Name: "hard", Linkname: "../outside/victim"}),
		archive(t, tar.Header{Typeflag: tar.TypeChar, Name: "device"}),
		archive(t, tar.Header{Name: strings.Repeat("d/", MaxDepth+1) + "file"}),
		[]byte("not a tar"),
	}
}

// unpackBeside unpacks into a neighbour of outside, and checks that outside is untouched.
func unpackBeside(t *testing.T, outside string, packed []byte) error {
	require.NoError(t, errors.Join(os.MkdirAll(outside, 0o700), os.WriteFile(outside+"/victim", []byte("safe"), 0o600)))
	before := describe(t, outside)
	dir, err := os.MkdirTemp(filepath.Dir(outside), "")
	require.NoError(t, err)
	err = Unpack(bytes.NewReader(packed), dir, Options{})
	require.Equal(t, before, describe(t, outside))
	return err
}

func TestHostileArchiveStaysInside(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "outside")
	for i, packed := range hostileArchives(t, outside) {
		require.ErrorIs(t, unpackBeside(t, outside, packed), ErrInvalid, "archive %d", i)
	}
	overLink := archive(t, tar.Header{Typeflag: tar.TypeSymlink, Name: "a", Linkname: outside + "/victim"}, tar.Header{Name: "a", Size: 1})
	require.NoError(t, unpackBeside(t, outside, overLink), "a file replaces a symlink, and is not written through it")
}

func FuzzUnpack(f *testing.F) {
	for _, packed := range hostileArchives(f, filepath.Join(f.TempDir(), "outside")) {
		f.Add(packed)
	}
	f.Fuzz(func(t *testing.T, packed []byte) {
		_ = unpackBeside(t, filepath.Join(t.TempDir(), "outside"), packed)
	})
}
