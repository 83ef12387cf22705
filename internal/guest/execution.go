package guest

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/wire"
)

// The exit codes that a shell, or timeout(1), would give.
const (
	exitTimeout       = 124
	exitNotExecutable = 126
	exitNotFound      = 127
	exitSignalBase    = 128
)

// timeoutStep is the unit in which running time is counted. The clock jumps when
// a sandbox is restored, and this is the most that a jump can count for.
const timeoutStep = 500 * time.Millisecond

// An execution is a command and its output. It outlives the call that started it.
type execution struct {
	id       string
	command  string
	created  time.Time
	terminal bool
	// dialogue is set if its input may depend on its output.
	dialogue bool
	origin   wire.Process
	// process is nil if the program could not be run.
	process *process
	stdin   input
	output  *output

	// result is set, and then done is closed, once all output is in.
	result atomic.Pointer[result]
	done   chan struct{}
}

type result struct {
	status   string
	exitCode int
	duration time.Duration
}

// start starts prog. If that is missing or cannot be run, the execution ends at
// once, as it would under a shell.
func (e *execution) start(procs *processes, prog *program, cmd *wire.Command) error {
	if prog.path == "" {
		e.fail(exitNotFound, prog.argv[0]+": command not found")
		return nil
	}
	stdio, err := openStreams(prog.user, cmd)
	if err != nil {
		return err
	}
	e.process, err = procs.spawn(prog, stdio.theirs)
	stdio.closeTheirs()
	if err != nil {
		stdio.closeOurs()
		return e.notStarted(prog, err)
	}
	if stdio.ours[0] != nil {
		e.stdin.open(stdio.ours[0], cmd.Stdin, cmd.OpenStdin || e.terminal)
	}
	if e.terminal {
		go e.supervise(cmd.Timeout(), e.output.captureTerminal(stdio.ours[1]))
	} else {
		go e.supervise(cmd.Timeout(), e.output.capture([2]*os.File(stdio.ours[1:])))
	}
	return nil
}

func openStreams(user account, cmd *wire.Command) (*stdio, error) {
	if cmd.Terminal != nil {
		return openTerminal(user, *cmd.Terminal)
	}
	return openStdio(user, len(cmd.Stdin) > 0 || cmd.OpenStdin)
}

// notStarted turns the error of a spawn into that of the call, or into a result.
func (e *execution) notStarted(prog *program, err error) error {
	errno, ok := err.(syscall.Errno) //nolint:errorlint // Only a bare errno is from the fork or the exec.
	switch {
	case !ok:
		return err
	case errno == syscall.EAGAIN || errno == syscall.ENOMEM || errno == syscall.EMFILE:
		return refuse(apiv1.ErrLimitExceeded, "the sandbox has too many processes; end some and try again")
	case errno == syscall.E2BIG:
		return refuse(apiv1.ErrTooLarge, "the command line or its env is too long; put it in a file or on stdin")
	case errno == syscall.ENOENT:
		e.fail(exitNotFound, prog.argv[0]+": "+errno.Error())
	default:
		e.fail(exitNotExecutable, prog.argv[0]+": "+errno.Error())
	}
	return nil
}

func (e *execution) fail(exitCode int, message string) {
	if e.terminal {
		e.output.write(0, []byte(message+"\r\n"))
	} else {
		e.output.write(1, []byte(message+"\n"))
	}
	e.finish(apiv1.ExecCompleted, exitCode)
}

func (e *execution) finish(status string, exitCode int) {
	e.result.Store(&result{status: status, exitCode: exitCode, duration: time.Since(e.created)})
	e.output.seal()
	close(e.done)
}

// supervise waits for the main process, and ends the execution with it.
func (e *execution) supervise(timeout time.Duration, finishOutput func()) {
	status, timedOut := e.wait(timeout)
	e.stdin.close()
	finishOutput()
	switch {
	case timedOut:
		e.finish(apiv1.ExecTimeout, exitTimeout)
	case status.Signaled():
		e.finish(apiv1.ExecKilled, exitSignalBase+int(status.Signal()))
	default:
		e.finish(apiv1.ExecCompleted, status.ExitStatus())
	}
}

func (e *execution) wait(timeout time.Duration) (status syscall.WaitStatus, timedOut bool) {
	if timeout <= 0 {
		return <-e.process.exited, false
	}
	for left := timeout; left > 0; left -= timeoutStep {
		select {
		case status := <-e.process.exited:
			return status, false
		case <-time.After(min(left, timeoutStep)):
		}
	}
	_ = e.process.killAll()
	return <-e.process.exited, true
}

func (e *execution) describe() apiv1.Execution {
	d := apiv1.Execution{
		ID: e.id, Command: e.command, CreatedAt: e.created.UTC(), Terminal: e.terminal,
		Status: apiv1.ExecRunning, DurationMS: time.Since(e.created).Milliseconds(),
	}
	if e.process != nil {
		d.PID = e.process.pid
	}
	if r := e.result.Load(); r != nil {
		d.Status, d.ExitCode, d.DurationMS = r.status, &r.exitCode, r.duration.Milliseconds()
	}
	return d
}

func (e *execution) attach(c *call) error {
	return e.watch(c, func() error { return nil })
}

// watch reports the execution as the call asks. It calls begin when no output can
// escape a follower any more.
func (e *execution) watch(c *call, begin func() error) error {
	at := &cursor{offsets: [2]int64{max(c.Offsets[0], 0), max(c.Offsets[1], 0)}}
	if e.terminal { // A rollback may have taken it back to before the offset.
		at.offsets[0] = min(at.offsets[0], e.output.end(0))
	}
	if c.Watch == wire.WatchFollow {
		defer e.output.hold(at)()
	}
	if err := begin(); err != nil {
		return err
	}
	switch c.Watch {
	case wire.WatchFollow:
		if err := errors.Join(c.SendJSON(wire.Message, e.describe()), c.Flush()); err != nil {
			return err
		}
		if err := e.output.follow(c.context(), c.Conn, at, e.dialogue); err != nil {
			return err
		}
	case wire.WatchEnd:
		ctx := c.context()
		select {
		case <-e.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	// The state is taken first, so that one which has ended comes with all its output.
	state := e.describe()
	if err := e.output.send(c.Conn, at); err != nil {
		return err
	}
	state.Truncated = at.skipped
	return c.SendJSON(wire.Message, state)
}

func (e *execution) checkRunning() error {
	if e.result.Load() != nil {
		return refuse(apiv1.ErrInvalidState, "execution %s has already ended", e.id)
	}
	return nil
}

func (e *execution) writeStdin(c *call) error {
	if err := e.checkRunning(); err != nil {
		return err
	}
	if err := e.stdin.write(c.BodyReader(), c.CloseStdin && !e.terminal); err != nil {
		return err
	}
	return c.SendEnd()
}

func (e *execution) signal(c *call) error {
	sig, err := parseSignal(c.Signal)
	if err == nil {
		err = e.deliver(sig)
	}
	if err != nil {
		return err
	}
	return c.SendEnd()
}

// deliver sends a signal. KILL also reaches what an ended command left behind,
// which may be too many processes for another command to start.
func (e *execution) deliver(sig syscall.Signal) error {
	switch ended := e.checkRunning(); {
	case ended == nil && sig == syscall.SIGKILL:
		return e.process.killAll()
	case ended == nil:
		return e.process.signal(sig)
	case sig == syscall.SIGKILL && e.process != nil && e.process.killCgroup():
		return nil
	default:
		return ended
	}
}

func parseSignal(name string) (syscall.Signal, error) {
	sig := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG"))
	if n, err := strconv.Atoi(name); err == nil {
		sig = syscall.Signal(n)
	}
	if sig < 1 || sig > lastSignal {
		return 0, invalid("unknown signal %.32q; give a name such as TERM or SIGINT, or a number from 1 to %d", name, lastSignal)
	}
	return sig, nil
}
