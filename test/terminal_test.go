package test

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
)

// screen is a terminal with all that it has shown.
type screen struct {
	*client.Terminal
	t     *testing.T
	ended chan error

	mu    sync.Mutex
	shown strings.Builder
}

func watchScreen(t *testing.T, terminal *client.Terminal, err error) *screen {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { terminal.Close() })
	s := &screen{Terminal: terminal, t: t, ended: make(chan error, 1)}
	go func() {
		_, err := io.Copy(s, terminal)
		s.ended <- err
	}()
	return s
}

func (b box) terminal(req apiv1.Exec) *screen {
	terminal, err := b.api.StartTerminal(b.t.Context(), b.ID, req)
	return watchScreen(b.t.(*testing.T), terminal, err)
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown.Write(p)
}

func (s *screen) text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown.String()
}

// expect types keys, and waits for a text to follow.
func (s *screen) expect(keys, text string) {
	s.t.Helper()
	from := len(s.text())
	_, err := io.WriteString(s.Terminal, keys)
	require.NoError(s.t, err)
	eventually(s.t, fmt.Sprintf("%q shows %q", keys, text), func() bool { return strings.Contains(s.text()[from:], text) })
}

func TestTerminalHasSizeAndJobControl(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	s := b.terminal(apiv1.Exec{Terminal: &apiv1.TerminalSize{Rows: 30, Cols: 100}, Env: map[string]string{"WORD": "amber"}})
	s.expect("echo $WORD $(whoami) $TERM $(stty size)\r", "amber user xterm-256color 30 100")
	require.NoError(t, s.Resize(apiv1.TerminalSize{Rows: 50, Cols: 132}))
	s.expect("stty size\r", "50 132")

	s.expect("sh -c 'echo $((6*7)); exec sleep 1000'\r", "42")
	s.expect("\x1a", "Stopped")
	s.expect("fg\r", "sleep 1000")
	eventually(t, "the job runs again", func() bool { return strings.HasPrefix(b.sh("ps -o stat= -C sleep"), "S") })
	s.expect("\x03", "$ ")
	s.expect("echo code $?\r", "code 130")

	s.expect("exit 7\r", "logout")
	require.NoError(t, <-s.ended)
	assert.Equal(t, new(7), s.Result().ExitCode)
}

func TestIdleTerminalSleepsAndAKeyWakesIt(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	s := b.terminal(apiv1.Exec{})
	s.expect("kept=$((40+2)); echo set $kept\r", "set 42")
	_, err := b.api.UpdateSandbox(t.Context(), b.ID, apiv1.UpdateSandbox{Restrictions: apiv1.Restrictions{IdleTimeoutSeconds: new(int64(1))}})
	require.NoError(t, err)
	b.awaitStatus(apiv1.Suspended)
	s.expect("echo still $kept\r", "still 42")

	// Output is activity, so the terminal of a busy command is never suspended.
	s.expect("echo from $((1+1))\r", "from 2")
	before := len(b.eventsOfType(apiv1.EventSuspended))
	s.expect("for i in $(seq 12); do echo tick $i; sleep 0.25; done\r", "tick 12")
	assert.Len(t, b.eventsOfType(apiv1.EventSuspended), before)

	s.Close()
	b.suspendNow()
	terminal, err := b.api.AttachTerminal(t.Context(), b.ID, s.ID, 0)
	again := watchScreen(t, terminal, err)
	again.expect("echo again $kept\r", "again 42")
	assert.Equal(t, 1, strings.Count(again.text(), "still 42"), "the earlier output comes once")
}

func TestTerminalRefusals(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	_, err := b.api.AttachTerminal(t.Context(), b.ID, b.exec(apiv1.Exec{Command: "sleep 1000", Background: true}).ID, 0)
	assert.Contains(t, requireRefusal(t, err, http.StatusBadRequest, apiv1.ErrInvalidRequest), "has no terminal")
	_, err = b.api.AttachTerminal(t.Context(), b.ID, "exe_missing", 0)
	requireRefusal(t, err, http.StatusNotFound, apiv1.ErrNotFound)
	assert.Contains(t, curl(t, shared(t), "GET /v1/sandboxes/"+b.ID+"/terminal", "").errorField("message"), "WebSocket")

	s := b.terminal(apiv1.Exec{})
	s.expect("echo $((6*7))\r", "42")
	b.remove()
	assert.Error(t, <-s.ended)
}

func TestShellInTmux(t *testing.T) {
	t.Parallel()
	b, u := newBox(t), cliAdmin(t, shared(t))
	tmux := func(args ...string) string {
		t.Helper()
		cmd := exec.Command("tmux", append([]string{"-S", filepath.Join(u.home, "tmux")}, args...)...)
		cmd.Env = append(u.env, "SHELL=/bin/sh", "AMBERBOX="+testbed.Binary())
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	expect := func(text string, keys ...string) {
		t.Helper()
		tmux(append([]string{"send-keys"}, keys...)...)
		eventually(t, fmt.Sprintf("%q shows %q", keys, text), func() bool { return strings.Contains(tmux("capture-pane", "-p"), text) })
	}
	tmux("new-session", "-d", "-x", "90", "-y", "30")
	defer tmux("kill-server")

	expect("user@amberbox", "$AMBERBOX shell "+b.ID, "Enter")
	expect("30 90", "stty size", "Enter")
	tmux("resize-window", "-x", "120", "-y", "40")
	eventually(t, "the size arrives", func() bool { return b.sh("stty -F /dev/pts/0 size") == "40 120\n" })
	expect("%CPU", "top", "Enter")
	expect("Detached", "C-]")
	b.suspendNow()
	expect("%CPU", "clear; $AMBERBOX shell --attach "+b.ID+"; echo left with $?", "Enter")
	tmux("send-keys", "q")
	eventually(t, "top ends", func() bool { return *b.exec(apiv1.Exec{Command: "pgrep -x top"}).ExitCode == 1 })
	expect("left with 3", "exit 3", "Enter")
}
