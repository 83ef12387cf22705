package template

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// uploadBuffer keeps many small files from becoming as many small packets.
const uploadBuffer = 256 << 10

// copying is the action of COPY, and with no sources that of WORKDIR. It needs
// no program in the image: what it makes belongs to its sandbox's user.
type copying struct {
	Sources []source
	Dest    string
	// IntoFolder is whether Dest is a folder whatever is there now.
	IntoFolder bool
}

// planCopy also returns the owner of the copies.
func planCopy(ctx context.Context, c instructions.CopyCommand, s *scope, files *Context) (_ *copying, owner string, _ error) {
	c.SourcePaths, c.SourceContents = slices.Clone(c.SourcePaths), slices.Clone(c.SourceContents)
	if err := cmp.Or(c.Expand(s.expand), c.ExpandRaw(s.expandText)); err != nil {
		return nil, "", err
	}
	if c.DestPath == "" || slices.Contains(c.SourcePaths, "") {
		return nil, "", errors.New("a path of COPY is empty; give its variable a value")
	}
	last := path.Base(c.DestPath)
	plan := &copying{Dest: s.abs(c.DestPath), IntoFolder: strings.HasSuffix(c.DestPath, "/") || last == "." || last == ".."}
	for _, pattern := range c.SourcePaths {
		found, err := files.sources(ctx, pattern)
		if err != nil {
			return nil, "", err
		}
		plan.Sources = append(plan.Sources, found...)
	}
	for _, heredoc := range c.SourceContents {
		plan.Sources = append(plan.Sources, inline(heredoc.Path, heredoc.Data))
	}
	if c.Chmod != "" {
		mode, err := strconv.ParseUint(c.Chmod, 8, 12)
		if err != nil {
			return nil, "", fmt.Errorf("--chmod=%s is not supported; write the mode in octal, such as 755", c.Chmod)
		}
		for _, source := range plan.Sources {
			for i := range source.Entries {
				source.Entries[i].Mode = uint32(mode)
			}
		}
	}
	owner = cmp.Or(c.Chown, "0")
	if _, err := strconv.ParseUint(owner, 10, 32); err == nil { // A number stands for the group too.
		owner += ":" + owner
	}
	return plan, owner, nil
}

func (c *copying) apply(ctx context.Context, b *builder, sandboxID string) error {
	dir, entries, err := c.place(func() (bool, error) {
		_, err := b.api.ReadDir(ctx, sandboxID, c.Dest, false)
		if isAbsent(err) {
			return false, nil
		}
		return true, err
	})
	if err != nil || dir == "" {
		return err
	}
	links, err := makeWay(ctx, b.api, sandboxID, dir, entries)
	if err != nil {
		return err
	}
	parts := divide(entries, links)
	for _, top := range slices.Sorted(maps.Keys(parts)) {
		if err := upload(ctx, b.api, sandboxID, path.Join(dir, top), parts[top]); err != nil {
			return err
		}
	}
	return nil
}

// divide gives each folder that lands on one of links a part of its own, since
// an upload follows an absolute symlink only at its top. The rest is under "".
func divide(entries []entry, links map[string]bool) map[string][]entry {
	parts := map[string][]entry{"": nil}
	tops := map[string]string{} // of each folder
	for _, e := range entries {
		if e.Type == tar.TypeDir && links[e.Name] {
			tops[e.Name] = e.Name + "/"
			continue
		}
		top := tops[path.Dir(e.Name)]
		if e.Type == tar.TypeDir {
			tops[e.Name] = top
		}
		e.Name = strings.TrimPrefix(e.Name, top)
		parts[top] = append(parts[top], e)
	}
	return parts
}

func upload(ctx context.Context, api *client.Client, sandboxID, dir string, entries []entry) error {
	archive, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(w, entries)
		packed <- err
		w.CloseWithError(err)
	}()
	_, err := api.UploadTar(ctx, sandboxID, dir, archive)
	archive.Close()
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}

// isAbsent reports whether the error of a listing says that no folder is there.
func isAbsent(err error) bool {
	return client.IsType(err, apiv1.ErrNotFound) || client.IsType(err, apiv1.ErrInvalidRequest)
}

// place applies Docker's rules for a destination. It returns the folder to
// unpack the entries in, which is empty if there is nothing to do.
func (c *copying) place(destIsFolder func() (bool, error)) (dir string, entries []entry, err error) {
	intoFolder := c.IntoFolder
	for _, s := range c.Sources {
		entries, intoFolder = append(entries, s.Entries...), intoFolder || s.Folder
	}
	if !intoFolder {
		if intoFolder, err = destIsFolder(); err != nil {
			return "", nil, err
		}
	}
	switch {
	case intoFolder:
		return c.Dest, entries, nil
	case len(entries) == 0:
		return "", nil, nil
	case len(entries) > 1:
		return "", nil, fmt.Errorf("several files cannot all become %s; end it with / to make it a folder", c.Dest)
	}
	entries[0].Name = path.Base(c.Dest)
	return path.Dir(c.Dest), entries, nil
}

// makeWay removes the files that entries will replace, since an upload would
// keep their owners, and returns the names of those that land on a symlink. It
// lists only the folders that are there already.
func makeWay(ctx context.Context, api *client.Client, sandboxID, dir string, entries []entry) (links map[string]bool, _ error) {
	types := map[string]string{".": apiv1.TypeDirectory}
	listed, links := map[string]bool{}, map[string]bool{}
	for _, e := range entries {
		if parent := path.Dir(e.Name); types[parent] != "" && !listed[parent] {
			listed[parent] = true
			present, err := api.ReadDir(ctx, sandboxID, path.Join(dir, parent), false)
			if err != nil && !isAbsent(err) {
				return nil, err
			}
			for _, p := range present {
				types[path.Join(parent, p.Name)] = p.Type
			}
		}
		switch there := types[e.Name]; {
		case e.Type == tar.TypeReg && there != "" && there != apiv1.TypeDirectory:
			delete(types, e.Name)
			if err := api.Remove(ctx, sandboxID, path.Join(dir, e.Name), false); err != nil {
				return nil, err
			}
		case there == apiv1.TypeSymlink:
			links[e.Name] = true
		}
	}
	return links, nil
}

// pack writes a tar. It fails if a file is no longer what its key stands for.
func pack(w io.Writer, entries []entry) error {
	buffered := bufio.NewWriterSize(w, uploadBuffer)
	archive := tar.NewWriter(buffered)
	for _, e := range entries {
		err := archive.WriteHeader(&tar.Header{
			Typeflag: e.Type, Name: e.Name, Linkname: e.Link, Mode: int64(e.Mode), Size: e.size, ModTime: e.modTime, Format: tar.FormatPAX,
		})
		if err != nil {
			return err
		}
		if e.Type != tar.TypeReg {
			continue
		}
		if sum, err := e.copyTo(archive); err != nil {
			return err
		} else if sum != e.Sum {
			return fmt.Errorf("%s changed during the build; build again", e.Name)
		}
	}
	return cmp.Or(archive.Close(), buffered.Flush())
}
