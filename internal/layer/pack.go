package layer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/archive"
)

// Pack writes what has been written over the image as a tree that depends on no
// inode of this host: every name of a file in the index becomes a hard link.
func (v *View) Pack(ctx context.Context, e *archive.Encoder) error {
	return v.pack(ctx, e, archive.DiskTree)
}

// CheckLimits returns the fault that Pack would, and reads no content.
func (v *View) CheckLimits(ctx context.Context) error {
	return v.walk(ctx, func(_ string, f *file) error {
		_, err := f.xattrs(archive.KeepsXattr)
		return err
	}, func() error { return nil })
}

// PackCheckpoint writes the tree of the checkpoint in dir.
func PackCheckpoint(ctx context.Context, e *archive.Encoder, dir string) error {
	return packFolder(ctx, e, archive.CheckpointTree, dir)
}

func packFolder(ctx context.Context, e *archive.Encoder, tree archive.Tree, dir string) error {
	top, err := openFolder(dir)
	if err != nil {
		return err
	}
	defer top.Close()
	return (&View{upper: top}).pack(ctx, e, tree)
}

func (v *View) pack(ctx context.Context, e *archive.Encoder, tree archive.Tree) error {
	p := packer{Encoder: e, tree: tree, stamps: stamper{pool: v.pool}, inodes: map[uint64]int64{}, taken: map[int64]bool{0: true}}
	return v.walk(ctx,
		func(at string, f *file) error { return p.add(ctx, at, f) },
		func() error { return e.Entry(archive.Entry{Type: archive.End}) })
}

// entryTypes lacks sockets and devices, which no sandbox can keep on its disk.
var entryTypes = map[uint32]archive.Type{
	unix.S_IFDIR: archive.Folder, unix.S_IFREG: archive.File, unix.S_IFLNK: archive.Symlink, unix.S_IFIFO: archive.FIFO,
}

type packer struct {
	*archive.Encoder
	tree   archive.Tree
	inodes map[uint64]int64 // the archive's numbers of those that may have further names
	taken  map[int64]bool
	buffer [pieceBytes]byte
	stamps stamper
}

// pieceBytes is how much is read again when one page of a stamped file has changed.
const pieceBytes = 128 << 10

// number gives a file a number that stays the same when other files come and go
// or its folder moves, so that none of that changes the entries of its links.
func (p *packer) number(at string, f *file) (n int64) {
	for seed := fmt.Append(nil, path.Base(at), f.Size, f.Mtim); p.taken[n]; seed = append(seed, at...) {
		sum := sha256.Sum256(seed)
		n = int64(binary.BigEndian.Uint64(sum[:]) >> 16)
	}
	p.inodes[f.Ino], p.taken[n] = n, true
	return n
}

func (p *packer) add(ctx context.Context, at string, f *file) error {
	e := archive.Entry{Type: entryTypes[f.kind()]}
	if at != "." {
		e.Name = []byte(path.Base(at))
	}
	switch {
	case at == "." && p.tree != archive.DiskTree: // no guest sees it, and it differs from host to host
		return p.Entry(archive.Entry{Type: archive.Folder, Mode: 0o755})
	case f.isWhiteout():
		return p.Entry(archive.Entry{Type: archive.Whiteout, Name: e.Name})
	case e.Type == "", p.tree == archive.CheckpointTree && !archive.IsCheckpointFile(at):
		return nil
	case p.tree == archive.CheckpointTree, f.isFolder():
	case p.inodes[f.Ino] != 0:
		return p.Entry(archive.Entry{Type: archive.Link, Name: e.Name, Inode: p.inodes[f.Ino]})
	case f.Nlink > 1 || f.path != at: // the latter is in the index
		e.Inode = p.number(at, f)
	}

	e.Mode, e.UID, e.GID = f.Mode&^unix.S_IFMT, f.Uid, f.Gid
	e.Seconds, e.Nanos = f.Mtim.Unix()
	e.Opaque, e.Redirect = f.opaque, []byte(f.redirect)
	var targetErr, xattrsErr error
	e.Target, targetErr = f.target()
	e.Xattrs, xattrsErr = f.xattrs(archive.KeepsXattr)
	if err := cmp.Or(targetErr, xattrsErr); err != nil {
		return err
	}
	if e.Type != archive.File {
		return p.Entry(e)
	}
	e.Size = f.Size
	if err := p.Entry(e); err != nil {
		return err
	}
	return p.addContent(ctx, f)
}

// addContent writes all of a file but its holes.
func (p *packer) addContent(ctx context.Context, f *file) error {
	content, err := f.open()
	if err != nil {
		return err
	}
	defer content.Close()
	p.stamps.begin(f)
	for offset, hole := int64(0), int64(0); offset < f.Size; {
		if offset == hole {
			if offset, err = seek(content, offset, f.Size, unix.SEEK_DATA); err != nil {
				return err
			}
			if hole, err = seek(content, offset, f.Size, unix.SEEK_HOLE); err != nil {
				return err
			}
			continue
		}
		piece := p.buffer[:min(hole-offset, pieceBytes-offset%pieceBytes)] // filling a hole moves no other piece
		read := func() error { _, err := content.ReadAt(piece, offset); return err }
		if err := cmp.Or(ctx.Err(), p.StampedPiece(offset, piece, p.stamps.stamp(offset, int64(len(piece))), read)); err != nil {
			return err
		}
		offset += int64(len(piece))
	}
	return p.Piece(0, nil)
}
