package layer_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

// edit writes one byte of a file, and keeps its size and time.
func edit(name string, at int64, b byte) error {
	info, err := os.Lstat(name)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return err
	}
	f, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt([]byte{b}, at%info.Size())
	return errors.Join(err, f.Close(), os.Chtimes(name, info.ModTime(), info.ModTime()))
}

// scribble does one thing to the files in mount, which may fail. It follows no symlink.
func scribble(t *rapid.T, mount string) {
	var all, folders []string
	require.NoError(t, filepath.WalkDir(mount, func(name string, entry fs.DirEntry, err error) error {
		if all = append(all, strings.TrimPrefix(name, mount)); err == nil && entry.IsDir() {
			folders = append(folders, strings.TrimPrefix(name, mount))
		}
		return err
	}))
	old := mount + rapid.SampledFrom(all).Draw(t, "old")
	fresh := path.Join(mount, rapid.SampledFrom(folders).Draw(t, "folder"), rapid.SampledFrom([]string{"a", "b", "c", "a.\xff"}).Draw(t, "name"))
	n := rapid.IntRange(0, 2).Draw(t, "n")
	info, err := os.Lstat(old)
	require.NoError(t, err)
	remove := func(name string) error {
		if name == mount {
			return fs.ErrInvalid
		}
		return os.RemoveAll(name)
	}
	ifPlain := func(act func() error) func() error {
		if info.IsDir() || info.Mode().IsRegular() {
			return act
		}
		return func() error { return nil }
	}
	acts := map[string]func() error{
		"remove":  func() error { return remove(old) },
		"rename":  func() error { return unix.Rename(old, fresh) },
		"swap":    func() error { return unix.Renameat2(unix.AT_FDCWD, old, unix.AT_FDCWD, fresh, unix.RENAME_EXCHANGE) },
		"link":    func() error { return os.Link(old, fresh) },
		"mkdir":   func() error { return errors.Join(remove(fresh), os.Mkdir(fresh, 0o755)) },
		"symlink": func() error { return errors.Join(remove(fresh), os.Symlink([]string{"/etc", "..", "a"}[n], fresh)) },
		"write": func() error {
			require.NoError(t, remove(fresh))
			return os.WriteFile(fresh, [][]byte{nil, []byte("small"), bigFile}[n], 0o644)
		},
		"edit":     func() error { return edit(old, int64(n)*150_000, "01x"[n]) },
		"chown":    func() error { return os.Lchown(old, n/2, n%2) },
		"chmod":    ifPlain(func() error { return unix.Chmod(old, []uint32{0o644, 0o755, 0o6755}[n]) }),
		"truncate": ifPlain(func() error { return os.Truncate(old, int64(n*len(bigFile))) }),
		"xattr":    ifPlain(func() error { return unix.Lsetxattr(old, "user.note", []byte{byte(n + 1)}, 0) }),
	}
	_ = acts[rapid.SampledFrom(slices.Sorted(maps.Keys(acts))).Draw(t, "act")]()
}

// A family of snapshots, in which siblings reuse each other's inode numbers, is
// compared and sent to another image folder. The kernel says what is right.
func TestAgreesWithOverlayfs(t *testing.T) {
	root := smallImage(t)
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, root)
		snapshots, files := []string{""}, map[string]listing{"": walk(t, root)}
		for range 3 {
			var now listing
			snapshot := w.change(rapid.SampledFrom(snapshots).Draw(t, "parent"), func(mount string) {
				for range rapid.IntRange(4, 16).Draw(t, "acts") {
					scribble(t, mount)
				}
				now = walk(t, mount)
			})
			snapshots, files[snapshot] = append(snapshots, snapshot), now
		}
		pageSize := rapid.SampledFrom([]int{1, 3, 1000}).Draw(t, "page size")
		for _, from := range snapshots {
			for _, to := range snapshots {
				require.Equal(t, files[from].changesTo(files[to]), w.diff(from, to, pageSize))
			}
		}
		last := snapshots[len(snapshots)-1]
		there, arrived := w.travel(last)
		there.change(arrived, func(mount string) { require.Equal(t, files[last], walk(t, mount)) })
	})
}

func TestWriteThroughOneNameChangesAll(t *testing.T) {
	w := newWorld(t, smallImage(t))
	snapshot := w.change("", func(mount string) {
		require.NoError(t, errors.Join(edit(mount+"/c", 7, 'x'), os.Remove(mount+"/c"), os.Chmod(mount+"/a/b", 0o644)))
	})
	require.Equal(t, []string{"changed /a/a/a/c", "changed /b/c", "removed /c"}, w.diff("", snapshot, 10))
}

func bytesRead(t *testing.T) uint64 {
	self, err := procfs.Self()
	require.NoError(t, err)
	io, err := self.IO()
	require.NoError(t, err)
	return io.RChar
}

func TestSharedBlocksAndHolesAreNotRead(t *testing.T) {
	w := newWorld(t, smallImage(t))
	big := slices.Repeat(bigFile, 100)
	first := w.change("", func(mount string) {
		require.NoError(t, errors.Join(
			os.WriteFile(mount+"/edited", big, 0o644), os.WriteFile(mount+"/kept", big, 0o644),
			os.WriteFile(mount+"/sparse", bigFile, 0o644), os.Truncate(mount+"/sparse", 1<<50)))
	})
	second := w.change(first, func(mount string) { require.NoError(t, edit(mount+"/edited", int64(len(big)-1), 'x')) })
	before := bytesRead(t)
	require.Equal(t, []string{"changed /edited"}, w.diff(first, second, 10))
	require.Less(t, bytesRead(t)-before, uint64(1<<20))

	_, arrived := w.travel(second)
	upper, _ := pool.Layers(arrived)
	var st unix.Stat_t
	require.NoError(t, unix.Stat(upper+"/sparse", &st))
	require.EqualValues(t, 1<<50, st.Size)
	require.Less(t, st.Blocks*512, int64(1<<20))
}

func TestDeepAndWideTrees(t *testing.T) {
	const width = 5000
	w := newWorld(t, smallImage(t))
	snapshot := w.change("", func(mount string) {
		dir, err := os.OpenRoot(mount)
		require.NoError(t, err)
		defer dir.Close()
		require.NoError(t, errors.Join(dir.MkdirAll(strings.Repeat("deep/", 3000), 0o755), dir.Mkdir("wide", 0o755)))
		for i := range width {
			require.NoError(t, dir.Symlink("/", fmt.Sprint("wide/", i)))
		}
	})
	lines := w.diff("", snapshot, 1000)
	deepest := len(lines) - width - 2
	require.Equal(t, "skipped "+strings.Repeat("/deep", deepest+1), lines[deepest])
	require.Equal(t, "added /wide", lines[deepest+1])

	err := w.view(snapshot).CheckLimits(t.Context())
	require.True(t, fault.Is(err, apiv1.ErrTooLarge), "%v", err)
	require.ErrorContains(t, err, "nested too deeply")
}

func TestLimitOfAttributes(t *testing.T) {
	w := newWorld(t, smallImage(t))
	snapshot := w.change("", func(mount string) {
		for name, extra := range map[string]int{"/at": 0, "/past": 1} {
			require.NoError(t, os.WriteFile(mount+name, nil, 0o644))
			for i := range 16 {
				require.NoError(t, unix.Setxattr(mount+name, fmt.Sprintf("user.%x", i), make([]byte, 8<<10-len("user.0")+extra*(i/15)), 0))
			}
		}
	})
	require.ErrorContains(t, w.view(snapshot).CheckLimits(t.Context()), "past")
}
