package machine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/amberbox/amberbox/internal/link"
	"github.com/amberbox/amberbox/internal/wire"
)

// A machine's folder is the container's OCI bundle, and holds these.
const (
	rootDir   = "root"   // the mounted root filesystem
	shareDir  = "share"  // what the guest sees at wire.Dir
	sentryDir = "sentry" // the sentry's bundle
	stateDir  = "state"  // runsc's
	specFile  = "config.json"
)

// Machine is the server's handle on one gVisor sandbox.
type Machine struct {
	ID   string
	Link *link.Link
	// Token is what the guest asks of its callers.
	Token string

	host   *Host
	dir    string
	recipe Recipe
	cgroup cgroup
	pilot  pilot                    // until the guest runs, and while it is frozen
	alarm  func() (*os.File, error) // see WatchMemory

	ctx      context.Context // ends when the machine dies or is closed
	end      context.CancelCauseFunc
	watchers sync.WaitGroup
}

// The causes with which a machine's context ends.
var (
	ErrClosed      = errors.New("the sandbox was stopped")
	ErrCrashed     = errors.New("its runtime stopped unexpectedly")
	ErrOutOfMemory = errors.New("it ran out of memory")
)

func (h *Host) handle(id string) *Machine {
	m := &Machine{ID: id, host: h, dir: h.path(machinesDir, id), cgroup: h.cgroup().child(id)}
	m.ctx, m.end = context.WithCancelCause(context.Background())
	return m
}

func (m *Machine) path(parts ...string) string {
	return filepath.Join(append([]string{m.dir}, parts...)...)
}

// Reserve makes an id known, so that it is Fresh even if Create never comes.
func (h *Host) Reserve(id string) error {
	dir := h.path(machinesDir, id)
	return errors.Join(os.MkdirAll(dir, 0o700), markBoot(dir))
}

// Create makes a shell whose guest will trust the certificate ca. After an
// error, the caller must still Kill and Remove the id.
func (h *Host) Create(ctx context.Context, id string, recipe Recipe, ca []byte) (_ *Machine, err error) {
	m := h.handle(id)
	m.recipe, m.Token = recipe, rand.Text()
	if m.Link, err = link.New(); err != nil {
		return nil, err
	}
	defer m.closeOn(&err)
	err = errors.Join(
		h.Reserve(id),
		os.Mkdir(m.path(sentryDir), 0o700),
		os.Mkdir(m.path(rootDir), 0o700),
		os.Mkdir(m.path(shareDir), 0o755),
		writeJSON(m.path(recipeFile), recipe),
		writeJSON(m.path(specFile), recipe.Container),
		writeJSON(m.path(sentryDir, specFile), recipe.sentrySpec(m.Link.Path(), m.cgroup)),
		os.Link(h.path(runtimesDir, recipe.Runtime, wire.GuestFile), m.path(shareDir, wire.GuestFile)),
		os.WriteFile(m.path(shareDir, wire.TokenFile), []byte(m.Token), 0o400),
		os.WriteFile(m.path(shareDir, wire.CAFile), ca, 0o644),
	)
	if err != nil {
		return nil, err
	}
	if err := m.createSentry(ctx); err != nil {
		return nil, fmt.Errorf("create sentry: %w", err)
	}
	if err := m.cgroup.addHeadroom(recipe.Limits.MemoryBytes); err != nil {
		return nil, err
	}
	m.setAlarm()
	_, err = m.watchProcess(sentryName)
	return m, err
}

// Adopt returns a machine that an earlier server started, and thaws it if that
// server left it frozen. It fails with ErrDead if the machine is dead or never
// ran a guest.
func (h *Host) Adopt(ctx context.Context, id string) (_ *Machine, err error) {
	m := h.handle(id)
	defer m.closeOn(&err)
	if m.recipe, err = readRecipe(m.dir); err != nil {
		return nil, blame(ErrDead, err)
	}
	token, err := os.ReadFile(m.path(shareDir, wire.TokenFile))
	if err != nil {
		return nil, blame(ErrDead, err)
	}
	m.Token = string(token)
	sentry, err := m.watchProcess(sentryName)
	if err != nil {
		return nil, blame(ErrDead, err)
	}
	if m.Link, err = link.Of(sentry); err != nil {
		return nil, err
	}
	if err := m.awaitRunsc(ctx); err != nil {
		return nil, err
	}
	if _, err := m.watchProcess(containerName); err != nil {
		return nil, blame(ErrDead, err)
	}
	m.setAlarm()
	return m, m.Thaw(ctx)
}

// Fresh reports whether it is certain that the killed machine id never ran
// its guest.
func (h *Host) Fresh(id string) bool {
	m := h.handle(id)
	_, err := os.Stat(m.stateFile(containerName))
	return errors.Is(err, fs.ErrNotExist) && sinceBoot(m.dir)
}

// Prepare starts a shell's kernel: afresh, or from a checkpoint of the shell's
// recipe. It needs no root filesystem, and runs nothing of the guest.
func (m *Machine) Prepare(ctx context.Context, checkpoint string) error {
	if checkpoint == "" {
		return m.order(ctx, "")
	}
	if err := m.recipe.checkCPU(); err != nil {
		return blame(ErrUnrestorable, err)
	}
	return m.unrestorable(ctx, m.order(ctx, m.host.path(checkpointsDir, checkpoint)))
}

// Run boots the guest on the filesystem mounted at the machine's Root, or lets
// the prepared checkpoint's processes go on there. For those, the filesystem
// must be as it was at the checkpoint.
func (m *Machine) Run(ctx context.Context, checkpoint string) error {
	err := m.finish(ctx)
	if checkpoint != "" {
		err = m.unrestorable(ctx, err)
	}
	if err == nil {
		_, err = m.watchProcess(containerName)
	}
	return err
}

// SetSandboxID sets the id that the guest's processes read.
func (m *Machine) SetSandboxID(id string) error {
	return os.WriteFile(m.path(shareDir, wire.IDFile), []byte(id+"\n"), 0o644)
}

// Recipe returns what the machine was made from.
func (m *Machine) Recipe() Recipe { return m.recipe }

// Context ends when the machine dies or is closed; its cause says which.
func (m *Machine) Context() context.Context { return m.ctx }

// Usage returns the CPU time and memory that the machine uses.
func (m *Machine) Usage() (cpu time.Duration, memoryBytes int64, err error) {
	cpu, cpuErr := m.cgroup.cpuTime()
	memoryBytes, err = m.cgroup.memory()
	return cpu, memoryBytes, errors.Join(cpuErr, err)
}

// Dial connects to a TCP port of the guest. The connection is closed when the
// machine's context ends, since a dead sentry resets nothing.
func (m *Machine) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	c, err := m.Link.DialGuest(ctx, port)
	if err != nil {
		return nil, fmt.Errorf("dial guest: %w", err)
	}
	return &conn{TCPConn: c.(*net.TCPConn), release: context.AfterFunc(m.ctx, func() { _ = c.Close() })}, nil
}

type conn struct {
	*net.TCPConn
	release func() bool
}

func (c *conn) Close() error {
	c.release()
	return c.TCPConn.Close()
}

// Close gives up the handle. The machine runs on.
func (m *Machine) Close() {
	m.end(ErrClosed)
	m.watchers.Wait()
	if m.Link != nil {
		_ = m.Link.Close()
	}
}

func (m *Machine) closeOn(err *error) {
	if *err != nil {
		m.Close()
	}
}
