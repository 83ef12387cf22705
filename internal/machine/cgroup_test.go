package machine

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckUnified(t *testing.T) {
	root, pid := t.TempDir(), strconv.Itoa(os.Getpid())
	put := func(content string, path ...string) {
		file := filepath.Join(root, filepath.Join(path...))
		require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(content), 0o600)))
	}
	put("cpu memory pids\n", "cgroup.controllers")
	require.ErrorContains(t, checkUnified(root), "no cpuset controller")

	put("cpuset cpu io memory pids\n", "cgroup.controllers")
	put("0\n", "cgroup.procs")
	require.ErrorContains(t, checkUnified(root), "another cgroup namespace")

	all, err := os.ReadFile("/proc/self/cgroup")
	require.NoError(t, err)
	_, own, _ := strings.Cut(string(all), "0::")
	put(pid+"\n", strings.TrimSpace(own), "cgroup.procs")
	require.NoError(t, checkUnified(root))

	put("domain\n", "cgroup.type")
	require.ErrorContains(t, checkUnified(root), "a container's own cgroup")
}
