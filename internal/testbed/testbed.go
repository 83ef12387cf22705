// Package testbed runs real servers for the tests and the benchmark, in
// namespaces from which nothing reaches or litters the host.
package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink"
)

const isolatedVar = "AMBERBOX_TESTBED_ISOLATED"

// Isolate makes the rest of the program run in network and mount namespaces of
// its own, with loopback as its only link. Call it first: it runs the program
// again inside them, and outside it exits with that run's code, after purging
// any server that the run has left.
func Isolate() {
	if os.Getenv(isolatedVar) != "" {
		must(netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}))
		return
	}
	scratch, err := os.MkdirTemp("/var/tmp", "amberbox-")
	must(err)
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Args[0], cmd.Env = os.Args[0], append(os.Environ(), isolatedVar+"="+scratch)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	must(cmd.Start())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT)
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s)
		}
	}()
	_ = cmd.Wait() // the exit code says how it went

	left, _ := filepath.Glob(filepath.Join(scratch, "*", dataDir))
	for _, dir := range left {
		err = errors.Join(err, command("stop", "--data-dir", dir), command("purge", "--yes", "--data-dir", dir))
	}
	must(err)
	must(os.RemoveAll(scratch))
	os.Exit(cmd.ProcessState.ExitCode())
}

func must(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "testbed (it needs root):", err)
		os.Exit(1)
	}
}

// Scratch returns a folder on disk that is removed when the program ends.
func Scratch() string { return os.Getenv(isolatedVar) }

// Root returns the checkout that holds the working folder.
var Root = sync.OnceValue(func() string {
	dir, err := os.Getwd()
	must(err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
})

// Binary returns the amberbox that "make build" wrote.
func Binary() string { return filepath.Join(Root(), "bin", "amberbox") }

// RuntimeDir returns the gVisor and guest that "make build" wrote.
func RuntimeDir() string { return filepath.Join(Root(), "bin", "amberbox-runtime") }

// BaseImage returns the archive that "make test" builds.
func BaseImage() string { return filepath.Join(Root(), ".cache", "base.tar") }

// Spawn has start run cmd from a thread that outlives it, as its Pdeathsig needs.
func Spawn(cmd *exec.Cmd, start func(*exec.Cmd) error) (exited <-chan struct{}, _ error) {
	started, done := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(done)
		started <- start(cmd)
		_ = cmd.Wait() // its log says how it went
	}()
	return done, <-started
}

func command(args ...string) error {
	if out, err := exec.Command(Binary(), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("amberbox %s: %w: %s", args[0], err, out)
	}
	return nil
}
