package machine

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/pkg/cpuid"

	"github.com/amberbox/amberbox/internal/wire"
)

// Limits are the caps of one machine.
type Limits struct {
	CPUs        int   `json:"cpus"`
	MemoryBytes int64 `json:"memory_bytes"`
	Processes   int   `json:"processes"`
}

// Recipe is all that decides what a machine is like. It is stored with each
// machine and checkpoint, since a checkpoint restores only into its like.
type Recipe struct {
	Format      int        `json:"format"`
	Runtime     string     `json:"runtime"` // content hash of gVisor and the guest
	Flags       []string   `json:"flags"`
	Limits      Limits     `json:"limits"`
	Container   specs.Spec `json:"container"`
	CPUFeatures []string   `json:"cpu_features"`
}

const (
	recipeFile   = "recipe.json"
	recipeFormat = 1
)

// Each machine has a runsc state folder of its own, so all use the same two
// names: one for the sentry, which starts with no root, and one for the
// container that is added to it.
const (
	sentryName    = "sentry"
	containerName = "guest"
)

var runscFlags = []string{
	"--platform=auto",
	"--overlay2=none", // files go straight to the host, where they outlive the sentry
	"--inode-numbers=virtual",
	"--dcache=4000", // files that stay looked up; each holds up to three of the sentry's descriptors
	"--in-sandbox-cgroup=v2",
	"--allow-suid",
	"--signal-unkillable-policy=linux",
	"--state-engine=wire",
	"--allow-live-tcp-migration=false", // a copy's connections to the outside fail at once
	"--host-settings=ignore",
	"--sandbox-creation-cpu-policy=1x", "--sandbox-lifecycle-cpu-policy=1x", // the cap never moves
}

// capabilities are those of root in the guest. Without CAP_SYS_ADMIN and
// CAP_NET_ADMIN, it reaches less of the sentry's code.
var capabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
	"CAP_MKNOD", "CAP_NET_BIND_SERVICE", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID",
	"CAP_SYS_CHROOT", "CAP_SYS_NICE", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
}

// guestEnv spares the guest's Go runtime system calls, which are dear in a sandbox.
// Waking a second thread costs more than it gains. No command inherits this.
var guestEnv = []string{"GOMAXPROCS=1", "GODEBUG=asyncpreemptoff=1,decoratemappings=0,memprofilerate=0"}

var hostCPUFeatures = sync.OnceValue(func() []string {
	cpuid.Initialize()
	return strings.Fields(cpuid.HostFeatureSet().FlagString())
})

// Recipe returns the recipe of a new machine with these limits.
func (h *Host) Recipe(limits Limits) Recipe {
	const openFiles = 65536
	return Recipe{
		Format:      recipeFormat,
		Runtime:     h.runtime,
		Flags:       runscFlags,
		Limits:      limits,
		CPUFeatures: hostCPUFeatures(),
		Container: specs.Spec{
			Version:  "1.2.0",
			Hostname: "amberbox",
			Root:     &specs.Root{Path: rootDir},
			Process: &specs.Process{
				Args: []string{wire.Dir + "/" + wire.GuestFile, "--max-processes", strconv.Itoa(limits.Processes)},
				Env:  guestEnv,
				Cwd:  "/",
				Capabilities: &specs.LinuxCapabilities{
					Bounding: capabilities, Effective: capabilities, Permitted: capabilities,
				},
				Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: openFiles, Hard: openFiles}},
			},
			Mounts: []specs.Mount{
				{Destination: "/proc", Type: "proc"},
				{Destination: "/sys", Type: "sysfs", Options: []string{"ro"}},
				{Destination: "/sys/fs/cgroup", Type: "cgroup"},
				{Destination: "/dev", Type: "tmpfs", Options: []string{"ro"}},
				{Destination: "/dev/pts", Type: "devpts"},
				{Destination: "/dev/shm", Type: "tmpfs", Options: []string{
					"nosuid", "mode=1777", "size=" + strconv.FormatInt(limits.MemoryBytes/2, 10),
				}},
				{Destination: wire.Dir, Type: "bind", Source: shareDir, Options: []string{"bind", "ro"}},
				// runsc covers an empty /tmp with memory unless the spec names a mount
				// for it, and skips a mount of a type it does not know.
				{Destination: "/tmp", Type: "on-disk"},
			},
			Annotations: map[string]string{
				"io.kubernetes.cri.container-type": "container",
				"io.kubernetes.cri.container-name": containerName,
				"io.kubernetes.cri.sandbox-id":     sentryName,
			},
			Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.CgroupNamespace},
			}},
		},
	}
}

// Equal reports whether a machine of recipe r can stand in for one of other.
func (r Recipe) Equal(other Recipe) bool { return reflect.DeepEqual(r, other) }

// sentrySpec describes the sentry's place on the host.
func (r Recipe) sentrySpec(netns string, group cgroup) specs.Spec {
	const period = 100_000
	// Each guest process is a host process with a few threads.
	hostTasks := int64(r.Limits.Processes*(r.Limits.CPUs+2) + 1024)
	return specs.Spec{
		Version:  r.Container.Version,
		Hostname: r.Container.Hostname,
		Annotations: map[string]string{
			"io.kubernetes.cri.container-type": "sandbox",
			"io.kubernetes.cri.container-name": sentryName,
		},
		Linux: &specs.Linux{
			Namespaces:  []specs.LinuxNamespace{{Type: specs.NetworkNamespace, Path: netns}},
			CgroupsPath: string(group),
			Resources: &specs.LinuxResources{
				CPU:    &specs.LinuxCPU{Quota: new(int64(r.Limits.CPUs * period)), Period: new(uint64(period))},
				Memory: &specs.LinuxMemory{Limit: &r.Limits.MemoryBytes},
				Pids:   &specs.LinuxPids{Limit: hostTasks},
			},
		},
	}
}

// checkCPU reports the features that the recipe's processes may use and this host lacks.
func (r Recipe) checkCPU() error {
	missing := slices.DeleteFunc(slices.Clone(r.CPUFeatures), func(f string) bool {
		return slices.Contains(hostCPUFeatures(), f)
	})
	if len(missing) > 0 {
		return fmt.Errorf("this host's CPU lacks %s", strings.Join(missing, ", "))
	}
	return nil
}

func readRecipe(dir string) (Recipe, error) {
	var r Recipe
	if err := readJSON(filepath.Join(dir, recipeFile), &r); err != nil {
		return r, err
	}
	if r.Format != recipeFormat {
		return r, fmt.Errorf("%s has format %d, and this version reads format %d", dir, r.Format, recipeFormat)
	}
	return r, nil
}

func readJSON(path string, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}

func writeJSON(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
