package guest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

// stagePrefix starts the path of a folder in which the host unpacks. It is at the
// top, so that nothing that watches or clears the destination meets it.
const stagePrefix = "/" + tree.TempPrefix + "stage-"

// stages holds the paths of those that are in use.
var stages sync.Map

func (f fileCall) pack() error {
	info, err := os.Stat(f.path)
	if err == nil && !info.IsDir() {
		err = checkRegular(f.path, info)
	}
	if err != nil {
		return err
	}
	described := wire.File{File: f.file(info), DiskPath: f.treeOnDisk()}
	if err := f.SendJSON(wire.Message, described); err != nil || described.DiskPath != "" {
		return err
	}
	if err := tree.Pack(f.BodyWriter(), f.path); err != nil {
		return fmt.Errorf("pack %s: %w", f.path, err)
	}
	return f.SendEnd()
}

// treeOnDisk returns the folder's diskPath, if the host has offered to go there and would see all that is in it.
func (f fileCall) treeOnDisk() string {
	if !f.Direct {
		return ""
	}
	folder, err := os.OpenFile(f.path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer folder.Close()
	// Only "/" and the folders above wire.Dir hold other mounts.
	if path := diskPath(folder); path != "/" && !strings.HasPrefix(wire.Dir, path+"/") {
		return path
	}
	return ""
}

func (f fileCall) unpack() error {
	if info, err := os.Stat(f.path); err == nil && !info.IsDir() {
		return invalid("%s is not a folder, so a tar cannot be unpacked into it", f.path)
	}
	u, err := tree.NewUnpacker(f.path, tree.Options{Owner: &f.user.Owner, Setuid: true})
	if err != nil {
		return err
	}
	defer u.Close()
	if destination := f.treeOnDisk(); destination != "" {
		err = f.mergeBatches(u, destination)
	} else {
		err = f.unpackBody(u)
	}
	if err != nil {
		return err
	}
	return f.describe(os.Stat)
}

func (f fileCall) unpackBody(u *tree.Unpacker) error {
	if f.Direct {
		if err := errors.Join(f.SendJSON(wire.Message, wire.Stage{}), f.Flush()); err != nil {
			return err
		}
	}
	body := f.BodyReader()
	if err := u.Unpack(body); err != nil {
		return err
	}
	// Padding may follow the end of an archive.
	_, err := io.Copy(io.Discard, body)
	return err
}

func (f fileCall) mergeBatches(u *tree.Unpacker, destination string) (err error) {
	// A crash leaves its stage behind, and so does a snapshot of the files.
	left, _ := filepath.Glob(stagePrefix + "*")
	for _, stage := range left {
		if _, inUse := stages.Load(stage); !inUse {
			_ = os.RemoveAll(stage)
		}
	}
	for last := false; !last && err == nil; {
		last, err = f.mergeBatch(u, destination)
	}
	return err
}

func (f fileCall) mergeBatch(u *tree.Unpacker, destination string) (last bool, err error) {
	stage := stagePrefix + rand.Text()[:12]
	stages.Store(stage, nil)
	defer stages.Delete(stage)
	if err := os.Mkdir(stage, 0o755); err != nil {
		return false, err
	}
	defer os.RemoveAll(stage)

	var batch tree.Batch
	staged := wire.Stage{DiskPath: stage + "/tree", Destination: destination, UID: uint32(f.user.UID), GID: uint32(f.user.GID)}
	err = unseen(stage, func() error {
		if err := errors.Join(f.SendJSON(wire.Message, staged), f.Flush()); err != nil {
			return err
		}
		return f.Receive(wire.MaxFrame, &batch)
	})
	if err != nil {
		return false, err
	}
	return batch.Last, u.Merge(staged.DiskPath, batch)
}

// unseen keeps what the host puts in a folder during fill from every process.
// The sandbox's kernel remembers what it has seen of a file or folder, so one
// that was seen half written would stay so. For the same reason, an open folder
// that has been listed seems unchanged until the sandbox itself adds to it.
func unseen(folder string, fill func() error) error {
	held, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer held.Close()
	if _, err := held.Readdirnames(0); err != nil {
		return err
	}
	err = fill()
	// A FIFO exists only in that kernel, so it can be added on a full disk too.
	if added := syscall.Mkfifo(folder+"/filled", 0); err == nil {
		return added
	}
	return err
}
