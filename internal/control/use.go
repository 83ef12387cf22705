package control

import (
	"sync"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// Access says whether a use changes anything in the guest.
type Access bool

// The two kinds of use. A read-only key may only read, and wakes nothing.
const (
	Read  Access = false
	Write Access = true
)

// Use is a caller's hold on a running sandbox, which keeps it from idling.
type Use struct {
	SandboxID string
	// Guest gives the sandbox's env to every command.
	Guest *agent.Client
	// Done ends the use. Call it when the command or transfer is detached.
	Done func()

	m   *Manager
	run *run
}

// Use resumes a sandbox if it has to, and returns the way into it.
func (m *Manager) Use(c Caller, id string, access Access) (*Use, error) {
	if err := c.mayWrite(); err != nil && access == Write {
		return nil, err
	}
	if _, err := findSandbox(m.db, c, id); err != nil {
		return nil, err
	}
	return m.use(id, c.mayWrite())
}

// use attaches to a sandbox. If it is suspended, refusal may forbid waking it.
func (m *Manager) use(id string, refusal error) (*Use, error) {
	release := m.locks.share(id)
	sb, err := m.own(id)
	if err == nil && sb.Status == apiv1.Running {
		if use, err := m.attach(sb); err == nil {
			release()
			return use, nil
		}
	}
	release()

	defer m.locks.hold(id)()
	if sb, err = m.current(id); err == nil && sb.Status == apiv1.Suspended && sb.Settings.V.AutoResume {
		if refusal != nil {
			return nil, refusal
		}
		sb, err = m.resume(sb)
	}
	if err != nil {
		return nil, err
	}
	if sb.Status != apiv1.Running {
		return nil, wrongState(sb)
	}
	return m.attach(sb)
}

// attach counts a use of a running sandbox whose lock is held or shared.
func (m *Manager) attach(sb store.Sandbox) (*Use, error) {
	guest, err := m.guest(sb)
	if err != nil {
		return nil, m.nodeFault("reaching the sandbox", sb.ID, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.runs[sb.ID]
	if r == nil {
		return nil, fault.New(apiv1.ErrInvalidState, "sandbox %s is stopping; try again in a moment", sb.ID)
	}
	r.attached++
	return &Use{SandboxID: sb.ID, Guest: guest, m: m, run: r, Done: sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		r.attached--
		r.lastActive = m.now()
	})}, nil
}

// Suspended tells why the guest has disconnected. If it returns an error, the
// sandbox was suspended under this use, and its commands go on after a resume.
// Otherwise they are lost.
func (u *Use) Suspended() error {
	u.m.mu.Lock()
	defer u.m.mu.Unlock()
	if !u.run.suspended {
		return nil
	}
	return fault.New(apiv1.ErrInvalidState, "sandbox %s was suspended meanwhile; its commands go on when it resumes, and can be reattached", u.SandboxID)
}

// LogCommand adds a command to the sandbox's events. It does not block.
func (u *Use) LogCommand(executionID, command string) {
	u.m.logCommand(u.SandboxID, executionID, command)
}

// LoggedCommand returns an execution that the guest no longer knows, as lost,
// if it began before the sandbox last lost its processes.
func (u *Use) LoggedCommand(executionID string) (apiv1.Execution, bool) {
	u.m.flushEvents()
	events := store.Is("sandbox_id", u.SandboxID)
	began, err := store.Events.Newest(u.m.db, events.Is("type", apiv1.EventCommand).Is("subject", executionID))
	if err != nil {
		return apiv1.Execution{}, false
	}
	loss, err := store.Events.Newest(u.m.db, events.In("type", apiv1.EventDied, apiv1.EventRolledBack))
	return apiv1.Execution{
		Object: "execution", ID: executionID, SandboxID: u.SandboxID, Command: began.Message,
		Status: apiv1.ExecLost, Encoding: apiv1.EncodingUTF8, CreatedAt: began.CreatedAt.Time(),
	}, err == nil && loss.Seq > began.Seq
}
