package archive

import (
	"errors"
	"io"
	"path"

	"github.com/amberbox/amberbox/internal/fault"
)

// What a tree is taken to cost on disk, so that neither empty files nor
// scattered bytes are free.
const (
	entryCost  = 512
	xattrCost  = 64
	blockBytes = 4096
	// InlineBytes is the size up to which btrfs gives a file no block.
	InlineBytes = 2048
)

// Sink receives the entries of a tree, after they have been checked. Paths are
// clean and relative, each comes once, and its parent is a Folder that came
// before it. The root is ".". Whether inode numbers match is for the sink to find.
type Sink interface {
	// Create makes an entry. For a File it may call content, once.
	Create(path string, e *Entry, content func(io.WriterAt) error) error
	// Leave follows the last entry of a folder, with the folder's time.
	Leave(path string, seconds, nanos int64) error
}

// Discard is the Sink that keeps nothing.
var Discard Sink = discard{}

type discard struct{}

func (discard) Create(string, *Entry, func(io.WriterAt) error) error { return nil }
func (discard) Leave(string, int64, int64) error                     { return nil }
func (discard) WriteAt(p []byte, _ int64) (int, error)               { return len(p), nil }

// ReadTree passes the next tree to sink. Before each step it calls charge with
// the bytes of disk that the step takes, and stops if that fails.
func (d *Decoder) ReadTree(tree Tree, sink Sink, charge func(bytes int64) error) error {
	return (&treeReader{Decoder: d, tree: tree, sink: sink, charge: charge}).read()
}

// ReadTree is a Decoder's, and checks the image against its fingerprint too.
func (r *Reader) ReadTree(tree Tree, sink Sink, charge func(bytes int64) error) error {
	if tree != ImageTree {
		return r.trees.ReadTree(tree, sink, charge)
	}
	sum, err := newFingerprint(r.Manifest.Image.Config)
	if err != nil {
		return err
	}
	if err := NewDecoder(io.TeeReader(r.trees.in, sum)).ReadTree(tree, sink, charge); err != nil {
		return err
	}
	if digest(sum) != r.Manifest.Image.Fingerprint {
		return damaged(errors.New("its image is not the one that it names"))
	}
	return nil
}

type treeReader struct {
	*Decoder
	tree   Tree
	sink   Sink
	charge func(int64) error
}

// openFolder is a folder whose End has not come.
type openFolder struct {
	path, lastName string
	seconds, nanos int64
}

func (t *treeReader) read() error {
	var open []openFolder
	for {
		var e Entry
		if err := t.record(maxEntryBytes, &e); err != nil {
			return err
		}
		var parent *openFolder
		if len(open) > 0 {
			parent = &open[len(open)-1]
		}
		if e.Type == End && parent != nil {
			open = open[:len(open)-1]
			if err := t.sink.Leave(parent.path, parent.seconds, parent.nanos); err != nil || len(open) == 0 {
				return err
			}
			continue
		}
		at, err := t.place(parent, &e)
		if err != nil {
			return fault.Invalid("the archive is refused: %.200q in its %s %v", at, t.tree, err)
		}
		if err := t.create(at, &e); err != nil {
			return err
		}
		if e.Type == Folder {
			open = append(open, openFolder{path: at, seconds: e.Seconds, nanos: e.Nanos})
		}
	}
}

// place returns the path of an entry in parent, which is nil for the root, or
// why it has none.
func (t *treeReader) place(parent *openFolder, e *Entry) (string, error) {
	name := string(e.Name)
	if err := e.check(t.tree, parent == nil); err != nil {
		return name, err
	}
	if parent == nil {
		return ".", nil
	}
	at := path.Join(parent.path, name)
	switch {
	case name <= parent.lastName:
		return at, errors.New("is repeated or out of order")
	case e.Type == Folder && len(at) > MaxFolderPath:
		return at, errors.New("is nested too deeply")
	case e.Type == Link && e.Inode == 0:
		return at, errors.New("is a hard link to nothing")
	}
	parent.lastName = name
	return at, nil
}

func (t *treeReader) create(at string, e *Entry) error {
	cost := entryCost + 2*len(e.Name) + len(e.Target) + len(e.Redirect)
	for _, x := range e.Xattrs {
		cost += xattrCost + len(x.Name) + len(x.Value)
	}
	if err := t.charge(int64(cost)); err != nil {
		return err
	}
	unread := e.Type == File
	content := func(w io.WriterAt) error {
		unread = false
		return t.content(e.Size, w)
	}
	if err := t.sink.Create(at, e, content); err != nil || !unread {
		return err
	}
	return content(discard{})
}

// content copies the pieces of a file of that size to w.
func (t *treeReader) content(size int64, w io.WriterAt) error {
	for end := int64(0); ; {
		var p piece
		if err := t.header(&p); err != nil || p.Length == 0 {
			return err
		}
		length := int64(p.Length)
		if length > MaxPieceBytes || p.Offset < end || p.Offset > size-length {
			return damaged(errors.New("a file's content is out of place"))
		}
		end = p.Offset + length
		cost := length
		if size > InlineBytes {
			cost = ((end-1)/blockBytes - p.Offset/blockBytes + 1) * blockBytes
		}
		if err := t.charge(cost); err != nil {
			return err
		}
		data, err := t.next(p.Length)
		if err != nil {
			return err
		}
		if _, err := w.WriteAt(data, p.Offset); err != nil {
			return err
		}
	}
}
