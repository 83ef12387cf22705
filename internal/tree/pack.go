// Package tree moves files and folders through tar archives. It keeps modes,
// times, empty folders, symlinks and hard links, but not owners.
//
// Neither a hostile archive nor a folder that changes meanwhile can make it
// read or write outside the folder that it was given.
package tree

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// bufferSize is large because system calls are dear in a sandbox.
const bufferSize = 512 << 10

// maxSeenBytes bounds the memory for hard links. Past it, further names are packed as copies.
const maxSeenBytes = 32 << 20

// MaxDepth is how deeply folders may nest.
const MaxDepth = 256

// ErrInvalid matches the errors of an archive or a tree that cannot be handled as it is.
var ErrInvalid = errors.New("invalid archive")

// Pack writes a tar of path to w. For a folder it holds "./" and the contents by
// their relative names; for a file, that file by its base name. A symlink at
// path itself is followed. Sockets, FIFOs and devices are left out.
func Pack(w io.Writer, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Mode().IsRegular() {
		return pack(w, func(p *packer[*os.Root]) error { return p.file(os.OpenFile, path, filepath.Base(path)) })
	}
	if !info.IsDir() {
		return fmt.Errorf("%w: %s is neither a file nor a folder", ErrInvalid, path)
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	return PackFolder(w, root)
}

// PackFolder is Pack for a folder that is open.
func PackFolder[F Folder[F]](w io.Writer, root F) error {
	info, err := root.Lstat(".")
	if err != nil {
		return err
	}
	return pack(w, func(p *packer[F]) error {
		if err := p.tar.WriteHeader(header(tar.TypeDir, "./", info)); err != nil {
			return err
		}
		return Walk(root, p.entry)
	})
}

func pack[F Folder[F]](w io.Writer, fill func(*packer[F]) error) error {
	out := bufio.NewWriterSize(w, bufferSize)
	p := packer[F]{tar: tar.NewWriter(out), seen: map[fileID]string{}, buf: make([]byte, bufferSize)}
	if err := fill(&p); err != nil {
		return err
	}
	if err := p.tar.Close(); err != nil {
		return err
	}
	return out.Flush()
}

type packer[F Folder[F]] struct {
	tar       *tar.Writer
	seen      map[fileID]string // the first name of each file that has several
	seenBytes int
	buf       []byte
}

func (p *packer[F]) entry(dir F, name string, info fs.FileInfo) error {
	switch info.Mode().Type() {
	case fs.ModeDir:
		return p.tar.WriteHeader(header(tar.TypeDir, name+"/", info))
	case fs.ModeSymlink:
		target, err := dir.Readlink(info.Name())
		if err != nil {
			return err
		}
		h := header(tar.TypeSymlink, name, info)
		h.Linkname = filepath.ToSlash(target)
		return p.tar.WriteHeader(h)
	case 0:
		return p.file(dir.OpenFile, info.Name(), name)
	}
	return nil
}

func (p *packer[F]) file(open func(string, int, fs.FileMode) (*os.File, error), path, name string) error {
	f, err := open(path, os.O_RDONLY|neverWait, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	h := header(tar.TypeReg, name, info)
	if id, ok := linkedID(info); ok {
		if h.Linkname = p.seen[id]; h.Linkname != "" {
			h.Typeflag = tar.TypeLink
			return p.tar.WriteHeader(h)
		}
		const overhead = 48
		if p.seenBytes += len(name) + overhead; p.seenBytes <= maxSeenBytes {
			p.seen[id] = name
		}
	}
	h.Size = info.Size()
	if err := p.tar.WriteHeader(h); err != nil {
		return err
	}
	n, err := io.CopyBuffer(p.tar, io.LimitReader(f, h.Size), p.buf)
	if err == nil && n < h.Size {
		return fmt.Errorf("%s shrank while it was being read", name)
	}
	return err
}

func header(kind byte, name string, info fs.FileInfo) *tar.Header {
	// Only PAX keeps fractions of a second, by which build tools compare files.
	return &tar.Header{Typeflag: kind, Name: name, Mode: int64(UnixMode(info.Mode())), ModTime: info.ModTime(), Format: tar.FormatPAX}
}
