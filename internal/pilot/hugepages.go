package pilot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"gvisor.dev/gvisor/pkg/hostarch"
	pgallocpb "gvisor.dev/gvisor/pkg/sentry/pgalloc/pgalloc_metadata_go_proto"
)

// A restore spends most of its CPU time faulting in the memory that it fills,
// one small page at a time. gVisor uses huge pages only on a host that gives
// them to all shared memory, but Linux 6.1 and later give them to whoever asks.

const (
	hugePage = hostarch.HugePageSize
	// maxStretch is how much is asked for at once.
	maxStretch = 4 * hugePage
	// headStart is how many stretches are made before the sentry begins to fill
	// them. It has other things to do for as long as they take.
	headStart = 16
	// dearStretch is the CPU time at which small pages are as cheap. A host takes
	// that long when it has to compact its memory, or to get it from a hypervisor.
	dearStretch = 8 * time.Millisecond
)

// A stretch is a run of whole huge pages in the guest's memory file.
type stretch struct{ start, end uint64 }

// fullStretches reads the map of a checkpoint's memory, and returns the huge
// pages that the checkpoint fills completely, up to limit bytes of them. So they
// take no more memory than small pages would.
func fullStretches(memoryMap []byte, limit uint64) (stretches []stretch) {
	const header = 8
	if len(memoryMap) < header {
		return nil
	}
	size, rest := binary.LittleEndian.Uint64(memoryMap), memoryMap[header:]
	var file pgallocpb.MemoryFileMetadataProto
	if size > uint64(len(rest)) || proto.Unmarshal(rest[:size], &file) != nil {
		return nil
	}
	var next, filledTo uint64 // the next huge page to take, and the end of the run that it starts in
	for _, r := range file.GetMemAcct() {
		if !r.GetKnownCommitted() || r.GetStart() < filledTo || r.GetEnd() <= r.GetStart() || r.GetEnd() > 1<<62 {
			continue
		}
		if r.GetStart() != filledTo {
			next = (r.GetStart() + hugePage - 1) / hugePage * hugePage
		}
		for filledTo = r.GetEnd(); next+hugePage <= filledTo && limit >= hugePage; next, limit = next+hugePage, limit-hugePage {
			if last := len(stretches) - 1; last >= 0 && stretches[last].end == next && next-stretches[last].start < maxStretch {
				stretches[last].end += hugePage
			} else {
				stretches = append(stretches, stretch{next, next + hugePage})
			}
		}
	}
	return stretches
}

// openEmptyMemory opens the memory file that a sentry has made for a restore,
// before it has read the map.
func openEmptyMemory(sentry int) (*os.File, error) {
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", sentry))
	for _, path := range descriptors {
		if name, _ := os.Readlink(path); name != "/memfd:runsc-memory (deleted)" {
			continue
		}
		if info, err := os.Stat(path); err == nil && info.Size() == 0 {
			return os.OpenFile(path, os.O_RDWR, 0)
		}
	}
	return nil, errors.Join(os.ErrNotExist, err)
}

// backWithHugePages changes no byte of memory, so the sentry may use it meanwhile.
// It calls begin once it has its head start, or huge pages prove too dear to wait for.
func backWithHugePages(memory *os.File, stretches []stretch, begin func()) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	window, err := unix.Mmap(-1, 0, maxStretch+hugePage, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(window) }()
	aligned := window[-uintptr(unsafe.Pointer(&window[0]))%hugePage:]
	fd := int(memory.Fd())
	for i, s := range stretches {
		began := threadTime()
		if data, err := unix.Seek(fd, int64(s.start), unix.SEEK_DATA); err == nil && uint64(data) < s.end {
			continue // the sentry was there first
		}
		// Each needs one page to grow from. The last makes the file long enough too.
		for end := s.start + hugePage; end <= s.end; end += hugePage {
			if err := unix.Fallocate(fd, 0, int64(end-hostarch.PageSize), hostarch.PageSize); err != nil {
				return err
			}
		}
		view := aligned[:s.end-s.start]
		if _, err := unix.MmapPtr(fd, int64(s.start), unsafe.Pointer(&view[0]), uintptr(len(view)), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED); err != nil {
			return err
		}
		if err := unix.Madvise(view, unix.MADV_COLLAPSE); err != nil && !errors.Is(err, unix.EAGAIN) { // some page was in use
			return err
		}
		if i+1 >= headStart || threadTime()-began > dearStretch {
			begin()
		}
	}
	return nil
}

func threadTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used)
	return time.Duration(used.Nano())
}
