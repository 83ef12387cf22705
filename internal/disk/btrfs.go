package disk

import (
	"encoding/hex"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file speaks the ioctls of linux/btrfs.h.

type volumeArgs struct {
	_    int64
	name [4088]byte
}

type volumeArgsV2 struct {
	fd          int64
	_           uint64
	flags       uint64
	inheritSize uint64
	inherit     *qgroupInherit
	_           [2]uint64
	name        [4040]byte
}

type qgroupLimit struct {
	flags, _, maxExclusive, _, _ uint64
}

type qgroupInherit struct {
	_, count, _, _ uint64
	_              qgroupLimit
	parent         uint64
}

const (
	iocWrite = 1
	iocRead  = 2

	subvolumeReadOnly = 1 << 1
	subvolumeInherit  = 1 << 2
	limitExclusive    = 1 << 1
)

// ioctl makes the btrfs request number nr on path.
func ioctl[T any](path string, direction, nr uintptr, arg *T) error {
	const magic = 0x94
	return ioctlOf(magic, path, direction, nr, arg)
}

func ioctlOf[T any](magic uintptr, path string, direction, nr uintptr, arg *T) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	request := direction<<30 | unsafe.Sizeof(*arg)<<16 | magic<<8 | nr
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return &os.PathError{Op: fmt.Sprint("btrfs ioctl ", nr), Path: path, Err: errno}
	}
	return nil
}

func createSubvolume(path string) error {
	var args volumeArgs
	copy(args.name[:], filepath.Base(path))
	return ioctl(filepath.Dir(path), iocWrite, 14, &args)
}

func deleteSubvolume(path string) error {
	var args volumeArgs
	copy(args.name[:], filepath.Base(path))
	return ioctl(filepath.Dir(path), iocWrite, 15, &args)
}

// snapshotSubvolume writes out what is dirty in from and makes to a copy of
// it. The copy is durable on return. With a parent qgroup it is writable and
// charged to that parent; without, it is read-only.
func snapshotSubvolume(from, to string, parent uint64) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	args := volumeArgsV2{fd: int64(source.Fd()), flags: subvolumeReadOnly}
	if parent != 0 {
		args.flags, args.inherit = subvolumeInherit, &qgroupInherit{count: 1, parent: parent}
		args.inheritSize = uint64(unsafe.Sizeof(*args.inherit))
		var pin runtime.Pinner
		pin.Pin(args.inherit)
		defer pin.Unpin()
	}
	copy(args.name[:], filepath.Base(to))
	return ioctl(filepath.Dir(to), iocWrite, 23, &args)
}

func isReadOnly(subvolume string) (bool, error) {
	var flags uint64
	err := ioctl(subvolume, iocRead, 25, &flags)
	return flags&subvolumeReadOnly != 0, err
}

// subvolumeID is also the id of the subvolume's qgroup.
func subvolumeID(path string) (uint64, error) {
	const subvolumeRoot = 256
	args := struct {
		tree, object uint64
		_            [4080]byte
	}{object: subvolumeRoot}
	err := ioctl(path, iocWrite|iocRead, 18, &args)
	return args.tree, err
}

// filesystemID returns the UUID of the btrfs filesystem that holds path.
func filesystemID(path string) (string, error) {
	var args struct {
		_    [2]uint64
		uuid [16]byte
		_    [992]byte
	}
	err := ioctl(path, iocRead, 31, &args)
	id := hex.EncodeToString(args.uuid[:])
	return id[:8] + "-" + id[8:12] + "-" + id[12:16] + "-" + id[16:20] + "-" + id[20:], err
}

// commitAndClean commits, and wakes the thread that frees deleted subvolumes.
func commitAndClean(path string) error { return ioctl(path, 0, 8, &struct{}{}) }

// trim discards the filesystem's free space, but for its smallest pieces.
func trim(path string) error {
	return ioctlOf('X', path, iocWrite|iocRead, 121, &struct{ start, length, smallest uint64 }{length: math.MaxUint64, smallest: 256 << 10})
}

// fillDevice grows the filesystem to the size of its device.
func fillDevice(path string) error {
	var args volumeArgs
	copy(args.name[:], "max")
	return ioctl(path, iocWrite, 3, &args)
}

func enableSimpleQuotas(path string) error {
	const enableSimple = 4
	return ioctl(path, iocWrite|iocRead, 40, &struct{ command, _ uint64 }{command: enableSimple})
}

func createQgroup(path string, id uint64) error {
	return ioctl(path, iocWrite, 42, &struct{ create, id uint64 }{1, id})
}

func deleteQgroup(path string, id uint64) error {
	return ioctl(path, iocWrite, 42, &struct{ create, id uint64 }{0, id})
}

// limitQgroup caps the qgroup id, or that of the subvolume at path if id is 0.
func limitQgroup(path string, id uint64, bytes int64) error {
	return ioctl(path, iocRead, 43, &struct {
		id    uint64
		limit qgroupLimit
	}{id, qgroupLimit{flags: limitExclusive, maxExclusive: uint64(bytes)}})
}
