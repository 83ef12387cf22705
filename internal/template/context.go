package template

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/amberbox/amberbox/internal/text"
	"github.com/amberbox/amberbox/internal/tree"
)

// A Context is the folder that COPY reads. Nothing outside it is ever read.
type Context struct {
	root   *os.Root
	dir    string // absolute, with no symlink in it
	ignore *patternmatcher.PatternMatcher
}

// OpenContext opens a folder, less what the text of a .dockerignore leaves out.
func OpenContext(dir, ignore string) (*Context, error) {
	var c Context
	patterns, err := ignorefile.ReadAll(strings.NewReader(text.WithUnixLineEnds(ignore)))
	if !utf8.ValidString(strings.Join(patterns, "\n")) {
		err = errNotUTF8
	}
	if err == nil {
		c.ignore, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	if c.dir, err = filepath.Abs(dir); err == nil {
		c.dir, err = filepath.EvalSymlinks(c.dir)
	}
	if err == nil {
		c.root, err = os.OpenRoot(c.dir)
	}
	if err != nil {
		return nil, fmt.Errorf("the build context: %w", err)
	}
	return &c, nil
}

// Close releases the folder.
func (c *Context) Close() error { return c.root.Close() }

// An entry is a file, folder or symlink to copy. Its time is no part of a key.
type entry struct {
	Name string // from the destination folder, with slashes
	Type byte   // as in a tar
	Mode uint32
	Link string
	Sum  [sha256.Size]byte

	size    int64
	modTime time.Time
	open    func() (io.ReadCloser, error)
}

// A source is what one name in a COPY stands for: a file, or a folder's contents.
type source struct {
	Folder  bool
	Entries []entry
}

// errIgnored is the error of a source that .dockerignore leaves out.
var errIgnored = errors.New("is left out by .dockerignore")

// sources returns what a name or a pattern stands for. A pattern may match nothing.
func (c *Context) sources(ctx context.Context, pattern string) (found []source, err error) {
	name := path.Clean(strings.TrimLeft(pattern, "/"))
	if !fs.ValidPath(name) {
		return nil, fmt.Errorf("%s is outside the build context", pattern)
	}
	if !strings.ContainsAny(name, "*?[") {
		s, err := c.source(ctx, name)
		return []source{s}, err
	}
	names, err := fs.Glob(c.root.FS(), name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pattern, err)
	}
	for _, name := range names {
		switch s, err := c.source(ctx, name); {
		case err == nil:
			found = append(found, s)
		case !errors.Is(err, errIgnored):
			return nil, err
		}
	}
	return found, nil
}

// source reads what is at name, or what a symlink there leads to.
func (c *Context) source(ctx context.Context, name string) (s source, err error) {
	switch ignored, err := c.ignore.MatchesOrParentMatches(name); {
	case err != nil:
		return s, fmt.Errorf(".dockerignore: %w", err)
	case ignored && name != ".":
		if info, err := c.root.Lstat(name); err != nil || !info.IsDir() || !c.hasExceptionUnder(name) {
			return s, fmt.Errorf("%s %w", name, errIgnored)
		}
	}
	target, err := c.resolve(name)
	if err != nil {
		return s, err
	}
	if target != name {
		if s, err = c.source(ctx, target); err == nil && !s.Folder {
			s.Entries[0].Name = path.Base(name)
		}
		return s, err
	}
	info, err := c.root.Lstat(name)
	switch {
	case err != nil:
		return s, err
	case info.IsDir():
		s.Folder = true
		s.Entries, err = c.contents(ctx, name)
		return s, err
	case !info.Mode().IsRegular():
		return s, fmt.Errorf("%s is neither a file nor a folder", name)
	}
	e, err := c.entry(name, path.Base(name), info)
	return source{Entries: []entry{e}}, err
}

// resolve returns the name within the context that has no symlink in it.
func (c *Context) resolve(name string) (string, error) {
	target, err := filepath.EvalSymlinks(filepath.Join(c.dir, filepath.FromSlash(name)))
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%s is not in the build context, %s", name, c.dir)
	} else if err != nil {
		return "", err
	}
	if target, err = filepath.Rel(c.dir, target); err != nil || !filepath.IsLocal(target) {
		return "", fmt.Errorf("%s leads outside the build context", name)
	}
	return filepath.ToSlash(target), nil
}

// contents returns all under a folder that is not ignored, each folder before what it holds.
func (c *Context) contents(ctx context.Context, folder string) (entries []entry, err error) {
	root, err := c.root.OpenRoot(folder)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var above []entry // ignored folders, which are copied only if an exception lies in them
	err = tree.Walk(root, func(_ *os.Root, name string, info fs.FileInfo) error {
		full := path.Join(folder, name)
		ignored, err := c.ignore.MatchesOrParentMatches(full)
		switch {
		case err != nil:
			return fmt.Errorf(".dockerignore: %w", err)
		case ctx.Err() != nil:
			return ctx.Err()
		case ignored && (!info.IsDir() || !c.hasExceptionUnder(full)), info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
			return fs.SkipDir
		}
		e, err := c.entry(full, name, info)
		for len(above) > 0 && !strings.HasPrefix(name, above[len(above)-1].Name+"/") {
			above = above[:len(above)-1]
		}
		if above = append(above, e); !ignored {
			entries, above = append(entries, above...), nil
		}
		return err
	})
	return entries, err
}

// hasExceptionUnder reports whether a "!" line may bring back something in an ignored folder.
func (c *Context) hasExceptionUnder(folder string) bool {
	folder += "/"
	for _, pattern := range c.ignore.Patterns() {
		fixed := filepath.ToSlash(pattern.String())
		wild := strings.IndexAny(fixed, `*?[\`)
		if wild >= 0 {
			fixed = fixed[:wild]
		}
		if pattern.Exclusion() && (strings.HasPrefix(fixed, folder) || wild >= 0 && strings.HasPrefix(folder, fixed)) {
			return true
		}
	}
	return false
}

// entry describes what is at from, which is to be copied as name.
func (c *Context) entry(from, name string, info fs.FileInfo) (e entry, err error) {
	if !utf8.ValidString(from) {
		return e, fmt.Errorf("the name %q is not UTF-8; rename it, or add it to .dockerignore", from)
	}
	e = entry{Name: name, Mode: tree.UnixMode(info.Mode()), modTime: info.ModTime()}
	if runtime.GOOS == "windows" { // It has no modes, and a script must be able to run.
		e.Mode = 0o755
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		e.Type = tar.TypeDir
	case fs.ModeSymlink:
		e.Link, err = c.root.Readlink(from)
		e.Type, e.Link = tar.TypeSymlink, filepath.ToSlash(e.Link)
	default:
		e.Type, e.size, e.open = tar.TypeReg, info.Size(), func() (io.ReadCloser, error) { return c.root.Open(from) }
		e.Sum, err = e.copyTo(io.Discard)
	}
	return e, err
}

// inline returns the file that a heredoc makes.
func inline(name, text string) source {
	return source{Entries: []entry{{
		Name: name, Type: tar.TypeReg, Mode: 0o644, Sum: sha256.Sum256([]byte(text)), size: int64(len(text)), modTime: time.Now(),
		open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil },
	}}}
}

// copyTo writes a file's content, and returns its checksum.
func (e entry) copyTo(w io.Writer) (sum [sha256.Size]byte, err error) {
	content, err := e.open()
	if err != nil {
		return sum, err
	}
	defer content.Close()
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(w, hash), io.LimitReader(content, e.size))
	return [sha256.Size]byte(hash.Sum(nil)), err
}
