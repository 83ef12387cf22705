package control

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

const (
	// MaxLines is how many lines one sandbox may have open through the API, and
	// how many more for visitors to its ports.
	MaxLines = 512
	// A machine that has died is known to be dead a moment after its connections
	// break. Until then it is tried this often, with this pause.
	maxRedials  = 50
	redialPause = 100 * time.Millisecond
	// startGrace is how long after a boot a start command gets to open its ports.
	startGrace = 10 * time.Second
)

// Line is a caller's lasting connection to a sandbox: a terminal, a watch, or a
// connection to a port. Unlike a Use, it lets the sandbox idle and suspend.
type Line struct {
	SandboxID string

	m      *Manager
	caller Caller // zero for a request to a preview URL
	portID string // of that URL
	own    bool   // false for a visitor to a port
	ctx    context.Context
	cut    context.CancelFunc
	// changed gets a value when a run of the sandbox begins or ends.
	changed chan struct{}
}

// lines are the open lines, by sandbox id.
type lines struct {
	mu   sync.Mutex
	open map[string]map[*Line]struct{}
}

func (ls *lines) add(l *Line) error {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.open == nil {
		ls.open = map[string]map[*Line]struct{}{}
	}
	alike := 0
	for other := range ls.open[l.SandboxID] {
		if other.own == l.own {
			alike++
		}
	}
	switch {
	case alike == MaxLines && l.own:
		return fault.New(apiv1.ErrLimitExceeded, "the sandbox has %d terminals, watches and tunnels open; close some", MaxLines)
	case alike == MaxLines:
		return fault.New(apiv1.ErrLimitExceeded, "the sandbox's ports are serving %d requests; try again in a moment", MaxLines)
	case ls.open[l.SandboxID] == nil:
		ls.open[l.SandboxID] = map[*Line]struct{}{}
	}
	ls.open[l.SandboxID][l] = struct{}{}
	return nil
}

func (ls *lines) remove(l *Line) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if delete(ls.open[l.SandboxID], l); len(ls.open[l.SandboxID]) == 0 {
		delete(ls.open, l.SandboxID)
	}
}

func (ls *lines) each(sandboxID string, visit func(*Line)) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for l := range ls.open[sandboxID] {
		visit(l)
	}
}

// cutKey cuts the lines that a key or its tokens have opened.
func (ls *lines) cutKey(keyID string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, open := range ls.open {
		for l := range open {
			if l.caller.key.ID == keyID {
				l.cut()
			}
		}
	}
}

// notify tells a sandbox's lines that a run has begun or ended.
func (ls *lines) notify(sandboxID string) {
	ls.each(sandboxID, func(l *Line) {
		select {
		case l.changed <- struct{}{}:
		default:
		}
	})
}

// OpenLine returns a line that lasts until ctx ends, and wakes nothing yet. The
// caller must close it.
func (m *Manager) OpenLine(ctx context.Context, c Caller, id string, access Access) (*Line, error) {
	if err := c.mayWrite(); err != nil && access == Write {
		return nil, err
	}
	if _, err := findSandbox(m.db, c, id); err != nil {
		return nil, err
	}
	return m.openLine(ctx, &Line{SandboxID: id, caller: c, own: true})
}

func (m *Manager) openLine(ctx context.Context, l *Line) (*Line, error) {
	if m.isReplica() { // it has no node, and nothing here would tell of one
		if sb, err := store.Sandboxes.Get(m.db, l.SandboxID); err == nil && !ended(sb) {
			return nil, ErrNoNode
		}
	}
	l.m, l.changed = m, make(chan struct{}, 1)
	l.ctx, l.cut = context.WithCancel(ctx)
	if err := m.lines.add(l); err != nil {
		l.cut()
		return nil, err
	}
	return l, nil
}

// Context ends when the line is closed or cut.
func (l *Line) Context() context.Context { return l.ctx }

// Close ends the line. It may be called more than once.
func (l *Line) Close() {
	l.cut()
	l.m.lines.remove(l)
}

// check refuses a line that has outlived the server, or the key or URL that opened it.
func (l *Line) check() error {
	if err := l.m.stopping(); err != nil {
		return err
	}
	if l.portID != "" {
		_, err := store.Ports.Get(l.m.db, l.portID)
		return previewFound(err)
	}
	_, err := store.Keys.Get(l.m.db, l.caller.key.ID)
	if errors.Is(err, store.ErrNotFound) {
		return fault.New(apiv1.ErrUnauthorized, "the API key has been deleted")
	}
	return err
}

// wake is Manager.Use for the line's caller.
func (l *Line) wake() (*Use, error) {
	if err := l.check(); err != nil {
		return nil, err
	}
	return l.m.use(l.SandboxID, l.caller.mayWrite())
}

// await is like wake, but leaves it to others to resume the sandbox.
func (l *Line) await() (*Use, error) {
	for {
		if use, err := l.peek(); use != nil || err != nil {
			return use, err
		}
		select {
		case <-l.changed:
		case <-l.m.ctx.Done():
		case <-l.ctx.Done():
			return nil, l.ctx.Err()
		}
	}
}

// peek attaches to the sandbox if it runs, and returns nothing if its processes sleep.
func (l *Line) peek() (*Use, error) {
	defer l.m.locks.hold(l.SandboxID)()
	if err := l.check(); err != nil {
		return nil, err
	}
	switch sb, err := l.m.current(l.SandboxID); {
	case err != nil:
		return nil, err
	case sb.Status == apiv1.Running:
		return l.m.attach(sb)
	case sb.Status == apiv1.Suspended && sb.Checkpoint != "":
		return nil, nil
	default:
		return nil, wrongState(sb)
	}
}

// Do calls f as activity, which wakes the sandbox. If f is disconnected, as by a
// suspension, it is called again.
func (l *Line) Do(f func(*Use) error) error { return l.repeat(l.wake, l.wake, f) }

// Follow is like Do, but after a suspension it waits until something else has
// resumed the sandbox. So that the sandbox can idle, f should call Done early.
// Only one Follow may run at a time.
func (l *Line) Follow(f func(*Use) error) error { return l.repeat(l.wake, l.await, f) }

// Rejoin is Follow for a client that has lost its connection, which is no reason
// to wake the sandbox. If that is suspended, it calls asleep before it waits.
func (l *Line) Rejoin(asleep func() error, f func(*Use) error) error {
	return l.repeat(func() (*Use, error) {
		if use, err := l.peek(); use != nil || err != nil {
			return use, err
		}
		if err := asleep(); err != nil {
			return nil, err
		}
		return l.await()
	}, l.await, f)
}

func (l *Line) repeat(first, next func() (*Use, error), f func(*Use) error) error {
	use, err := first()
	for redials := 0; err == nil; {
		err = f(use)
		use.Done()
		if !errors.Is(err, agent.ErrDisconnected) {
			break
		}
		if use.isCurrent() {
			if redials++; redials > maxRedials {
				return fault.New(apiv1.ErrRuntime, "the sandbox keeps dropping the connection")
			}
			time.Sleep(redialPause)
		}
		last := use.run
		if use, err = next(); err == nil && use.run != last {
			redials = 0
		}
	}
	return err
}

// isCurrent reports whether the run that u began in goes on.
func (u *Use) isCurrent() bool {
	u.m.mu.Lock()
	defer u.m.mu.Unlock()
	return u.m.runs[u.SandboxID] == u.run
}

// Touch counts this moment as activity, also after Done. It wakes nothing.
func (u *Use) Touch() {
	u.m.mu.Lock()
	defer u.m.mu.Unlock()
	u.run.lastActive = u.m.now()
}

// Connect wakes the sandbox and connects to one of its ports. The connection is
// activity while bytes flow, and is cut by a suspension or the end of the line.
func (l *Line) Connect(port int) (conn *PortConn, _ error) {
	err := l.Do(func(use *Use) error {
		guest, err := use.Guest.Connect(l.ctx, uint16(port))
		for errors.Is(err, agent.ErrClosedPort) && time.Now().Before(use.run.startingUntil) {
			time.Sleep(redialPause)
			guest, err = use.Guest.Connect(l.ctx, uint16(port))
		}
		if err == nil {
			conn = &PortConn{Conn: guest, use: use}
		}
		return err
	})
	return conn, err
}

// PortConn is a net.Conn to a port in a sandbox, which can be half closed.
type PortConn struct {
	*agent.Conn
	use *Use
}

func (c *PortConn) Read(p []byte) (int, error)  { return c.count(c.Conn.Read(p)) }
func (c *PortConn) Write(p []byte) (int, error) { return c.count(c.Conn.Write(p)) }

func (c *PortConn) count(n int, err error) (int, error) {
	if n > 0 {
		c.use.Touch()
	}
	return n, err
}
