package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/image/imagetest"
)

// A yard is an image's root, with a folder beside it that must never change.
type yard struct{ root, outside string }

func newYard(t *testing.T) yard {
	dir := t.TempDir()
	y := yard{root: filepath.Join(dir, "root"), outside: filepath.Join(dir, "outside")}
	require.NoError(t, os.Mkdir(y.outside, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(y.outside, "victim"), []byte("safe"), 0o600))
	return y
}

// apply unpacks the tars into a new root, and checks that nothing else changed.
func (y yard) apply(t *testing.T, tars ...[]byte) error {
	fingerprint := func() (marks []any) {
		for _, name := range []string{y.outside, filepath.Join(y.outside, "victim")} {
			var stat unix.Stat_t
			require.NoError(t, unix.Lstat(name, &stat))
			marks = append(marks, stat.Ctim, stat.Mtim, stat.Nlink, stat.Mode, stat.Uid, stat.Size)
		}
		neighbours, err := filepath.Glob(filepath.Join(y.root, "..", "*"))
		require.NoError(t, err)
		return append(marks, neighbours)
	}
	require.NoError(t, os.RemoveAll(y.root))
	u, err := newUnpacker(y.root, limits{bytes: 1 << 20, entries: 1000})
	require.NoError(t, err)
	defer u.close()
	before := fingerprint()
	for _, data := range tars {
		if err = u.apply(bytes.NewReader(data)); err != nil {
			break
		}
	}
	require.Equal(t, before, fingerprint())
	return err
}

func (y yard) unpack(t *testing.T, layers ...layer) error {
	var tars [][]byte
	for _, entries := range layers {
		tars = append(tars, imagetest.Tar(t, entries...))
	}
	return y.apply(t, tars...)
}

func TestLayersCombine(t *testing.T) {
	for name, tc := range map[string]struct {
		layers []layer
		want   map[string]string
	}{
		"whiteouts": {
			[]layer{{file("a", "1"), file("d/b", "2"), file("c", "3")}, {file(".wh.a", ""), file(".wh.d", ""), file(".wh.none", "")}},
			map[string]string{"c": "3"},
		},
		"a whiteout spares its own layer": {
			[]layer{{file("a", "1")}, {file("a", "2"), file(".wh.a", "")}},
			map[string]string{"a": "2"},
		},
		"opaque folder": {
			[]layer{{file("d/old", ""), file("d/e/old", ""), file("kept", "")}, {file("d/e/new", "1"), file("d/.wh..wh..opq", ""), file("d/late", "2")}},
			map[string]string{"d": "/", "d/e": "/", "d/e/new": "1", "d/late": "2", "kept": ""},
		},
		"types replace each other": {
			[]layer{{file("a/b", ""), file("c", ""), symlink("l", "t"), file("t", "1")}, {file("a", "2"), dir("c"), file("l", "3")}},
			map[string]string{"a": "2", "c": "/", "l": "3", "t": "1"},
		},
		"replacing a hard link leaves its twin": {
			[]layer{{file("a", "1"), link("b", "/a")}, {file("a", "2")}},
			map[string]string{"a": "2", "b": "1"},
		},
		"absolute symlink": {
			[]layer{{file("run/old", ""), symlink("var/run", "/run")}, {file("/var/run/pid", "1"), file("var/run/.wh.old", ""), link("l", "var/run/pid")}},
			map[string]string{"run": "/", "run/pid": "1", "var": "/", "var/run": "-> /run", "l": "1"},
		},
		"dangling symlink that climbs past the root": {
			[]layer{{symlink("up", "../../x"), file("up/a", "1")}},
			map[string]string{"up": "-> ../../x", "x": "/", "x/a": "1"},
		},
		"no devices": {
			[]layer{{{Typeflag: tar.TypeChar, Name: "c"}, {Typeflag: tar.TypeBlock, Name: "b", Devmajor: 240}, {Typeflag: tar.TypeFifo, Name: "p"}}},
			map[string]string{"p": fs.ModeNamedPipe.String()},
		},
	} {
		t.Run(name, func(t *testing.T) {
			y := newYard(t)
			require.NoError(t, y.unpack(t, tc.layers...))
			require.Equal(t, tc.want, tree(t, y.root))
		})
	}
}

func TestAttributes(t *testing.T) {
	modTime := time.Unix(1_600_000_000, 0)
	entries := layer{dir("d"), file("d/f", "x"), symlink("d/l", "f")}
	for i := range entries {
		e := &entries[i]
		e.Uid, e.Gid, e.Mode, e.ModTime = 1000+i, 2000+i, 0o7750, modTime
		e.PAXRecords = map[string]string{}
		for _, name := range []string{"user.note", "user.overlay.opaque", "trusted.overlay.opaque", "trusted.overlay.redirect"} {
			e.PAXRecords[xattrPrefix+name] = "y"
		}
	}
	y := newYard(t)
	require.NoError(t, y.unpack(t, entries, layer{link("d/twin", "d/f")}))

	for _, e := range entries {
		name := filepath.Join(y.root, e.Name)
		var stat unix.Stat_t
		require.NoError(t, unix.Lstat(name, &stat))
		require.Equal(t, []int{e.Uid, e.Gid}, []int{int(stat.Uid), int(stat.Gid)}, e.Name)
		require.Equal(t, modTime.Unix(), stat.Mtim.Sec, e.Name)
		if e.Typeflag == tar.TypeSymlink {
			continue
		}
		require.EqualValues(t, 0o7750, stat.Mode&0o7777, e.Name)
		require.EqualValues(t, 2, stat.Nlink, e.Name)
		xattrs := make([]byte, 256)
		_, err := unix.Llistxattr(name, xattrs)
		require.NoError(t, err)
		require.Contains(t, string(xattrs), "user.note")
		require.NotContains(t, string(xattrs), "overlay")
	}
}

func TestHostileLayersStayInside(t *testing.T) {
	y := newYard(t)
	victim := y.outside + "/victim"
	owned := symlink("l", victim)
	owned.Uid, owned.Mode = 7, 0o777
	for name, tc := range map[string]struct {
		entries layer
		refused bool
	}{
		"dot dot":                     {layer{file("../outside/victim", "x")}, true},
		"absolute dot dot":            {layer{file("/../outside/victim", "x")}, true},
		"absolute":                    {layer{file(victim, "x")}, false},
		"write through a symlink":     {layer{symlink("l", y.outside), file("l/victim", "x")}, false},
		"write through a relative":    {layer{symlink("l", "../outside"), file("l/victim", "x")}, false},
		"write onto a symlink":        {layer{symlink("l", victim), file("l", "x")}, false},
		"folder onto a symlink":       {layer{symlink("l", y.outside), dir("l")}, false},
		"attributes of a symlink":     {layer{owned}, false},
		"folder swapped for symlink":  {layer{file("d/a", ""), symlink("d", y.outside), file("d/victim", "x")}, false},
		"hard link":                   {layer{link("h", victim)}, true},
		"hard link by dot dot":        {layer{link("h", "../outside/victim")}, true},
		"hard link through a symlink": {layer{symlink("l", y.outside), link("h", "l/victim")}, true},
		"hard link to a symlink":      {layer{symlink("l", victim), link("h", "l"), file("h", "x")}, false},
		"whiteout through a symlink":  {layer{symlink("l", y.outside), file("l/.wh.victim", "")}, false},
		"opaque through a symlink":    {layer{symlink("l", y.outside), file("l/.wh..wh..opq", "")}, false},
		"whiteout of the parent":      {layer{file(".wh...", "")}, true},
		"symlink loop":                {layer{symlink("l", "l"), file("l/a", "")}, true},
		"overlong name":               {layer{file(strings.Repeat("x", 300), "")}, true},
	} {
		t.Run(name, func(t *testing.T) {
			err := y.unpack(t, tc.entries)
			if tc.refused {
				requireFault(t, err, 400, "the image")
			} else {
				require.NoError(t, err)
			}
		})
	}
}

func TestAnyLayersStayInside(t *testing.T) {
	y := newYard(t)
	element := rapid.SampledFrom([]string{"a", "b", "victim", "outside", "..", ".wh.a", ".wh.victim", opaqueMarker, y.outside})
	name := rapid.Map(rapid.SliceOfN(element, 1, 3), func(elements []string) string { return strings.Join(elements, "/") })
	entry := rapid.Custom(func(rt *rapid.T) imagetest.Entry {
		a, b := name.Draw(rt, "name"), name.Draw(rt, "target")
		return rapid.SampledFrom(layer{file(a, "x"), dir(a), symlink(a, b), link(a, b)}).Draw(rt, "entry")
	})
	rapid.Check(t, func(rt *rapid.T) {
		err := y.unpack(t, rapid.SliceOfN(rapid.SliceOfN(entry, 1, 6), 1, 3).Draw(rt, "layers")...)
		require.True(rt, err == nil || fault.Public(err) != nil, "not a fault: %v", err)
	})
}

func TestLimitOfSymlinks(t *testing.T) {
	for _, links := range []int{40, 41} {
		entries := layer{dir("0"), file(fmt.Sprint(links, "/file"), "")}
		for i := range links {
			entries = slices.Insert(entries, 1, symlink(fmt.Sprint(i+1), fmt.Sprint(i)))
		}
		err := newYard(t).apply(t, imagetest.Tar(t, entries...))
		require.Equal(t, links > 40, err != nil, "%v", err)
	}
}

func TestLimitOfTheWindow(t *testing.T) {
	for eighthsOver, want := range []error{nil, zstd.ErrWindowSizeExceeded} {
		// An empty frame, whose window is 2^(10+17) bytes and some eighths of that.
		r, err := decompress(bytes.NewReader(append(slices.Clone(zstdMagic), 0, byte(17<<3+eighthsOver), 1, 0, 0)))
		require.NoError(t, err)
		_, err = io.ReadAll(r)
		require.ErrorIs(t, err, want)
		require.NoError(t, r.Close())
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(imagetest.Tar(f, symlink("l", "../outside"), file("l/victim", "x"), link("h", "l/victim"), file("l/.wh..wh..opq", "")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := newYard(t).apply(t, data); err != nil {
			require.NotNil(t, fault.Public(blame(err, "the layer")), "not a fault: %v", err)
		}
	})
}
