package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is a path within the host's hierarchies. runsc makes a machine's
// cgroup and sets its limits; reading and removing it is left to this type.
type cgroup string

var cgroupV2 = sync.OnceValue(func() bool {
	var st unix.Statfs_t
	return unix.Statfs(cgroupRoot, &st) == nil && st.Type == unix.CGROUP2_SUPER_MAGIC
})

// CheckCgroups reports why machines could not get cgroups on this host.
func CheckCgroups() error {
	if cgroupV2() {
		return checkUnified(cgroupRoot)
	}
	var errs []error
	for _, controller := range []string{"cpu", "cpuacct", "memory", "pids"} {
		if _, err := os.Stat(cgroup("").file(controller, "cgroup.procs")); err != nil {
			errs = append(errs, fmt.Errorf("no %s controller under %s", controller, cgroupRoot))
		}
	}
	return errors.Join(errs...)
}

// checkUnified checks the cgroup v2 hierarchy that is mounted at root.
func checkUnified(root string) error {
	words := func(path ...string) []string {
		data, _ := os.ReadFile(filepath.Join(path...))
		return strings.Fields(string(data))
	}
	for _, controller := range []string{"cpu", "cpuset", "io", "memory", "pids"} { // runsc insists on all five
		if !slices.Contains(words(root, "cgroup.controllers"), controller) {
			return fmt.Errorf("no %s controller under %s", controller, root)
		}
	}
	// Only the host's own root, which has no type, may both hold processes and pass controllers down.
	if len(words(root, "cgroup.type")) > 0 && len(words(root, "cgroup.procs")) > 0 {
		return fmt.Errorf("%s is a container's own cgroup, with processes in it", root)
	}
	// No process can be moved to a cgroup outside the mover's namespace.
	all, _ := os.ReadFile("/proc/self/cgroup")
	_, own, _ := strings.Cut(string(all), "0::")
	if !slices.Contains(words(root, strings.TrimSpace(own), "cgroup.procs"), strconv.Itoa(os.Getpid())) {
		return fmt.Errorf("%s belongs to another cgroup namespace than this process", root)
	}
	return nil
}

func (c cgroup) child(name string) cgroup { return c + "/" + cgroup(name) }

func (c cgroup) file(controller, name string) string {
	if cgroupV2() {
		controller = ""
	}
	return filepath.Join(cgroupRoot, controller, string(c), name)
}

func (c cgroup) set(controller, name string, value int64) error {
	return writeControl(c.file(controller, name), strconv.FormatInt(value, 10))
}

func writeControl(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// sum adds up the named counters of a file of "name value" lines, or returns
// the file's one value if no name is given.
func (c cgroup) sum(controller, name string, counters ...string) (int64, error) {
	data, err := os.ReadFile(c.file(controller, name))
	if err != nil {
		return 0, err
	}
	if len(counters) == 0 {
		return strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
	}
	var total int64
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		for _, counter := range counters {
			if key == counter {
				n, _ := strconv.ParseInt(value, 10, 64)
				total += n
			}
		}
	}
	return total, nil
}

func (c cgroup) cpuTime() (time.Duration, error) {
	if cgroupV2() {
		n, err := c.sum("cpu", "cpu.stat", "usage_usec")
		return time.Duration(n) * time.Microsecond, err
	}
	n, err := c.sum("cpuacct", "cpuacct.usage")
	return time.Duration(n), err
}

// holds reports whether the process pid is in c. In a container on cgroup v1,
// the kernel puts the container's own path before c.
func (c cgroup) holds(pid int) bool {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return strings.Contains(string(data), string(c)+"\n")
}

// destroy kills the processes in c and removes it from every hierarchy.
func (c cgroup) destroy(ctx context.Context) error {
	dirs := []string{c.file("", "")}
	if !cgroupV2() {
		dirs, _ = filepath.Glob(c.file("*", ""))
	}
	for _, dir := range dirs {
		for delay := time.Millisecond; ; delay = min(2*delay, 20*time.Millisecond) {
			err := os.Remove(dir)
			if err == nil || errors.Is(err, fs.ErrNotExist) {
				break
			}
			if !errors.Is(err, unix.EBUSY) {
				return err
			}
			c.kill(dir)
			select {
			case <-ctx.Done():
				return fmt.Errorf("%s still has processes: %w", dir, ctx.Err())
			case <-time.After(delay):
			}
		}
	}
	return nil
}

func (c cgroup) kill(dir string) {
	procs, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	for field := range strings.FieldsSeq(string(procs)) {
		pid, _ := strconv.Atoi(field)
		// The handle is taken before the check, so a reused pid is never hit.
		if p, err := os.FindProcess(pid); err == nil {
			if c.holds(pid) {
				_ = p.Kill()
			}
			_ = p.Release()
		}
	}
}
