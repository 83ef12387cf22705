package test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/server"
	"github.com/amberbox/amberbox/internal/testbed"
)

// trap counts down the points before and after each node call that changes
// anything, and springs at one of them. It is kept in files, so that a test
// can set it in another process.
type trap struct{ dir string }

func trapOf(s *testbed.Server) trap { return trap{filepath.Dir(s.DataDir)} }

func (p trap) file(name string) string { return filepath.Join(p.dir, "trap."+name) }

// set lets that many points pass.
func (p trap) set(t testing.TB, skip int) {
	require.NoError(t, os.RemoveAll(p.file("sprung")))
	require.NoError(t, os.WriteFile(p.file("skip"), []byte(strconv.Itoa(skip)), 0o600))
}

// clear disarms the trap, and returns the point at which it sprang, if it did.
func (p trap) clear(t testing.TB) string {
	require.NoError(t, os.RemoveAll(p.file("skip")))
	point, _ := os.ReadFile(p.file("sprung"))
	return string(point)
}

var trapCounting sync.Mutex

func (p trap) springsAt(point string) bool {
	trapCounting.Lock()
	defer trapCounting.Unlock()
	text, _ := os.ReadFile(p.file("skip"))
	skip, err := strconv.Atoi(string(text))
	if err != nil {
		return false
	}
	if skip > 0 {
		_ = os.WriteFile(p.file("skip"), []byte(strconv.Itoa(skip-1)), 0o600)
		return false
	}
	return os.Remove(p.file("skip")) == nil && os.WriteFile(p.file("sprung"), []byte(point), 0o600) == nil
}

// wrap makes a node call spring where the trap does, and fail with its error.
func (p trap) wrap(spring func() error) func(control.Node) control.Node {
	return func(n control.Node) control.Node { return trappedNode{n, p, spring} }
}

type trappedNode struct {
	control.Node
	trap   trap
	spring func() error
}

func (n trappedNode) around(name string, call func() error) error {
	if n.trap.springsAt("before " + name) {
		if err := n.spring(); err != nil {
			return err
		}
	}
	if err := call(); err != nil || !n.trap.springsAt("after "+name) {
		return err
	}
	return n.spring()
}

// Claim cannot fail, but a server can die after it.
func (n trappedNode) Claim(spec node.Spec) node.Claim {
	claim := n.Node.Claim(spec)
	if os.Getenv(doomedVar) != "" && n.trap.springsAt("after Claim") {
		_ = n.spring()
	}
	return claim
}

func (n trappedNode) Start(ctx context.Context, claim node.Claim, spec node.Spec, tenant node.Tenant) error {
	return n.around("Start", func() error { return n.Node.Start(ctx, claim, spec, tenant) })
}

func (n trappedNode) Release(ctx context.Context, h node.Holdings) error {
	return n.around("Release", func() error { return n.Node.Release(ctx, h) })
}

func (n trappedNode) Freeze(ctx context.Context, machine, checkpoint string) error {
	return n.around("Freeze", func() error { return n.Node.Freeze(ctx, machine, checkpoint) })
}

func (n trappedNode) Thaw(ctx context.Context, machine string) error {
	return n.around("Thaw", func() error { return n.Node.Thaw(ctx, machine) })
}

func (n trappedNode) Snapshot(disk, snapshot string) error {
	return n.around("Snapshot", func() error { return n.Node.Snapshot(disk, snapshot) })
}

func (n trappedNode) CopyCheckpoint(from, to string) error {
	return n.around("CopyCheckpoint", func() error { return n.Node.CopyCheckpoint(from, to) })
}

func (n trappedNode) Persist(h node.Holdings) (size int64, err error) {
	err = n.around("Persist", func() (err error) {
		size, err = n.Node.Persist(h)
		return err
	})
	return size, err
}

// doomedVar names a trap's folder, and makes the test binary stand in for
// "amberbox serve" as a server that the trap kills.
const doomedVar = "AMBERBOX_TEST_TRAP"

func init() {
	dir := os.Getenv(doomedVar)
	if dir == "" {
		return
	}
	die := func() error {
		_ = unix.Kill(os.Getpid(), unix.SIGKILL)
		select {}
	}
	err := serveWith(context.Background(), os.Args[2:], server.Options{Log: os.Stderr, WrapNode: trap{dir}.wrap(die)})
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}
