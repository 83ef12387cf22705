package machine

import (
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOpenFileStaysOnTheDisk(t *testing.T) {
	m := At(t.TempDir()).handle("machine")
	require.NoError(t, os.MkdirAll(m.path(rootDir, "folder"), 0o700))
	require.NoError(t, os.WriteFile(m.path("outside"), nil, 0o600))
	require.NoError(t, os.WriteFile(m.path(rootDir, "folder", "file"), []byte("content"), 0o600))
	require.NoError(t, unix.Mkfifo(m.path(rootDir, "fifo"), 0o600))
	for name, target := range map[string]string{"absolute": m.path("outside"), "up": "..", "within": "folder"} {
		require.NoError(t, os.Symlink(target, m.path(rootDir, name)))
	}
	for _, path := range []string{"/absolute", "/up/outside", "/within/file", "/../outside", "../outside", m.path("outside"), "/fifo", "/folder", "/"} {
		_, _, err := m.OpenFile(path, os.O_RDONLY, 0)
		assert.Error(t, err, path)
	}

	for _, path := range []string{"/up", "/within", "/within/.", "/..", "/folder/../..", "/fifo", "/folder/file"} {
		_, err := m.OpenFolder(path)
		assert.Error(t, err, path)
	}
	folder, err := m.OpenFolder("/folder")
	require.NoError(t, err)
	require.NoError(t, folder.Close())

	f, size, err := m.OpenFile("/folder/file", os.O_RDONLY, 3)
	require.NoError(t, err)
	defer f.Close()
	rest, err := io.ReadAll(f)
	require.NoError(t, err)
	assert.Equal(t, "tent", string(rest))
	assert.EqualValues(t, 7, size)
}
