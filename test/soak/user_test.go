package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// patience bounds each operation and each wait.
const patience = 2 * time.Minute

// user is one client. It has a group to itself, so it knows all that should be there.
type user struct {
	*soak
	account *account
	r       *rand.Rand
	key     string
	api     *client.Client
	doors   []door
	// hangUp ends its SDK's program, if it has one, and so its connections.
	hangUp func() error

	sandboxes []*sandbox
	snapshots []*snapshot
	// made has each sandbox that it ever had.
	made    []*sandbox
	history []string

	turn
}

// turn is one operation, and the finding out of how it went.
type turn struct {
	call  context.Context
	began time.Time
	door  string
	// on is the sandbox that it is about.
	on *sandbox
	// starts is whether it may start a machine, and grows whether it needs room on the disk.
	starts, grows bool
	// doubt finds out whether a request with no answer took effect. It may be called again.
	doubt func(inventory) error
}

// enrol makes the accounts and their users.
func (s *soak) enrol() {
	for i, plan := range []string{"prepaid", "billed"} {
		s.accounts[i] = newAccount(s, plan)
	}
	for i := range *clients {
		u := &user{soak: s, account: s.accounts[i%2], r: rand.New(rand.NewPCG(*seed, uint64(i+1)))}
		group, err := u.account.api.CreateGroup(s.ctx, apiv1.GroupFields{Name: new(fmt.Sprint("client-", i))})
		require.NoError(s.t, err)
		key, err := u.account.api.Keys().Create(s.ctx, apiv1.CreateKey{GroupID: group.ID})
		require.NoError(s.t, err)
		u.key, u.api = key.Key, s.connect(key.Key)
		u.doors = []door{u.goDoor(), u.cliDoor(), u.mcpDoor(), u.consoleDoor(), u.e2bDoor()}
		switch i % 8 { // An SDK takes a process, so only some have one.
		case 0:
			u.doors = append(u.doors, u.pythonDoor())
		case 1:
			u.doors = append(u.doors, u.typeScriptDoor())
		}
		s.users = append(s.users, u)
	}
}

func (s *soak) connect(key string) *client.Client {
	api, err := client.New(client.Config{URL: s.server.URL(), APIKey: key}, client.WithTransport(web.Transport))
	require.NoError(s.t, err)
	return api
}

// step does one random operation.
func (u *user) step() {
	op := u.draw()
	if u.try(op.name, func() error { return op.do(u) }) {
		u.succeeded.Add(1)
		u.byKind.add(op.name)
		u.byDoor.add(u.door)
	} else {
		u.cutShort.Add(1)
	}
}

// try does an operation and reports whether it succeeded. It may fail only for
// a fault, and the model then catches up with what the server has.
func (u *user) try(name string, do func() error) bool {
	now := time.Now()
	u.absorb()
	var done func()
	u.turn = turn{began: now, door: "go"}
	u.call, done = context.WithTimeout(u.ctx, patience)
	defer done()

	err := do()
	u.remark(name, err)
	if err != nil && u.excuse(err, u.began) {
		u.await("a client knows what it has", func() bool {
			time.Sleep(100 * time.Millisecond) // spares the CPU for a server that is starting
			asked := time.Now()
			err := u.reconcile()
			if err != nil && !errors.Is(err, errUnderWay) {
				u.remark("reconcile", err)
				u.excuse(err, asked)
			}
			return err == nil
		})
	}
	return err == nil
}

// absorb lets the model allow for each fault since the turn began.
func (u *user) absorb() {
	for _, f := range u.faults.since(u.began) {
		for _, b := range u.sandboxes {
			b.suffer(f)
		}
	}
}

// excuse reports whether a fault since some moment explains an error, and else fails the run.
func (u *user) excuse(err error, since time.Time) bool {
	_, wrong := errors.AsType[broken](err)
	refusal, answered := errors.AsType[*apiv1.Error](err)
	explains := func(f fault) bool {
		switch f.kind {
		case serverKill:
			return !answered || refusal.Status == http.StatusServiceUnavailable // as it starts
		case machineKill:
			return u.starts || u.on != nil && u.on.id == f.sandbox
		case shortOfDisk:
			return u.grows
		}
		return true
	}
	if !wrong && u.call.Err() == nil && slices.ContainsFunc(u.faults.since(since), explains) {
		return true
	}
	report := fmt.Sprintf("%v\nthe client's last operations:\n%s", err, strings.Join(last(u.history), "\n"))
	if u.on != nil {
		report += "\nthe server's log of the sandbox:\n" + u.logged(u.on.id)
	}
	u.fail(report)
	return false
}

func (u *user) remark(name string, err error) {
	line := fmt.Sprintf("%s to %s %s by %s", u.began.Format(clock), time.Now().Format(clock), name, u.door)
	if u.on != nil {
		line += " on " + u.on.id
	}
	if err != nil {
		line += ": " + err.Error()
	}
	u.history = append(last(u.history), line)
}

// inventory is what the server lists for a user.
type inventory struct {
	sandboxes map[string]apiv1.Sandbox
	snapshots map[string]apiv1.Snapshot
}

var errUnderWay = errors.New("something is still under way")

// reconcile settles any doubt, and checks that the server lists just what the model has.
func (u *user) reconcile() error {
	has := inventory{map[string]apiv1.Sandbox{}, map[string]apiv1.Snapshot{}}
	for b, err := range u.api.Sandboxes(u.call, apiv1.SandboxFilter{Status: []string{"provisioning", "running", "suspending", "suspended", "resuming"}}) {
		if has.sandboxes[b.ID] = b; err != nil {
			return err
		} else if b.Status == apiv1.Provisioning {
			return errUnderWay
		}
	}
	for s, err := range u.api.Snapshots(u.call, apiv1.SnapshotFilter{Status: []string{apiv1.SnapshotPending, apiv1.SnapshotAvailable}}) {
		if has.snapshots[s.ID] = s; err != nil {
			return err
		} else if s.Status == apiv1.SnapshotPending {
			return errUnderWay
		}
	}
	if u.absorb(); u.doubt != nil {
		if err := u.doubt(has); err != nil {
			return err
		}
		u.doubt = nil
	}
	for _, b := range u.sandboxes {
		if listed, ok := has.sandboxes[b.id]; !ok || isOpen(listed.Settings) != b.open || b.asleep && listed.Status != apiv1.Suspended {
			return brokenf("the model has %+v, and the server %+v", *b, listed)
		}
	}
	for _, s := range u.snapshots {
		if listed, ok := has.snapshots[s.id]; !ok || isOpen(listed.Settings) != s.open {
			return brokenf("the model has %+v, and the server %+v", *s, listed)
		}
	}
	if len(has.sandboxes) != len(u.sandboxes) || len(has.snapshots) != len(u.snapshots) {
		return brokenf("the model has %d sandboxes and %d snapshots, and the server %+v", len(u.sandboxes), len(u.snapshots), has)
	}
	return nil
}

func isOpen(s apiv1.Settings) bool { return s.NetworkPolicy.Type != apiv1.DenyAll }

func oneOf[T any](r *rand.Rand, items []T) T { return items[r.IntN(len(items))] }

func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}

func errorOf[T any](_ T, err error) error { return err }
