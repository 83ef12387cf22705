// Package testhost shows tests what a server holds on its host, and plays the
// host's part: its volumes and its restarts.
package testhost

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/server"
	"github.com/amberbox/amberbox/internal/store"
	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/wire"
)

// RequireNoLeaks waits until a running server has nothing half done, and the
// host holds exactly what its records and its pool account for: no other
// process, mount, cgroup, machine folder, checkpoint or subvolume, and none
// less. The server must have no other user meanwhile.
func RequireNoLeaks(t testing.TB, s *testbed.Server) {
	t.Helper()
	db := OpenRecords(t, s)
	defer db.Close()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		found := Leaks(t, db, s)
		if len(found) == 0 {
			return
		}
		require.True(t, time.Now().Before(deadline), "the host and the records differ:\n%s", strings.Join(found, "\n"))
	}
}

// Leaks describes how the host differs from the records now.
func Leaks(t testing.TB, db *store.Store, s *testbed.Server) (found []string) {
	recorded, present := recordedHoldings(t, db), Present(t, s)
	addPooled(t, s, recorded)
	for entry := range present {
		if !recorded[entry] {
			found = append(found, "not recorded: "+entry)
		}
	}
	for entry := range recorded {
		if !present[entry] {
			found = append(found, "recorded only: "+entry)
		}
	}
	return found
}

// Holdings has entries such as "mount mch_…".
type Holdings map[string]bool

func (h Holdings) add(name string, kinds ...string) {
	for _, kind := range kinds {
		if name != "" {
			h[kind+" "+name] = true
		}
	}
}

// OpenRecords opens a server's database beside it. The caller closes it.
func OpenRecords(t testing.TB, s *testbed.Server) *store.Store {
	db, err := store.Open(t.Context(), filepath.Join(s.DataDir, server.DatabaseFile))
	require.NoError(t, err)
	return db
}

func recordedHoldings(t testing.TB, db *store.Store) Holdings {
	h := Holdings{}
	sandboxes, err := store.Sandboxes.All(db, store.Where{}.Listed())
	require.NoError(t, err)
	for _, sb := range sandboxes {
		switch sb.Status {
		case apiv1.Running:
			h.add(sb.Machine, "folder", "cgroup", "process", "mount")
			h.add(sb.Disk, "subvolume")
		case apiv1.Suspended:
			h.add(sb.Checkpoint, "checkpoint")
			h.add(sb.Disk, "subvolume")
		case apiv1.Failed:
		default:
			h.add(sb.ID, "still "+string(sb.Status))
		}
	}
	snapshots, err := store.Snapshots.All(db, store.Where{}.Unended())
	require.NoError(t, err)
	for _, s := range snapshots {
		if h.add(s.ID, "subvolume"); s.Kind == apiv1.KindRuntime {
			h.add(s.ID, "checkpoint")
		}
		if s.Status == apiv1.SnapshotPending {
			h.add(s.ID, "still pending")
		}
	}
	return h
}

// addPooled adds the machines that no sandbox has been given, if the server
// reports just as many in its pool.
func addPooled(t testing.TB, s *testbed.Server, h Holdings) {
	pooled := slices.DeleteFunc(NamesIn(s.DataDir, "machines", "*"), func(machine string) bool {
		return len(NamesIn(s.DataDir, "machines", machine, "share", wire.IDFile)) > 0
	})
	if len(pooled) == 0 || len(pooled) != poolGauge(t, s, "ready") {
		return
	}
	disks := MountedDisks(t, s)
	for _, machine := range pooled {
		if h.add(machine, "folder", "cgroup", "process"); disks[machine] != "" {
			h.add(machine, "mount")
			h.add(disks[machine], "subvolume")
		}
	}
}

// PoolIsFull reports whether a server has made all the machines that it means to.
func PoolIsFull(t testing.TB, s *testbed.Server) bool {
	return poolGauge(t, s, "ready") == poolGauge(t, s, "wanted")
}

func poolGauge(t testing.TB, s *testbed.Server, name string) int {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL()+"/metrics", nil)
	require.NoError(t, err)
	req.Header.Set("Authorization", "Bearer "+s.Key)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0 // a server that is dead has no pool
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	gauge := regexp.MustCompile(`(?m)^amberbox_pool_` + name + ` (\d+)$`).FindSubmatch(body)
	require.NotNil(t, gauge, "%s", body)
	machines, err := strconv.Atoi(string(gauge[1]))
	require.NoError(t, err)
	return machines
}

// Present returns what the host holds for a server.
func Present(t testing.TB, s *testbed.Server) Holdings {
	h := Holdings{}
	for kind, names := range map[string][]string{
		"folder":     NamesIn(s.DataDir, "machines", "*"),
		"checkpoint": NamesIn(s.DataDir, "checkpoints", "*"),
		"subvolume":  NamesIn(s.DataDir, "pool", "volumes-*", "*_*"),
		"cgroup":     append(NamesIn("/sys/fs/cgroup", CgroupOf(s), "mch_*"), NamesIn("/sys/fs/cgroup/*", CgroupOf(s), "mch_*")...),
		"mount":      slices.Collect(maps.Keys(MountedDisks(t, s))),
		"process":    slices.Collect(maps.Keys(MachineProcesses(t, s))),
	} {
		for _, name := range names {
			h.add(name, kind)
		}
	}
	return h
}

// NamesIn returns the last elements of the paths that match a pattern.
func NamesIn(pattern ...string) []string {
	paths, _ := filepath.Glob(filepath.Join(pattern...))
	for i, path := range paths {
		paths[i] = filepath.Base(path)
	}
	return paths
}

// CgroupOf names the parent of a server's machines.
func CgroupOf(s *testbed.Server) string {
	sum := sha256.Sum256([]byte(s.DataDir))
	return fmt.Sprintf("amberbox-%x", sum[:6])
}

// MountedDisks returns the disk that is mounted in each machine's folder.
func MountedDisks(t testing.TB, s *testbed.Server) map[string]string {
	mounts, err := procfs.GetMounts()
	require.NoError(t, err)
	disks := map[string]string{}
	for _, m := range mounts {
		if rest, ok := strings.CutPrefix(m.MountPoint, s.DataDir+"/machines/"); ok {
			machine, _, _ := strings.Cut(rest, "/")
			disks[machine] = filepath.Base(filepath.Dir(m.SuperOptions["upperdir"]))
		}
	}
	return disks
}

// MachineProcesses returns the host processes of each of a server's machines:
// those in its cgroup, and those whose command line names its folder.
func MachineProcesses(t testing.TB, s *testbed.Server) map[string][]procfs.Proc {
	all, err := procfs.AllProcs()
	require.NoError(t, err)
	owner := regexp.MustCompile("(?:" + CgroupOf(s) + "|" + regexp.QuoteMeta(s.DataDir) + `/machines)/(mch_\w+)`)
	found := map[string][]procfs.Proc{}
	for _, p := range all {
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID))
		cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", p.PID))
		if match := owner.FindSubmatch(append(cgroups, cmdline...)); match != nil {
			if stat, err := p.Stat(); err == nil && stat.State != "Z" { // whoever is init reaps those
				found[string(match[1])] = append(found[string(match[1])], p)
			}
		}
	}
	return found
}
