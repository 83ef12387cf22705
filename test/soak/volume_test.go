package soak

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/testbed/testhost"
)

const (
	minFreeDisk = 512 << 20
	// With discard, the volume's file stays small and is quick to copy.
	mountOptions = "discard,noinit_itable"
)

// volume is the host's disk as the server knows it: ext4 in a file.
type volume struct{ dir string }

func newVolume(t *testing.T) volume {
	return volume{testhost.LoopMount(t, "6G", mountOptions, "mkfs.ext4", "-q", "-m0", "-E", "lazy_journal_init=1")}
}

// open returns the volume's root, and makes sure that it is not the real host's filesystem.
func (v volume) open(t *testing.T) *os.File {
	root, err := os.Open(v.dir)
	require.NoError(t, err)
	var st unix.Statx_t
	require.NoError(t, unix.Statx(int(root.Fd()), "", unix.AT_EMPTY_PATH, 0, &st))
	require.NotZero(t, st.Attributes&unix.STATX_ATTR_MOUNT_ROOT, "the volume is not mounted")
	return root
}

func (v volume) ballast() string { return filepath.Join(v.dir, "ballast") }

// leave takes all the free space but some bytes.
func (v volume) leave(t *testing.T, bytes int64) {
	root := v.open(t)
	defer root.Close()
	ballast, err := os.OpenFile(v.ballast(), os.O_WRONLY|os.O_CREATE, 0o600)
	require.NoError(t, err)
	defer ballast.Close()
	info, err := ballast.Stat()
	require.NoError(t, err)
	var st unix.Statfs_t
	require.NoError(t, unix.Fstatfs(int(root.Fd()), &st))
	if take := int64(st.Bavail)*st.Bsize - bytes; take > 0 {
		if err := unix.Fallocate(int(ballast.Fd()), 0, info.Size(), take); err != nil {
			require.ErrorIs(t, err, unix.ENOSPC)
		}
	}
}

func (v volume) free(t *testing.T) { require.NoError(t, os.RemoveAll(v.ballast())) }

// cutAndCopy stops all writes to the volume at one moment, without flushing its
// cache or journal, and mounts a copy of its file in its place. halt must end its users.
func (v volume) cutAndCopy(t *testing.T, halt func()) {
	const shutdown, withoutFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH
	root, file := v.open(t), v.dir+".img"
	require.NoError(t, unix.IoctlSetPointerInt(int(root.Fd()), shutdown, withoutFlush))
	require.NoError(t, root.Close())
	halt()
	testhost.Run(t, "cp", "--sparse=always", file, file+".copy")
	testhost.Unmount(t, v.dir)
	require.NoError(t, os.Rename(file+".copy", file))
	testhost.Run(t, "mount", "-o", "loop,"+mountOptions, file, v.dir)
}
