package machine

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheCheckpointsOwnFaultsAreUnrestorable(t *testing.T) {
	for answer, unrestorable := range map[string]bool{
		`"restoring container: failed to load kernel: unexpected EOF"`:  true,
		`"restoring container: header error: invalid hash"`:             true,
		`"opening pages.img: too many open files"`:                      false,
		`"restoring container: mmap: cannot allocate memory"`:           false,
		`"saving the state:\nwrite meta.json: no space left on device"`: false,
		``: false, // the pilot has died
	} {
		m := At(t.TempDir()).handle("machine")
		line, err := os.Create(filepath.Join(t.TempDir(), "orders"))
		require.NoError(t, err)
		m.pilot = pilot{line: line, answers: json.NewDecoder(strings.NewReader(answer)), release: func() bool { return true }}
		err = m.Run(t.Context(), "checkpoint")
		require.Error(t, err)
		assert.Equal(t, unrestorable, strings.HasPrefix(err.Error(), ErrUnrestorable.Error()), err)
	}
}

func TestACopyOfAnOldCheckpointIsWrittenSinceBoot(t *testing.T) {
	h := At(t.TempDir())
	require.NoError(t, os.MkdirAll(h.CheckpointDir("old"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(h.CheckpointDir("old"), bootFile), []byte("an earlier boot"), 0o600))
	require.NoError(t, h.CopyCheckpoint("old", "copy"))
	assert.True(t, h.WrittenSinceBoot("copy"))
	assert.False(t, h.WrittenSinceBoot("old"))
}
