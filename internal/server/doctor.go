package server

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/link"
	"github.com/amberbox/amberbox/internal/machine"
)

// Finding is the result of checking one prerequisite.
type Finding struct {
	Name    string `json:"name"`
	OK      bool   `json:"ok"`
	Problem string `json:"problem,omitempty"`
	Fix     string `json:"fix,omitempty"`
}

// Doctor checks all that a server with this configuration needs of its host.
func Doctor(c Config) (findings []Finding) {
	check := func(name, fix string, err error) {
		f := Finding{Name: name, OK: err == nil}
		if err != nil {
			f.Problem, f.Fix = strings.ReplaceAll(err.Error(), "\n", "; "), fix
		}
		findings = append(findings, f)
	}
	root := os.Geteuid() == 0
	check("root", "run it with sudo", unless(root, "this user is not root"))
	check("Linux 6.7 or later", "install a newer kernel: Debian 13 and Ubuntu 24.04 have one, and Debian 12 has one in its backports", checkKernel())
	check("gVisor and the guest", "run 'make build', or name their folder with --runtime-dir", machine.CheckRuntime(c.runtimeDir()))
	check("cgroups", "enable the missing controller; a container needs --privileged and --cgroupns=host", machine.CheckCgroups())
	limit, _ := os.ReadFile("/proc/sys/user/max_user_namespaces")
	check("user namespaces", "sysctl -w user.max_user_namespaces=65536", unless(len(limit) > 0 && string(limit) != "0\n", "they are turned off"))
	check("overlayfs", "modprobe overlay", checkFilesystem("overlay"))
	check("btrfs", "modprobe btrfs; on Ubuntu it may need linux-modules-extra", checkFilesystem("btrfs"))
	check("data folder", "give --data-dir a folder on a disk that is mounted without noexec", checkDataDir(nearest(c.DataDir)))
	if c.PoolDir != "" {
		check("pool", "mount a btrfs filesystem of its own there, with nosuid,nodev", disk.Config{DataDir: nearest(c.DataDir), Mount: c.PoolDir}.Check())
	} else {
		check("loop devices", "modprobe loop, or supply a btrfs mount with --pool-dir", unless(exists("/dev/loop-control"), "there is no /dev/loop-control"))
		if !c.pool().Used() {
			check("mkfs.btrfs", "apt-get install btrfs-progs", checkProgram("mkfs.btrfs"))
		}
	}
	if stored, _ := os.ReadDir(c.path(imagesDir)); c.BaseImage == "" && len(stored) == 0 {
		check("mmdebstrap", "apt-get install mmdebstrap debian-archive-keyring, or give --base-image", checkProgram("mmdebstrap"))
	}
	if root {
		check("veth and nftables tproxy", "modprobe -a veth nf_tables nft_tproxy", checkLink())
	}
	return findings
}

// checkHost returns Doctor's problems as an error.
func checkHost(c Config) (err error) {
	for _, f := range Doctor(c) {
		if !f.OK {
			err = errors.Join(err, fmt.Errorf("%s: %s. Fix: %s", f.Name, f.Problem, f.Fix))
		}
	}
	return err
}

func unless(ok bool, problem string) error {
	if !ok {
		return errors.New(problem)
	}
	return nil
}

func checkKernel() error {
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	if err != nil {
		return err
	}
	var major, minor int
	_, _ = fmt.Sscanf(string(release), "%d.%d", &major, &minor)
	return unless(major > 6 || major == 6 && minor >= 7, "the disk quotas do not work on "+string(bytes.TrimSpace(release)))
}

func checkFilesystem(name string) error {
	if fd, err := unix.Fsopen(name, unix.FSOPEN_CLOEXEC); err == nil { // it loads the module
		return unix.Close(fd)
	}
	known, _ := os.ReadFile("/proc/filesystems")
	return unless(bytes.Contains(known, []byte("\t"+name+"\n")), "the kernel has not loaded it")
}

func checkProgram(name string) error {
	_, err := exec.LookPath(name)
	return unless(err == nil, "it is not on the PATH")
}

// nearest returns dir or, if it is yet to be made, the folder that it will be in.
func nearest(dir string) string {
	for !exists(dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return dir
}

func checkDataDir(dir string) error {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return err
	}
	return unless(st.Flags&unix.ST_NOEXEC == 0, "no program can run from "+dir)
}

func checkLink() error {
	l, err := link.New()
	if err != nil {
		return err
	}
	return l.Close()
}

func (c *Config) runtimeDir() string {
	if c.RuntimeDir != "" {
		return c.RuntimeDir
	}
	self, _ := os.Executable()
	return filepath.Join(filepath.Dir(self), "amberbox-runtime")
}
