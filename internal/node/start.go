package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/machine"
	"github.com/amberbox/amberbox/internal/wire"
)

// Spec says what a machine starts from.
type Spec struct {
	Image string // digest
	Size  Size
	// Disk is an existing disk to run on. Without one, a disk is made from
	// Snapshot, or empty.
	Disk, Snapshot string
	// Checkpoint holds the processes to go on with. Without one, the guest boots.
	Checkpoint string
	// Passing marks a Snapshot that will not be started from again.
	Passing bool
}

// Claim names the machine and disk that a start will use.
type Claim struct {
	Machine, Disk string
}

// Tenant is the sandbox that a machine runs for.
type Tenant struct {
	SandboxID string
	Rules     egress.Rules
	// Died is called if the machine ends without having been stopped.
	Died func(cause error)
	// Killed is called for each process that is killed to keep the memory cap.
	Killed func(process string)
}

// ErrUnrestorable marks a start that failed because of its checkpoint.
var ErrUnrestorable = machine.ErrUnrestorable

// ErrNoMachine marks a start that failed before it had a machine, so nothing ran.
var ErrNoMachine = errors.New("make a machine")

// guestTimeout bounds the wait for a guest that has been started.
const guestTimeout = 30 * time.Second

// Claim picks the names for a start, from the pool if it can, without doing
// any work. Record them, then Start or Release them.
func (n *Node) Claim(spec Spec) Claim {
	claim := Claim{Machine: ids.New("mch"), Disk: cmp.Or(spec.Disk, ids.New("dsk"))}
	if in := n.pool.take(spec); in != nil {
		claim.Machine, claim.Disk = in.ID, cmp.Or(in.disk, claim.Disk)
	} else {
		_ = n.Machines.Reserve(claim.Machine) // if it fails, so does the start
	}
	return claim
}

// Start returns once the claimed machine takes commands. The tenant's rules
// are in force before any of its processes runs. After an error, the machine
// must be released.
func (n *Node) Start(ctx context.Context, claim Claim, spec Spec, tenant Tenant) error {
	defer n.pool.handedOver()
	in, _ := n.instance(claim.Machine)
	if in == nil || !in.running {
		select {
		case n.starts <- struct{}{}:
			defer func() { <-n.starts }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if in == nil || !in.running { // The host may have filled up since a create was let in.
		defer n.roomToResume()()
	}
	if in == nil || in.guest == nil {
		var err error
		if in, err = n.shellFor(ctx, claim.Machine, spec, in); err != nil {
			return fmt.Errorf("%w: %w", ErrNoMachine, err)
		}
		if err := n.prepare(ctx, in, claim.Disk, spec); err != nil {
			return err
		}
	}
	if err := in.assign(tenant); err != nil {
		return err
	}
	if !in.running {
		if err := n.run(ctx, in, spec); err != nil {
			return err
		}
	}
	return n.supervise(in, tenant)
}

// makeReady takes a machine for the pool as far as it can go without a tenant:
// a guest may boot, but a checkpoint's processes are a user's.
func (n *Node) makeReady(ctx context.Context, claim Claim, kind shelfKey) (*instance, error) {
	spec := kind.spec()
	in, err := n.shellFor(ctx, claim.Machine, spec, nil)
	if err == nil && kind.hasKernel {
		in.hasKernel, err = true, in.Prepare(ctx, "")
	}
	if err != nil || spec.Image == "" {
		return in, err
	}
	if err := n.prepare(ctx, in, claim.Disk, spec); err != nil {
		return in, err
	}
	if spec.Checkpoint != "" {
		return in, in.Hold(ctx)
	}
	if err := n.run(ctx, in, spec); err != nil {
		return in, err
	}
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	// An image that has no shell is only slower to take its first command.
	err = in.guest.Rehearse(ctx)
	n.Log.Debug("rehearsed a command", "machine", in.ID, "error", err)
	return in, nil
}

// Adopt takes over a machine that an earlier server started. Failing costs its
// processes, so unless it is dead, it is tried for about half a minute.
func (n *Node) Adopt(ctx context.Context, id string, spec Spec, tenant Tenant) error {
	for pause := 100 * time.Millisecond; ; pause *= 2 {
		err := n.tryAdopt(ctx, id, spec, tenant)
		if err == nil || errors.Is(err, machine.ErrDead) || pause > 15*time.Second || !sleep(ctx, pause, nil) {
			return err
		}
	}
}

func (n *Node) tryAdopt(ctx context.Context, id string, spec Spec, tenant Tenant) (err error) {
	m, err := n.Machines.Adopt(ctx, id)
	if err != nil {
		return err
	}
	in := &instance{Machine: m, disk: spec.Disk}
	defer func() {
		if err == nil {
			n.track(in)
		} else {
			in.detach()
		}
	}()
	if in.gate, err = n.Gateway.Attach(m.Link); err != nil {
		return err
	}
	if err := errors.Join(n.connect(in, spec.Image), n.Disks.Limit(spec.Disk, spec.Size.DiskBytes)); err != nil {
		return err
	}
	if err := in.assign(tenant); err != nil {
		return err
	}
	return n.supervise(in, tenant)
}

// shellFor returns the pooled shell if it suits spec, or else makes one.
func (n *Node) shellFor(ctx context.Context, id string, spec Spec, pooled *instance) (_ *instance, err error) {
	recipe := n.Machines.Recipe(spec.Size.Limits)
	if spec.Checkpoint != "" {
		if recipe, err = n.Machines.CheckpointRecipe(spec.Checkpoint); err != nil {
			return nil, err
		}
	}
	if pooled != nil {
		if pooled.Recipe().Equal(recipe) {
			return pooled, nil
		}
		if err := n.Release(ctx, Holdings{Machine: id}); err != nil {
			return nil, err
		}
	}
	return n.newShell(ctx, id, recipe)
}

// newShell makes a machine with no guest, behind a closed gate.
func (n *Node) newShell(ctx context.Context, id string, recipe machine.Recipe) (*instance, error) {
	m, err := n.Machines.Create(ctx, id, recipe, n.Gateway.CACert())
	if err != nil {
		return nil, err
	}
	in := &instance{Machine: m}
	in.gate, err = n.Gateway.Attach(m.Link)
	n.track(in)
	return in, err
}

func (in *instance) assign(tenant Tenant) error {
	return errors.Join(in.gate.Bind(tenant.Rules), in.SetSandboxID(tenant.SandboxID))
}

// prepare gives a shell its disk and its kernel, and runs nothing.
func (n *Node) prepare(ctx context.Context, in *instance, disk string, spec Spec) error {
	in.disk = disk
	var steps errgroup.Group
	steps.Go(func() error { return n.mount(in, spec) })
	if !in.hasKernel {
		steps.Go(func() error { return in.Prepare(ctx, spec.Checkpoint) })
	}
	steps.Go(func() error { return n.connect(in, spec.Image) })
	return steps.Wait()
}

// run starts a prepared machine's guest.
func (n *Node) run(ctx context.Context, in *instance, spec Spec) error {
	if err := in.Run(ctx, spec.Checkpoint); err != nil {
		return err
	}
	if err := in.awaitGuest(ctx); err != nil {
		return err
	}
	in.running = true
	return n.Disks.Limit(in.disk, spec.Size.DiskBytes)
}

func (n *Node) mount(in *instance, spec Spec) error {
	img, err := n.Images.Get(spec.Image)
	if err != nil {
		return err
	}
	if spec.Disk == "" {
		if err := n.Disks.Create(in.disk, spec.Snapshot); err != nil {
			return fmt.Errorf("make disk: %w", err)
		}
	}
	// Starting writes a little, and a restore writes back the deleted files that
	// were open, so a full disk needs room until the guest runs.
	if err := n.Disks.Limit(in.disk, 2*spec.Size.DiskBytes+spec.Size.MemoryBytes); err != nil {
		return err
	}
	return n.Disks.Mount(in.disk, img.Root, n.Machines.Root(in.ID))
}

func (n *Node) connect(in *instance, digest string) error {
	img, err := n.Images.Get(digest)
	if err != nil {
		return err
	}
	dial := func(ctx context.Context) (net.Conn, error) { return in.Dial(ctx, wire.Port) }
	in.guest = agent.New(dial, in.Token, agent.Defaults{User: img.User, WorkDir: img.WorkDir, Env: img.Env}).WithDisk(in.Machine)
	return nil
}

// awaitGuest returns once a guest that was just started listens.
func (in *instance) awaitGuest(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	for wait := time.Millisecond; ; wait += wait / 8 {
		err := in.guest.Ping(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the guest does not answer: %w", err)
		case <-in.Context().Done():
			return context.Cause(in.Context())
		case <-time.After(wait):
		}
	}
}

// supervise reports the machine's death, and keeps it within its memory cap.
func (n *Node) supervise(in *instance, tenant Tenant) error {
	ctx := in.Context()
	context.AfterFunc(ctx, func() {
		if cause := context.Cause(ctx); !errors.Is(cause, machine.ErrClosed) {
			tenant.Died(cause)
		}
	})
	return in.WatchMemory(func() {
		ctx, cancel := context.WithTimeout(ctx, guestTimeout)
		defer cancel()
		if process, err := in.guest.KillLargest(ctx); err == nil {
			tenant.Killed(process)
		}
	})
}
