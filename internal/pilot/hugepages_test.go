package pilot

import (
	"bytes"
	"encoding/binary"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	pgallocpb "gvisor.dev/gvisor/pkg/sentry/pgalloc/pgalloc_metadata_go_proto"
)

const half = hugePage / 2

// mapOf returns the map of a memory whose nth half of a huge page is filled if layout has an x there.
func mapOf(t testing.TB, layout string) []byte {
	var file pgallocpb.MemoryFileMetadataProto
	for i, c := range layout {
		file.MemAcct = append(file.MemAcct, &pgallocpb.MemAcctRangeProto{Start: uint64(i) * half, End: uint64(i+1) * half, KnownCommitted: c == 'x'})
	}
	data, err := proto.Marshal(&file)
	require.NoError(t, err)
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(data))), data...)
}

func TestOnlyFullHugePagesAreTaken(t *testing.T) {
	memoryMap := mapOf(t, ".xx."+"xx"+".x"+"xxxxxxxxxx"+"x")
	require.Equal(t, []stretch{{2 * hugePage, 3 * hugePage}, {4 * hugePage, 8 * hugePage}, {8 * hugePage, 9 * hugePage}}, fullStretches(memoryMap, 1<<30))
	require.Equal(t, []stretch{{2 * hugePage, 3 * hugePage}}, fullStretches(memoryMap, 3*half))
}

func TestHugePagesChangeNoByte(t *testing.T) {
	fd, err := unix.MemfdCreate("memory", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	memory := os.NewFile(uintptr(fd), "memory")
	defer memory.Close()
	want := make([]byte, 3*hugePage)
	copy(want[2*hugePage+5:], "loaded")
	_, err = memory.WriteAt([]byte("loaded"), 2*hugePage+5)
	require.NoError(t, err)
	require.NoError(t, memory.Truncate(3*hugePage))

	require.NoError(t, backWithHugePages(memory, []stretch{{2 * hugePage, 3 * hugePage}, {0, hugePage}}, func() {}))
	got := make([]byte, len(want))
	_, err = memory.ReadAt(got, 0)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got))
	var st unix.Stat_t
	require.NoError(t, unix.Fstat(fd, &st))
	require.GreaterOrEqual(t, st.Blocks*512, int64(hugePage))
}

func FuzzFullStretches(f *testing.F) {
	f.Add(mapOf(f, "xxx.xxxxxxxxxxxx"), uint32(16*hugePage))
	f.Fuzz(func(t *testing.T, memoryMap []byte, limit uint32) {
		var total, end uint64
		for _, s := range fullStretches(memoryMap, uint64(limit)) {
			require.True(t, end <= s.start && s.start < s.end && s.end-s.start <= maxStretch && (s.start|s.end)%hugePage == 0, s)
			total, end = total+s.end-s.start, s.end
		}
		require.LessOrEqual(t, total, uint64(limit))
	})
}
