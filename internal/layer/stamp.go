package layer

import (
	"encoding/binary"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/archive"
)

// Stamp lets Pack skip reading what an encoder has seen before. The upper layer
// must be a read-only snapshot on the btrfs filesystem that pool identifies.
func (v *View) Stamp(pool string) { v.pool = pool }

// These speak BTRFS_IOC_TREE_SEARCH of linux/btrfs.h, which unlike FIEMAP says
// in which transaction an extent was written.
const (
	searchRequest  = 0xd0009411
	extentDataKey  = 108
	regularExtent  = 1
	searchHeadSize = 32
	extentItemSize = 53
)

type treeSearch struct {
	_, minInode, maxInode, minOffset, maxOffset, _, maxTransaction uint64
	minType, maxType, items, _                                     uint32
	_                                                              [4]uint64
	found                                                          [3992]byte
}

// written is a stretch of a file, and where it lies in an extent.
type written struct{ offset, length, transaction, address, within uint64 }

// A stamper names the content of a file's pieces, at offsets that only grow.
//
// Btrfs never overwrites an extent that a snapshot has held, and gives its
// address to another only in a later transaction. So the two together stand for
// the bytes even after the snapshot is gone. A balance moves extents and keeps
// their transactions, so a stamp has the inode and the offset too.
type stamper struct {
	pool   string
	file   *file
	next   uint64 // the offset from which to search
	ahead  []written
	search treeSearch
}

func (s *stamper) begin(f *file) { s.file, s.next, s.ahead = f, 0, nil }

// stamp returns bytes that differ whenever the piece's do, or nil if it cannot tell.
func (s *stamper) stamp(offset, length int64) []byte {
	if s.pool == "" || s.file.Size <= archive.InlineBytes {
		return nil
	}
	stamp := binary.BigEndian.AppendUint64([]byte(s.pool), s.file.Ino)
	for at, end := uint64(offset), uint64(offset+length); at < end; {
		if len(s.ahead) == 0 && !s.more() {
			return nil
		}
		w := s.ahead[0]
		if w.offset+w.length <= at {
			s.ahead = s.ahead[1:]
			continue
		}
		if w.offset > at {
			return nil
		}
		to := min(end, w.offset+w.length)
		for _, v := range [...]uint64{at, to, w.transaction, w.address, w.within + at - w.offset} {
			stamp = binary.BigEndian.AppendUint64(stamp, v)
		}
		at = to
	}
	return stamp
}

// more finds further extents, leaving out those that are inline, unwritten or holes.
func (s *stamper) more() bool {
	for q, order := &s.search, binary.LittleEndian; len(s.ahead) == 0; {
		q.minInode, q.maxInode, q.minType, q.maxType = s.file.Ino, s.file.Ino, extentDataKey, extentDataKey
		q.minOffset, q.maxOffset, q.maxTransaction, q.items = s.next, math.MaxUint64, math.MaxUint64, math.MaxUint32
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, s.file.in.Fd(), searchRequest, uintptr(unsafe.Pointer(q))); errno != 0 || q.items == 0 {
			return false
		}
		rest := q.found[:]
		for range q.items {
			offset, size := binary.NativeEndian.Uint64(rest[16:]), binary.NativeEndian.Uint32(rest[28:])
			item := rest[searchHeadSize:][:size]
			if size == extentItemSize && item[20] == regularExtent && order.Uint64(item[21:]) != 0 {
				s.ahead = append(s.ahead, written{
					offset: offset, transaction: order.Uint64(item), address: order.Uint64(item[21:]), within: order.Uint64(item[37:]), length: order.Uint64(item[45:]),
				})
			}
			s.next, rest = offset+1, rest[searchHeadSize+size:]
		}
	}
	return true
}
