package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/testbed"
)

// nodeTests runs the TypeScript tests that match a pattern within the checkout, with more variables.
func nodeTests(t *testing.T, pattern string, env ...string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(testbed.Root(), pattern))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	cmd := exec.CommandContext(t.Context(), "node", append([]string{"--import=tsx", "--test", "--test-reporter=spec"}, files...)...)
	cmd.Dir, cmd.Env = testbed.Root(), slices.Concat(os.Environ(), env)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	require.NoError(t, cmd.Run())
}
