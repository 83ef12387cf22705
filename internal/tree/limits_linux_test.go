package tree

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLimitsOfDepthAndFolders(t *testing.T) {
	dir, deepest := t.TempDir(), strings.Repeat("d/", 256)
	require.NoError(t, Unpack(bytes.NewReader(archive(t, tar.Header{Name: deepest + "file"})), dir, Options{}))
	require.NoError(t, Pack(io.Discard, dir))
	require.ErrorIs(t, Unpack(bytes.NewReader(archive(t, tar.Header{Name: deepest + "d/file"})), dir, Options{}), ErrInvalid)
	require.NoError(t, os.Mkdir(dir+"/"+deepest+"d", 0o700))
	require.ErrorContains(t, Pack(io.Discard, dir), "more than 256 deep")

	root := confine(t, t.TempDir())
	defer root.Close()
	for name, want := range map[string]error{"a": nil, "b/c": errTooManyFolders} {
		stager := NewStager(bytes.NewReader(archive(t, tar.Header{Name: name + "/"})))
		stager.folders = 1_000_000 - 1
		_, err := stager.Stage(t.Context(), root, root, name[:1], Owner{})
		require.ErrorIs(t, err, want)
	}
}

// A guest chooses such paths.
func TestALongPathHoldsFewDescriptors(t *testing.T) {
	root := confine(t, t.TempDir())
	defer root.Close()
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 500, Max: limit.Max}))
	same, err := root.OpenRoot(strings.Repeat("./", 1000) + ".")
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, err)
	require.NoError(t, same.Close())
}
