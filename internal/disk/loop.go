package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/durable"
)

// mountLoop mounts the btrfs filesystem in file at dir, unless it is there
// already. It makes the file if there is none, and grows it if the host's
// filesystem has grown.
func mountLoop(file, dir string) error {
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) && !mounted(dir) {
		if err := format(file); err != nil {
			return fmt.Errorf("make %s: %w", file, err)
		}
	}
	if err := stretch(file); err != nil {
		return err
	}
	device, err := attach(file)
	if err != nil {
		return fmt.Errorf("attach %s to a loop device: %w", file, err)
	}
	defer device.Close()
	if !mounted(dir) {
		// Discards punch holes in the file, which returns freed space to the host.
		// A snapshot must record all that has been written since the last commit.
		if err := unix.Mount(device.Name(), dir, "btrfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME, "discard=async,commit=1"); err != nil {
			return fmt.Errorf("mount %s: %w", file, err)
		}
	}
	return cmp.Or(unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0), fillDevice(dir))
}

func mounted(dir string) bool {
	var st unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, dir, 0, 0, &st) == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// stretch makes a sparse file at least twice as long as the filesystem that it
// is on. Btrfs then never runs out of room for metadata while the host has some.
func stretch(file string) error {
	var host unix.Statfs_t
	info, err := os.Stat(file)
	if err := cmp.Or(err, unix.Statfs(file, &host)); err != nil {
		return err
	}
	const largestFile = 8 << 40 // within ext4's limit
	return os.Truncate(file, max(info.Size(), min(2*int64(host.Blocks)*host.Bsize, largestFile)))
}

// format makes file a sparse btrfs filesystem.
func format(file string) error {
	next := file + ".new"
	f, err := os.OpenFile(next, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// On a host with btrfs, copying each block a second time would fragment the file.
	const noCopyOnWrite = 0x00800000
	if _, err := filesystemID(next); err == nil {
		_ = unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, noCopyOnWrite)
	}
	if err := errors.Join(f.Close(), stretch(next)); err != nil {
		return err
	}
	if out, err := exec.Command("mkfs.btrfs", "--quiet", "--metadata=single", next).CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.btrfs: %w: %s", err, out)
	}
	return durable.Publish(next, file)
}

// attach returns a loop device for file, which is freed with its last user.
// One that the file already has is reused: mounting the filesystem through two
// would corrupt it.
func attach(file string) (*os.File, error) {
	attached, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, path := range attached {
		if backing, _ := os.ReadFile(path); strings.TrimSpace(string(backing)) == file {
			device, err := os.Open("/dev/" + strings.Split(path, "/")[3])
			if err != nil || backs(file, device) {
				return device, err
			}
			_ = device.Close()
		}
	}

	backing, err := os.OpenFile(file, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Size: 4096}
	config.Info.Flags = unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO
	for range 100 {
		n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", n), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return device, nil
		}
		_ = device.Close()
		if !errors.Is(err, unix.EBUSY) { // another program took it first
			return nil, err
		}
	}
	return nil, unix.EBUSY
}

// backs reports whether file is the one behind a loop device. Its path does not
// tell: a server in another container may have its own pool at the same.
func backs(file string, device *os.File) bool {
	var st unix.Stat_t
	info, err := unix.IoctlLoopGetStatus64(int(device.Fd()))
	return err == nil && unix.Stat(file, &st) == nil && info.Device == st.Dev && info.Inode == st.Ino
}
