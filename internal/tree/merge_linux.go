package tree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Merge moves what a Stager has put in the folder staged, which is on the same
// mount, to its place. With the last batch, it finishes the folders.
func (u *Unpacker) Merge(staged string, b Batch) error {
	from, err := Confine(staged)
	if err != nil {
		return err
	}
	defer from.Close()
	m := merger{Unpacker: u, implied: map[string]bool{}}
	for _, name := range b.Implied {
		m.implied[string(name)] = true
	}
	if err := m.folder(from, ".", u.made["."]); err != nil {
		return err
	}
	for _, link := range b.Links {
		if err := m.link(string(link[0]), string(link[1])); err != nil {
			return entryError(string(link[0]), err)
		}
	}
	if b.Last {
		return u.finishFolders()
	}
	return nil
}

type merger struct {
	*Unpacker
	implied map[string]bool
}

// folder moves the entries of src to the folder name, which exists. IsNew says that this archive made it.
func (m merger) folder(src Confined, name string, isNew bool) error {
	source, err := src.OpenFile(".", os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := m.root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return entryError(name, err)
	}
	defer target.Close()
	if isNew && m.implied[name] {
		m.keep(name)
	} else if isNew {
		info, err := source.Stat()
		if err != nil {
			return err
		}
		m.folders[name] = Attrs{Mode: info.Mode(), ModTime: info.ModTime()}
	}

	entries, err := source.ReadDir(0)
	if err != nil {
		return err
	}
	dst := Confined{int(target.Fd())}
	for _, entry := range entries {
		base, path := entry.Name(), filepath.Join(name, entry.Name())
		old, err := dst.Lstat(base)
		if entry.IsDir() && err != nil {
			if err = unix.Renameat2(src.fd, base, dst.fd, base, unix.RENAME_NOREPLACE); err == nil {
				m.made[path] = true
				continue
			} else if errors.Is(err, fs.ErrExist) { // Another process has just made it.
				err = nil
			}
		}
		switch {
		case entry.IsDir() && err == nil:
			if err := m.subfolder(src, path, old.IsDir() && (isNew || m.made[path])); err != nil {
				return err
			}
			continue
		case entry.IsDir():
		case err == nil && entry.Type().IsRegular():
			err = m.replaceFile(src, dst, old)
		default:
			err = unix.Renameat(src.fd, base, dst.fd, base)
		}
		if err != nil {
			return entryError(path, err)
		}
	}
	return nil
}

func (m merger) subfolder(parent Confined, name string, isNew bool) error {
	from, err := parent.OpenRoot(filepath.Base(name))
	if err != nil {
		return err
	}
	defer from.Close()
	return m.folder(from, name, isNew)
}

// replaceFile moves a file over old, whose owner it gets.
func (m merger) replaceFile(src, dst Confined, old fs.FileInfo) error {
	name, stat := old.Name(), old.Sys().(*unix.Stat_t)
	if owner := (Owner{int(stat.Uid), int(stat.Gid)}); m.Owner != nil && owner != *m.Owner {
		info, err := src.Lstat(name)
		if err == nil { // A change of owner clears setuid.
			err = errors.Join(src.chown(name, owner), unix.Fchmodat(src.fd, name, UnixMode(info.Mode()), 0))
		}
		if err != nil {
			return err
		}
	}
	return unix.Renameat(src.fd, name, dst.fd, name)
}

// keep has a new folder end with the mode and time that an earlier batch gave it.
func (m merger) keep(name string) {
	if _, known := m.folders[name]; known {
		return
	}
	if info, err := m.root.Lstat(name); err == nil && info.IsDir() {
		m.folders[name] = Attrs{Mode: info.Mode(), ModTime: info.ModTime()}
	}
}

func (m merger) link(name, target string) error {
	for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
		if m.made[dir] {
			m.keep(filepath.Dir(name))
			break
		}
	}
	return m.Unpacker.link(name, target)
}
