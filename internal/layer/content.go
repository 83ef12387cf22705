package layer

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// compareBytes is how much of two files is read at a time.
const compareBytes = 128 << 10

// sameContent compares two regular files of one size. It reads neither the
// holes that they share nor, if both are in the pool, the blocks.
//
// Inode numbers and times would be quicker, but prove nothing: two clones give
// their next files the same number, perhaps in the same tick, and a write that
// a snapshot cuts in two has set its time before either half.
func (d *differ) sameContent(ctx context.Context, a, b *file) (bool, error) {
	var sides [2]extents
	for i, f := range []*file{a, b} {
		content, err := f.open()
		if err != nil {
			return false, err
		}
		defer content.Close()
		sides[i].File = content
	}
	pooled := a.in != d.from.lower && b.in != d.to.lower
	for offset, size := int64(0), a.Size; offset < size; {
		dataA, errA := seek(sides[0], offset, size, unix.SEEK_DATA)
		dataB, errB := seek(sides[1], offset, size, unix.SEEK_DATA)
		if err := cmp.Or(errA, errB, ctx.Err()); err != nil {
			return false, err
		}
		if offset = min(dataA, dataB); pooled && offset < size {
			addressA, lengthA := sides[0].locate(offset)
			addressB, lengthB := sides[1].locate(offset)
			if shared := min(lengthA, lengthB, size-offset); shared > 0 && addressA == addressB {
				offset += shared
				continue
			}
		}
		n := min(compareBytes, size-offset)
		_, errA = sides[0].ReadAt(d.buffers[0][:n], offset)
		_, errB = sides[1].ReadAt(d.buffers[1][:n], offset)
		if err := cmp.Or(errA, errB); err != nil || !bytes.Equal(d.buffers[0][:n], d.buffers[1][:n]) {
			return false, err
		}
		offset += n
	}
	return true, nil
}

// These speak FS_IOC_FIEMAP of linux/fiemap.h.
const (
	fiemapRequest = 0xc020660b
	// plainFlags are LAST and SHARED. Any other, as on inline, compressed or
	// unwritten data, means that the address does not stand for the bytes.
	plainFlags = 0x1 | 0x2000
)

type fiemap struct {
	start, length      uint64
	_, found, asked, _ uint32
	extents            [32]extent
}

type extent struct {
	offset, address, length uint64
	_                       [2]uint64
	flags                   uint32
	_                       [3]uint32
}

// extents finds where a file's bytes are stored, at offsets that only grow.
type extents struct {
	*os.File
	ahead []extent
}

// locate returns the address of the byte at offset, and how many bytes lie in
// a row from there. That is 0 if it cannot tell.
func (x *extents) locate(offset int64) (address uint64, length int64) {
	at := uint64(offset)
	for len(x.ahead) > 0 && x.ahead[0].offset+x.ahead[0].length <= at {
		x.ahead = x.ahead[1:]
	}
	if len(x.ahead) == 0 {
		m := &fiemap{start: at, length: math.MaxInt64 - at}
		m.asked = uint32(len(m.extents))
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, x.Fd(), fiemapRequest, uintptr(unsafe.Pointer(m))); errno != 0 || m.found == 0 {
			return 0, 0
		}
		x.ahead = m.extents[:m.found]
	}
	e := x.ahead[0]
	if e.offset > at || e.flags&^plainFlags != 0 {
		return 0, 0
	}
	return e.address + at - e.offset, int64(e.offset + e.length - at)
}
