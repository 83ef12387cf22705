package archive

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

// A step is an Entry or a chunk.
type step any

type chunk struct {
	offset int64
	data   string
}

var (
	root = Entry{Type: Folder}
	end  = Entry{Type: End}
)

func named(t Type, name string) Entry { return Entry{Type: t, Name: []byte(name)} }

func encode(e *Encoder, steps []step) (err error) {
	for _, s := range steps {
		switch s := s.(type) {
		case Entry:
			err = errors.Join(err, e.Entry(s))
		case chunk:
			err = errors.Join(err, e.Piece(s.offset, []byte(s.data)))
		}
	}
	return err
}

// build returns a stream in which one tree has the steps, and the others are empty.
func build(t testing.TB, tree Tree, steps ...step) []byte {
	trees := map[Tree][]step{ImageTree: {root, end}, DiskTree: {root, end}, CheckpointTree: {root, end}}
	trees[tree] = steps
	m := Manifest{Recipe: []byte("{}")}
	var err error
	m.Image.Fingerprint, err = Fingerprint(m.Image.Config, func(e *Encoder) error { return encode(e, trees[ImageTree]) })
	require.NoError(t, err)
	var stream bytes.Buffer
	require.NoError(t, Write(&stream, m, func(e *Encoder) error {
		return encode(e, slices.Concat(trees[ImageTree], trees[DiskTree], trees[CheckpointTree]))
	}))
	return stream.Bytes()
}

func sample(t testing.TB) []byte {
	return build(t, DiskTree, root,
		Entry{Type: Folder, Name: []byte("d"), Redirect: []byte("/usr/lib")},
		Entry{Type: File, Name: []byte("f\xff"), Size: 1 << 40, Inode: 1}, chunk{0, "head"}, chunk{1 << 30, "tail"}, chunk{},
		end,
		Entry{Type: Link, Name: []byte("l"), Inode: 1},
		Entry{Type: Symlink, Name: []byte("s"), Target: []byte("/etc")},
		named(Whiteout, "w"),
		end)
}

// witness checks what a Sink is promised.
type witness struct {
	discard
	t     testing.TB
	types map[string]Type
}

func (w *witness) Create(at string, e *Entry, _ func(io.WriterAt) error) error {
	if at == "." {
		w.types = map[string]Type{}
	} else {
		require.Equal(w.t, Folder, w.types[path.Dir(at)])
	}
	require.True(w.t, fs.ValidPath(strings.ToValidUTF8(at, "?")), at)
	require.NotContains(w.t, w.types, at)
	w.types[at] = e.Type
	return nil
}

func read(t testing.TB, stream []byte) (cost int64, err error) {
	r, err := NewReader(bytes.NewReader(stream))
	if err != nil {
		return 0, err
	}
	defer r.Close()
	for _, tree := range []Tree{ImageTree, DiskTree, CheckpointTree} {
		if err := r.ReadTree(tree, &witness{t: t}, func(n int64) error { cost += n; return nil }); err != nil {
			return cost, err
		}
	}
	return cost, r.Finish()
}

func requireRefused(t testing.TB, stream []byte, why string) {
	t.Helper()
	_, err := read(t, stream)
	require.True(t, fault.Is(err, apiv1.ErrInvalidRequest), "%v", err)
	require.ErrorContains(t, err, why)
}

func plainOf(t testing.TB, stream []byte) []byte {
	plain, err := zstd.DecodeTo(nil, stream[len(magic+version+"\n"):])
	require.NoError(t, err)
	return plain
}

func streamOf(plain []byte) []byte { return zstd.EncodeTo([]byte(magic+version+"\n"), plain) }

func TestHolesAreFreeAndScatteredBytesAreNot(t *testing.T) {
	cost, err := read(t, sample(t))
	require.NoError(t, err)
	require.Greater(t, cost, int64(2*blockBytes))
	require.Less(t, cost, int64(4*blockBytes))
}

// Archives outlive the release that wrote them.
func TestFormat1IsStillRead(t *testing.T) {
	stream, err := os.ReadFile("testdata/format1.amber")
	require.NoError(t, err)
	_, err = read(t, stream)
	require.NoError(t, err)
}

func TestDamageIsFound(t *testing.T) {
	stream := sample(t)
	for n := range stream {
		requireRefused(t, stream[:n], "")
	}
	plain := plainOf(t, stream)
	for i := range plain {
		plain[i] ^= 1
		requireRefused(t, streamOf(plain), "")
		plain[i] ^= 1
	}
	requireRefused(t, streamOf(append(plain, 0)), "goes on after")
	requireRefused(t, append(stream, "more"...), "")
	requireRefused(t, []byte(magic+"2\n"), "upgrade the server")
	requireRefused(t, []byte("PK\x03\x04"), "not an exported snapshot")
}

func TestImageMustMatchItsFingerprint(t *testing.T) {
	var stream bytes.Buffer
	fingerprint, err := Fingerprint(Config{}, func(e *Encoder) error { return encode(e, []step{root, end}) })
	require.NoError(t, err)
	m := Manifest{Image: Image{Fingerprint: fingerprint, Config: Config{Env: []string{"LD_PRELOAD=/x"}}}}
	require.NoError(t, Write(&stream, m, func(e *Encoder) error { return encode(e, []step{root, end}) }))
	requireRefused(t, stream.Bytes(), "not the one that it names")
}

func TestHostileTrees(t *testing.T) {
	folder := func(change func(*Entry)) []step {
		e := named(Folder, "d")
		change(&e)
		return []step{e, end}
	}
	redirect := func(to string) []step { return folder(func(e *Entry) { e.Redirect = []byte(to) }) }
	xattr := func(name string) []step { return folder(func(e *Entry) { e.Xattrs = []Xattr{{Name: []byte(name)}} }) }
	file := func(chunks ...step) []step {
		return append([]step{Entry{Type: File, Name: []byte("f"), Size: 8}}, append(chunks, chunk{})...)
	}
	symlink := Entry{Type: Symlink, Name: []byte("d"), Target: []byte("/")}
	for name, c := range map[string]struct {
		tree  Tree
		steps []step
		why   string
	}{
		"dot dot":             {steps: []step{named(FIFO, "..")}, why: "not the name"},
		"slash":               {steps: []step{symlink, named(FIFO, "d/x")}, why: "not the name"},
		"folder over symlink": {steps: []step{symlink, named(Folder, "d"), end}, why: "repeated"},
		"device":              {steps: []step{named("char", "null")}, why: "unknown type"},
		"link to nothing":     {steps: []step{Entry{Type: Link, Name: []byte("l")}}, why: "link to nothing"},
		"linked folder":       {steps: folder(func(e *Entry) { e.Inode = 1 }), why: "further names"},
		"type in the mode":    {steps: folder(func(e *Entry) { e.Mode = 0o20666 }), why: "impossible mode"},
		"redirect up":         {steps: redirect(".."), why: "outside the image"},
		"redirect through":    {steps: redirect("/a/../.."), why: "outside the image"},
		"redirect to root":    {steps: redirect("/"), why: "outside the image"},
		"relative redirect":   {steps: redirect("a/b"), why: "outside the image"},
		"origin":              {steps: xattr("trusted.overlay.origin"), why: "not allowed"},
		"raw redirect":        {steps: xattr("trusted.overlay.redirect"), why: "not allowed"},
		"label":               {steps: xattr("security.selinux"), why: "not allowed"},
		"redirected file":     {steps: []step{Entry{Type: File, Name: []byte("f"), Redirect: []byte("g")}}, why: "overlay's marks"},
		"overlapping content": {steps: file(chunk{0, "ab"}, chunk{1, "c"}), why: "out of place"},
		"content past size":   {steps: file(chunk{math.MaxInt64, "ab"}), why: "out of place"},
		"deep":                {steps: slices.Repeat([]step{named(Folder, "d")}, 5000), why: "too deeply"},
		"whiteout in image":   {tree: ImageTree, steps: []step{named(Whiteout, "w")}, why: "overlay's marks"},
		"redirect in image":   {tree: ImageTree, steps: redirect("/a"), why: "overlay's marks"},
		"recipe as a file":    {tree: CheckpointTree, steps: []step{named(File, "recipe.json"), chunk{}}, why: "of a checkpoint"},
		"symlink as memory":   {tree: CheckpointTree, steps: []step{Entry{Type: Symlink, Name: []byte("pages.img"), Target: []byte("/x")}}, why: "of a checkpoint"},
	} {
		t.Run(name, func(t *testing.T) {
			requireRefused(t, build(t, cmp.Or(c.tree, DiskTree), slices.Concat([]step{root}, c.steps, []step{end})...), c.why)
		})
	}
}

// FuzzRead changes what is compressed and gives it a right checksum, to get past both.
func TestLimitsOfATree(t *testing.T) {
	name := func(n int) string { return strings.Repeat("n", n) }
	for limit, steps := range map[int]func(n int) []step{
		255:  func(n int) []step { return []step{named(FIFO, name(n))} },
		4095: func(n int) []step { return []step{Entry{Type: Symlink, Name: []byte("s"), Target: []byte(name(n))}} },
		3839: func(n int) []step {
			return slices.Concat(slices.Repeat([]step{named(Folder, name(199))}, n/200), []step{named(Folder, name(n%200))}, slices.Repeat([]step{end}, n/200+1))
		},
		1 << 20: func(n int) []step {
			return []step{Entry{Type: File, Name: []byte("f"), Size: 2 << 20}, chunk{0, name(n)}, chunk{}}
		},
	} {
		stream := func(n int) []byte { return build(t, DiskTree, slices.Concat([]step{root}, steps(n), []step{end})...) }
		_, err := read(t, stream(limit))
		require.NoError(t, err, limit)
		requireRefused(t, stream(limit+1), "")
	}
	record := func(n int) error {
		data := append(binary.BigEndian.AppendUint32(nil, uint32(n)), `"`+name(n-2)+`"`...)
		return NewDecoder(bytes.NewReader(data)).Record(new(string))
	}
	require.NoError(t, record(8<<20))
	require.Error(t, record(8<<20+1))
}

func FuzzRead(f *testing.F) {
	plain := plainOf(f, sample(f))
	f.Add(plain[:len(plain)-sha256.Size])
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		sum := sha256.Sum256(data)
		for _, stream := range [][]byte{data, streamOf(slices.Concat(data, sum[:]))} {
			if _, err := read(t, stream); err != nil {
				require.NotNil(t, fault.Public(err), "%v", err)
			}
		}
	})
}
