package guest

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

// An inspector describes files in full.
type inspector struct {
	users, groups map[int]string
	buf           []byte
}

func newInspector() *inspector {
	in := &inspector{users: map[int]string{}, groups: map[int]string{}, buf: make([]byte, wire.MaxAttributes)}
	passwd, _ := readConfig("/etc/passwd") // Without them, numbers stand for names.
	group, _ := readConfig("/etc/group")
	users, _ := user.ParsePasswd(bytes.NewReader(passwd))
	groups, _ := user.ParseGroup(bytes.NewReader(group))
	for _, u := range slices.Backward(users) {
		in.users[u.Uid] = u.Name
	}
	for _, g := range slices.Backward(groups) {
		in.groups[g.Gid] = g.Name
	}
	return in
}

func nameOf(names map[int]string, id int) string {
	if name, ok := names[id]; ok {
		return name
	}
	return strconv.Itoa(id)
}

func (in *inspector) describe(path string, info fs.FileInfo) wire.Info {
	owner := tree.OwnerOf(info)
	d := wire.Info{
		Path: path, Entry: describeFile(filepath.Base(path), info, func() (string, error) { return os.Readlink(path) }),
		Owner: nameOf(in.users, owner.UID), Group: nameOf(in.groups, owner.GID), Attributes: in.attributes(path),
	}
	if d.Type == apiv1.TypeSymlink {
		target, _ := filepath.EvalSymlinks(path) // empty if it leads nowhere
		if info, err := os.Stat(target); err == nil {
			d.Resolved = new(describeFile(target, info, nil))
		}
	}
	return d
}

// attributes returns as many of a file's user attributes as there is room for.
func (in *inspector) attributes(path string) map[string]string {
	n, err := unix.Listxattr(path, in.buf)
	if err != nil || n == 0 {
		return nil
	}
	attributes, room := map[string]string{}, len(in.buf)
	for name := range strings.SplitSeq(string(in.buf[:n]), "\x00") {
		if !strings.HasPrefix(name, "user.") {
			continue
		}
		if n, err := unix.Getxattr(path, name, in.buf); err == nil && len(name)+n <= room {
			attributes[name], room = string(in.buf[:n]), room-len(name)-n
		}
	}
	return attributes
}

func setAttributes(file *os.File, attributes map[string]string) error {
	return withFD(file, func(fd int) (err error) {
		for name, value := range attributes {
			err = errors.Join(err, os.NewSyscallError("set "+name, unix.Fsetxattr(fd, name, []byte(value), 0)))
		}
		return err
	})
}

func (f fileCall) sendInfo(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, syscall.ENOTDIR) {
		return &fs.PathError{Op: "lstat", Path: path, Err: syscall.ENOENT}
	} else if err != nil {
		return err
	}
	return f.SendJSON(wire.Message, newInspector().describe(path, info))
}

func (f fileCall) inspect() error {
	if f.Depth == 0 {
		return f.sendInfo(f.path)
	}
	if err := f.inspectFolder(); err != nil {
		return err
	}
	return f.SendEnd()
}

func (f fileCall) inspectFolder() error {
	root, _, err := f.openFolder()
	if err != nil {
		return err
	}
	defer root.Close()
	in := newInspector()
	return f.walk(root, func(_ *os.Root, name string, info fs.FileInfo) error {
		if err := f.SendJSON(wire.Message, in.describe(filepath.Join(f.path, name), info)); err != nil || strings.Count(name, "/")+1 < f.Depth {
			return err
		}
		return fs.SkipDir
	})
}

func (f fileCall) makeDir() error {
	made, err := tree.MkdirAll(f.path, &f.user.Owner)
	if err != nil {
		return err
	} else if made {
		return f.sendInfo(f.path)
	}
	if info, err := os.Stat(f.path); err != nil || !info.IsDir() {
		return invalid("%s exists and is not a folder", f.path)
	}
	return refuse(apiv1.ErrConflict, "the folder %s exists already", f.path)
}

func (f fileCall) move() error {
	destination := f.user.abs(f.Destination)
	_, err := os.Lstat(f.path)
	if err == nil {
		_, err = tree.MkdirAll(filepath.Dir(destination), &f.user.Owner)
	}
	if err == nil {
		err = os.Rename(f.path, destination)
	}
	if err != nil {
		return err
	}
	return f.sendInfo(destination)
}

func (s *server) listProcesses(c *call) error {
	for _, e := range slices.Backward(s.executions.newestFirst()) {
		if e.checkRunning() != nil {
			continue
		}
		p := e.origin
		p.Execution, p.PID, p.Terminal, p.Offsets = e.id, e.process.pid, e.terminal, [2]int64{e.output.end(0), e.output.end(1)}
		if err := c.SendJSON(wire.Message, p); err != nil {
			return err
		}
	}
	return c.SendEnd()
}

// originOf returns what is remembered of how a command was started.
func originOf(prog *program, cmd *wire.Command) wire.Process {
	line := strings.Join(prog.argv, "\x00")
	line = strings.Clone(strings.ToValidUTF8(line[:min(len(line), wire.MaxArgv)], ""))
	return wire.Process{Argv: strings.Split(line, "\x00"), Cwd: cmd.Cwd, Tag: cmd.Tag}
}
