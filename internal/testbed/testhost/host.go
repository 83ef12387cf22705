package testhost

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/testbed"
)

// Run runs a program that must succeed.
func Run(t testing.TB, name string, args ...string) {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	require.NoError(t, err, "%s: %s", name, out)
}

// LoopMount returns the root of a new filesystem, which is kept in the file of
// that name plus ".img". Call it before making the server that uses it.
func LoopMount(t testing.TB, size, options string, mkfs ...string) string {
	t.Helper()
	dir, err := os.MkdirTemp(testbed.Scratch(), "mount-")
	require.NoError(t, err)
	Run(t, "truncate", "--size", size, dir+".img")
	Run(t, mkfs[0], append(mkfs[1:], dir+".img")...)
	Run(t, "mount", "-o", "loop,"+options, dir+".img", dir)
	t.Cleanup(func() { Run(t, "umount", "--lazy", dir); Run(t, "rm", dir+".img") })
	return dir
}

// KillVerb kills the one of a machine's processes that runs a verb of runsc:
// boot for the sentry, or gofer. It reports whether there was one.
func KillVerb(processes []procfs.Proc, verb string) bool {
	i := slices.IndexFunc(processes, func(p procfs.Proc) bool {
		args, _ := p.CmdLine()
		return slices.Contains(args, verb)
	})
	return i >= 0 && unix.Kill(processes[i].PID, unix.SIGKILL) == nil
}

// Halt ends the processes and mounts of a dead server, as its host's end would.
func Halt(t testing.TB, s *testbed.Server) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		alive := MachineProcesses(t, s)
		if len(alive) == 0 {
			break
		}
		require.True(t, time.Now().Before(deadline), "these machines do not die: %v", alive)
		for _, processes := range alive {
			for _, p := range processes {
				_ = unix.Kill(p.PID, unix.SIGKILL) // it may have gone with another
			}
		}
	}
	for machine := range MountedDisks(t, s) {
		Unmount(t, filepath.Join(s.DataDir, "machines", machine, "root"))
	}
	Unmount(t, filepath.Join(s.DataDir, "pool"))
}

// Unmount waits for the last users of a mount, which must be on their way out, and removes it.
func Unmount(t testing.TB, dir string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if err := unix.Unmount(dir, 0); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			require.NoError(t, err, dir)
			return
		}
	}
}

// Reboot makes all in a halted server's data folder date from an earlier boot.
func Reboot(t testing.TB, s *testbed.Server) {
	t.Helper()
	marks, err := filepath.Glob(filepath.Join(s.DataDir, "*", "*", "boot_id"))
	require.NoError(t, err)
	require.NotEmpty(t, marks)
	for _, mark := range marks {
		require.NoError(t, os.WriteFile(mark, []byte("an earlier boot"), 0o600))
	}
}
