package cli

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/tree"
)

// maxSymlinks is how many links in a row are followed in a sandbox, as in Linux.
const maxSymlinks = 40

func copyCommand() *cobra.Command {
	return online(&cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy files and folders to or from a sandbox",
		Long: `Copy files and folders to or from a sandbox.

One side is SANDBOX:PATH, where a relative path starts at the home folder. As with
docker cp, a source goes into a destination that is a folder, and otherwise takes
its name; FOLDER/. copies only the contents. "-" is a tar on stdin or stdout.

Modes, times and the symlinks inside a folder are kept, and owners are not. A
symlink that you name is followed.`,
		Example: `  amberbox cp ./app dev:/workspace
  amberbox cp dev:/workspace/app/report.pdf .
  git archive HEAD | amberbox cp - dev:/workspace/app`,
		Args: takes(2, 2), ValidArgsFunction: completeCopy,
	}, func(s *session, args []string) error {
		fromBox, from := splitLocation(args[0])
		toBox, to := splitLocation(args[1])
		switch {
		case (fromBox == "") == (toBox == ""):
			return errors.New("exactly one side must be SANDBOX:PATH; write a local path that has a colon as ./PATH")
		case from == "" || to == "":
			return errors.New("the local path is empty; write . for the present folder")
		}
		box, err := s.sandbox(fromBox + toBox)
		if err != nil {
			return err
		}
		c := copier{session: s, sandboxID: box.ID}
		transfer := c.download
		if toBox != "" {
			transfer = c.upload
		}
		target, err := transfer(from, to)
		if err != nil || !s.json || target == "-" {
			return err
		}
		return s.printJSON(map[string]string{"sandbox_id": box.ID, "path": target})
	})
}

// splitLocation splits SANDBOX:PATH. The sandbox is empty for a local path.
func splitLocation(arg string) (sandbox, name string) {
	sandbox, name, ok := strings.Cut(arg, ":")
	if !ok || sandbox == "" || filepath.IsAbs(arg) || strings.HasPrefix(arg, ".") {
		return "", arg
	}
	return sandbox, cmp.Or(name, ".")
}

func completeCopy(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	offers, _ := completeSandbox(cmd, args, typed)
	if len(offers) == 0 || typed == "" {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for i := range offers {
		offers[i] += ":"
	}
	return offers, cobra.ShellCompDirectiveNoSpace
}

// endpoint is a path with slashes, and what is there.
type endpoint struct {
	path          string
	exists, isDir bool
}

// destination returns the path that a copy of from gets, by the rules of docker cp.
func destination(from, to endpoint) (string, error) {
	base := path.Base(from.path)
	switch {
	case to.isDir && from.isDir && (base == "." || base == ".." || base == "/"):
		return to.path, nil
	case to.isDir:
		return strings.TrimSuffix(to.path, "/") + "/" + base, nil
	case to.exists && from.isDir:
		return "", fmt.Errorf("cannot copy the folder %s onto the file %s", from.path, to.path)
	case !from.isDir && strings.HasSuffix(to.path, "/"):
		return "", fmt.Errorf("there is no folder %s; make it first, or name the file in full", to.path)
	}
	return to.path, nil
}

// copier moves files between this host and one sandbox. Its methods return where the copy went.
type copier struct {
	*session
	sandboxID string
}

// stat describes a path in the sandbox, following symlinks.
func (c copier) stat(name string) (*apiv1.File, error) {
	for range maxSymlinks + 1 {
		file, err := c.api.Stat(c.ctx, c.sandboxID, name)
		if err != nil || file.Type != apiv1.TypeSymlink {
			return file, err
		}
		if name = file.Target; !path.IsAbs(name) {
			dir, _ := path.Split(file.Path)
			name = dir + name
		}
	}
	return nil, fmt.Errorf("%s: too many levels of symbolic links", name)
}

func (c copier) upload(from, to string) (string, error) {
	if from == "-" {
		return to, c.send(to, c.stdin, unknownSize)
	}
	info, err := os.Stat(from)
	if err != nil {
		return "", err
	}
	existing, err := c.stat(to)
	if err != nil && !client.IsType(err, apiv1.ErrNotFound) {
		return "", err
	}
	target, err := destination(endpoint{filepath.ToSlash(from), true, info.IsDir()},
		endpoint{to, existing != nil, existing != nil && existing.Type == apiv1.TypeDirectory})
	switch {
	case err != nil:
		return "", err
	case info.IsDir():
		archive := packed(from)
		defer archive.Close()
		return target, c.send(target, archive, unknownSize)
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is neither a file nor a folder", from)
	case existing != nil && existing.Type != apiv1.TypeDirectory:
		target = existing.Path // Past any symlink.
	}
	file, err := os.Open(from)
	if err != nil {
		return "", err
	}
	defer file.Close()
	dir, name := path.Split(target)
	archive := piped(func(w io.Writer) error { return packAs(w, file, info, name) })
	defer archive.Close()
	return target, c.send(dir+".", archive, info.Size())
}

// send unpacks a tar into a folder of the sandbox.
func (c copier) send(dir string, archive io.Reader, size int64) error {
	bar := c.newProgress("Copying", size)
	defer bar.close()
	_, err := c.api.UploadTar(c.ctx, c.sandboxID, dir, bar.reader(archive))
	if local, ok := errors.AsType[packError](err); ok {
		return local.error // Without the request that it happened to end.
	}
	return err
}

// download never lets the sandbox choose a path outside the destination: a
// file's name is the user's, and a folder is unpacked as untrusted input.
func (c copier) download(from, to string) (string, error) {
	if to == "-" {
		if isTerminal(c.stdout) {
			return "", errors.New("a tar is not for a terminal; redirect stdout")
		}
		return to, c.receive(c.api.DownloadTar, from, unknownSize, func(r io.Reader) error {
			_, err := io.Copy(c.stdout, r)
			return err
		})
	}
	source, err := c.stat(from)
	if err != nil {
		return "", err
	}
	existing, err := os.Stat(to)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	isDir := source.Type == apiv1.TypeDirectory
	target, err := destination(endpoint{from, true, isDir}, endpoint{filepath.ToSlash(to), existing != nil, existing != nil && existing.IsDir()})
	if err != nil {
		return "", err
	}
	target = filepath.FromSlash(target)
	switch {
	case isDir:
		return target, c.downloadFolder(from, target, target == filepath.FromSlash(to))
	case existing != nil && !existing.IsDir() && !existing.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file; to print a file, use 'amberbox exec SANDBOX cat PATH'", to)
	}
	return target, c.downloadFile(source, target)
}

// downloadFolder refuses a symlink that the user did not name, since an earlier download may have planted it.
func (c copier) downloadFolder(from, target string, named bool) error {
	if info, err := os.Lstat(target); err == nil && !named && !info.IsDir() {
		return fmt.Errorf("%s is in the way, and is not a folder", target)
	}
	if _, err := os.Stat(filepath.Dir(filepath.Clean(target))); err != nil {
		return err
	}
	return c.receive(c.api.DownloadTar, from, unknownSize, func(r io.Reader) error { return tree.Unpack(r, target, tree.Options{}) })
}

func (c copier) downloadFile(source *apiv1.File, target string) error {
	mode, err := strconv.ParseUint(source.Mode, 8, 32)
	if err != nil {
		return fmt.Errorf("the sandbox gave %s no valid mode", source.Path)
	}
	dir, err := os.OpenRoot(filepath.Dir(target))
	if err != nil {
		return err
	}
	defer dir.Close()
	attrs := tree.Attrs{Mode: fs.FileMode(mode).Perm(), ModTime: source.ModifiedAt}
	return c.receive(c.api.Download, source.Path, source.SizeBytes, func(r io.Reader) error {
		return tree.WriteFile(dir, filepath.Base(target), attrs, func(w *os.File) error {
			_, err := io.Copy(w, r)
			return err
		})
	})
}

// opener is one of the client's downloads.
type opener func(ctx context.Context, sandboxID, path string) (io.ReadCloser, error)

// receive passes a download to store. Ctrl-C ends it as an error, so that no partial file stays.
func (c copier) receive(open opener, from string, size int64, store func(io.Reader) error) error {
	ctx, stop := signal.NotifyContext(c.ctx, os.Interrupt)
	defer stop()
	body, err := open(ctx, c.sandboxID, from)
	if err == nil {
		defer body.Close()
		bar := c.newProgress("Copying", size)
		defer bar.close()
		err = store(bar.reader(body))
	}
	if err != nil && ctx.Err() != nil {
		return signalExit(os.Interrupt)
	}
	return err
}

// packError is a failure to read what is being uploaded.
type packError struct{ error }

// piped returns a reader of what write writes. Closing it stops write.
func piped(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		if err := write(w); err != nil {
			w.CloseWithError(packError{err})
		}
		w.Close()
	}()
	return r
}

// packed returns a tar of a folder's contents.
func packed(dir string) io.ReadCloser {
	return piped(func(w io.Writer) error { return tree.Pack(w, dir) })
}

// packAs writes a tar of one file under another name.
func packAs(w io.Writer, content io.Reader, info fs.FileInfo, name string) error {
	archive := tar.NewWriter(w)
	header := &tar.Header{Name: name, Size: info.Size(), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(archive, content, info.Size()); err != nil {
		return fmt.Errorf("read %s to its end: %w", info.Name(), err)
	}
	return archive.Close()
}
