package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// run is one stretch of a sandbox's running, on one machine. Its fields are
// guarded by Manager.mu.
type run struct {
	attached   int // uses that keep it awake
	lastActive store.Time
	retryAt    store.Time // when to try again to end it, after a failure
	suspended  bool       // whether it ended with its processes kept
	timer      clockwork.Timer
	// startingUntil is when its start command should be listening. It never
	// changes, and is in real time, as the guest is.
	startingUntil time.Time
	memoryBytes   int64 // its cap
}

// retrySeconds is the pause before work that has failed in the background is tried again.
const retrySeconds = 60

func holdings(sb store.Sandbox) node.Holdings {
	return node.Holdings{Machine: sb.Machine, Checkpoint: sb.Checkpoint, Volume: sb.Disk}
}

// tenant describes a sandbox to the machine that runs it.
func (m *Manager) tenant(q store.Querier, sb store.Sandbox) (node.Tenant, error) {
	rules, err := m.rules(q, sb)
	return node.Tenant{
		SandboxID: sb.ID,
		Rules:     rules,
		Died: func(error) {
			m.spawn(func() {
				defer m.locks.hold(sb.ID)()
				_, err := m.current(sb.ID)
				m.logFailure("recording a death", sb.ID, unlessMoved(err))
			})
		},
		Killed: func(process string) {
			m.bufferEvent(sb.ID, apiv1.EventOutOfMemory, "", "killed "+process+", because the sandbox was over its memory cap", nil)
		},
	}, err
}

// current reads a sandbox whose lock is held. If its machine has died, it
// records that first.
func (m *Manager) current(id string) (store.Sandbox, error) {
	sb, err := m.own(id)
	if err != nil || sb.Status != apiv1.Running {
		return sb, err
	}
	_, cause := m.node.Guest(sb.Machine)
	if cause == nil {
		return sb, nil
	}
	return m.lose(sb, cause.Error())
}

// start runs a sandbox's machine and, if that boots from the disk, its start
// command. So no crash leaves a sandbox recorded as running without it.
func (m *Manager) start(sb store.Sandbox, spec node.Spec, tenant node.Tenant) error {
	if err := m.fetchShared(spec.Image); err != nil {
		return fmt.Errorf("%w: %w", node.ErrNoMachine, err)
	}
	ctx, cancel := operation()
	defer cancel()
	if err := m.node.Start(ctx, node.Claim{Machine: sb.Machine, Disk: sb.Disk}, spec, tenant); err != nil {
		return err
	}
	if command := sb.Settings.V.StartCommand; command != nil && spec.Checkpoint == "" {
		if err := m.runStartCommand(ctx, sb, *command); err != nil {
			m.bufferEvent(sb.ID, apiv1.EventCommand, "", "start_command did not start: "+err.Error(), nil)
		}
	}
	return nil
}

// beginRun sets the timers of a sandbox that has become running, by a boot from
// its disk or otherwise. Its lock must be held.
func (m *Manager) beginRun(sb store.Sandbox, booted bool) {
	r := &run{lastActive: m.now(), memoryBytes: sb.Caps.V.MemoryBytes}
	if booted && sb.Settings.V.StartCommand != nil {
		r.startingUntil = time.Now().Add(startGrace)
	}
	m.mu.Lock()
	m.runs[sb.ID] = r
	m.armLocked(sb, r)
	m.mu.Unlock()
	m.lines.notify(sb.ID)
	if _, prepaid := m.prepaid.Load(sb.AccountID); prepaid { // others can wait for the next round
		m.prepaid.Store(sb.AccountID, true)
		m.credit.ring()
	}
}

func (m *Manager) runStartCommand(ctx context.Context, sb store.Sandbox, command string) error {
	guest, err := m.guest(sb)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	id := agent.NewExecutionID()
	if _, err := guest.Start(ctx, id, apiv1.Exec{Command: command, Background: true}); err != nil {
		return err
	}
	m.logCommand(sb.ID, id, command)
	return nil
}

// guest returns the way into a running sandbox, with its defaults and env.
func (m *Manager) guest(sb store.Sandbox) (*agent.Client, error) {
	guest, guestErr := m.node.Guest(sb.Machine)
	env, err := m.vault.openEnv(sb.Env)
	if err := errors.Join(guestErr, err); err != nil {
		return nil, err
	}
	return guest.WithDefaults(sb.Settings.V.Defaults).WithEnv(env), nil
}

// endRun stops a sandbox's timers.
func (m *Manager) endRun(id string, suspended bool) {
	defer m.lines.notify(id)
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.runs[id]; r != nil {
		r.timer.Stop()
		r.suspended = suspended
		delete(m.runs, id)
	}
}

// idleAt returns when the run will have been idle for too long, if nothing happens.
func (r *run) idleAt(sb store.Sandbox, now store.Time) store.Time {
	since := r.lastActive
	if r.attached > 0 {
		since = now
	}
	if at := since.Deadline(sb.Settings.V.IdleTimeoutSeconds); at != 0 {
		return max(at, r.retryAt)
	}
	return 0
}

// armLocked sets the run's one timer to its next deadline. Activity does not
// touch the timer: one that fires early is set again.
func (m *Manager) armLocked(sb store.Sandbox, r *run) {
	if r.timer != nil {
		r.timer.Stop()
	}
	now := m.now()
	limit := sb.ExpiresAt
	if limit.Passed(now) {
		limit = max(limit, r.retryAt)
	}
	due := store.Earliest(limit, r.idleAt(sb, now), now.Plus(day))
	id := sb.ID
	r.timer = m.clock.AfterFunc(due.Time().Sub(m.clock.Now()), func() {
		m.spawn(func() { m.logFailure("timer", id, unlessMoved(m.fire(id))) })
	})
}

// arm sets the timer anew after a sandbox's deadlines have changed.
func (m *Manager) arm(sb store.Sandbox) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.runs[sb.ID]; r != nil {
		m.armLocked(sb, r)
	}
}

// fire ends a run whose time limit or idle time has passed.
func (m *Manager) fire(id string) error {
	defer m.locks.hold(id)()
	sb, err := m.current(id)
	if err == nil && sb.Status == apiv1.Running {
		err = m.enforceDeadlines(sb)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.runs[id]; r != nil {
		if err != nil || sb.Status != apiv1.Running { // else a deadline that has passed would fire without pause
			r.retryAt = m.now().Plus(retrySeconds)
			sb = store.Sandbox{Row: store.Row{ID: id}, ExpiresAt: store.Earliest(sb.ExpiresAt, r.retryAt)}
		}
		m.armLocked(sb, r)
	}
	return err
}

func (m *Manager) enforceDeadlines(sb store.Sandbox) (err error) {
	now := m.now()
	m.mu.Lock()
	r := m.runs[sb.ID]
	idle := r != nil && r.idleAt(sb, now).Passed(now)
	m.mu.Unlock()

	const timedOut = "it reached its runtime limit"
	switch {
	case sb.ExpiresAt.Passed(now) && sb.Settings.V.OnTimeout == apiv1.OnTimeoutSuspend:
		_, err = m.suspend(sb, suspension{reason: timedOut, urgency: forced})
	case sb.ExpiresAt.Passed(now) && sb.Settings.V.OnTimeout == apiv1.OnTimeoutShutdown:
		_, err = m.lose(sb, timedOut)
	case sb.ExpiresAt.Passed(now):
		err = m.discard(sb.ID, timedOut)
	case idle:
		_, err = m.suspend(sb, suspension{reason: "it was idle", urgency: automatic})
	}
	return err
}
