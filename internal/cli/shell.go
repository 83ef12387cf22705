package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

const (
	defaultDetachKey = "ctrl-]"
	endOfInput       = "\x04"
	// plainScreen undoes what a full-screen program has set: the other screen, a
	// hidden cursor, colours, and the reports of pastes, focus and the mouse.
	plainScreen = "\x1b[?1047l\x1b[?25h\x1b[m\x1b[?1l\x1b>\x1b[?2004l\x1b[?1004l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[999B\r\n"
)

var (
	errDetached = errors.New("detached")
	// question matches the sequences that a terminal answers as if with keys.
	question = regexp.MustCompile(`\x1b\[[>=?]?[0-9;]*([cn]|\$p)|\x1b\[>0?q|\x1b\][0-9;]+\?(\a|\x1b\\)|\x1bP[+$]q[^\x1b]*\x1b\\`)
)

func shellCommand() *cobra.Command {
	var (
		req apiv1.Exec
		env envFlags
	)
	cmd := &cobra.Command{
		Use:   "shell [flags] SANDBOX [-- COMMAND [ARG...]]",
		Short: "Open a terminal in a sandbox",
		Long: `Open a terminal in a sandbox, with a login shell or the given command.

An idle terminal lets the sandbox suspend, and the next key wakes it. If the
connection breaks, the terminal reconnects. Ctrl-] detaches and leaves it
running. The exit code is the command's, or 125 if amberbox itself fails.`,
		Example: `  amberbox shell dev
  amberbox shell -u root dev -- top
  amberbox shell --attach dev`,
		Args: takes(1, many), ValidArgsFunction: firstArg(completeSandbox),
		Annotations: map[string]string{passesExitCode: ""},
	}
	flags := cmd.Flags()
	attach := flags.BoolP("attach", "a", false, "return to the newest running terminal, or to the one whose id follows SANDBOX")
	detachKey := flags.String("detach-key", defaultDetachKey, "the `key` that detaches, from ctrl-a to ctrl-_, or none")
	flags.StringVarP(&req.User, "user", "u", "", "run as this `user[:group]` (default: the image's)")
	flags.StringVarP(&req.Cwd, "workdir", "w", "", "run in this `folder`")
	env.register(cmd)
	return online(cmd, func(s *session, args []string) (err error) {
		c := console{session: s, replay: *attach}
		if c.detachKey, err = parseKey(*detachKey); err != nil {
			return err
		}
		if req.Env, err = env.read(s); err != nil {
			return err
		}
		if *attach && (len(args) > 2 || req.User+req.Cwd != "" || len(req.Env) > 0) {
			return errors.New("--attach returns to a running terminal, so it takes no command, user, folder or env")
		}
		box, err := s.sandbox(args[0])
		if err != nil {
			return err
		}
		signals, release := catchSignals()
		defer release()
		if !*attach {
			req.Argv = args[1:]
			return c.start(box.ID, req, signals)
		}
		id, err := s.runningTerminal(box.ID, strings.Join(args[1:], ""))
		if err != nil {
			return err
		}
		return c.run(signals, func(ctx context.Context) (*client.Terminal, error) { return s.api.AttachTerminal(ctx, box.ID, id, 0) })
	})
}

// parseKey returns what a key such as ctrl-] sends, or nothing for none.
func parseKey(name string) ([]byte, error) {
	key, isControl := strings.CutPrefix(strings.ToUpper(name), "CTRL-")
	switch {
	case name == "none":
		return nil, nil
	case !isControl || len(key) != 1 || key[0] < 'A' || key[0] > '_':
		return nil, fmt.Errorf("--detach-key %q is not a key such as ctrl-q or %s, nor none", name, defaultDetachKey)
	}
	return []byte{key[0] - '@'}, nil
}

// runningTerminal returns the newest running terminal whose id starts with prefix.
func (s *session) runningTerminal(sandboxID, prefix string) (string, error) {
	for e, err := range s.api.Executions(s.ctx, sandboxID) {
		if err != nil || e.Terminal && e.Status == apiv1.ExecRunning && strings.HasPrefix(e.ID, prefix) {
			return e.ID, err
		}
	}
	return "", fmt.Errorf("no such terminal is running; 'amberbox executions %s' lists the commands", sandboxID)
}

// A console joins the user's terminal to one in a sandbox.
type console struct {
	*session
	detachKey []byte
	// replay is set if the output begins with what was shown before.
	replay bool
	typed  atomic.Bool
}

// size returns the size of the user's terminal, or zero if there is none.
func (s *session) size() (size apiv1.TerminalSize) {
	if file, ok := s.stdout.(*os.File); ok && isTerminal(file) {
		size.Cols, size.Rows, _ = term.GetSize(int(file.Fd()))
	}
	return size
}

func (c *console) start(sandboxID string, req apiv1.Exec, signals <-chan os.Signal) error {
	req.Terminal = new(c.size())
	return c.run(signals, func(ctx context.Context) (*client.Terminal, error) { return c.api.StartTerminal(ctx, sandboxID, req) })
}

// run stands in for the terminal that open returns, until that ends or the user leaves it.
func (c *console) run(signals <-chan os.Signal, open func(context.Context) (*client.Terminal, error)) error {
	if c.json {
		return errors.New("a terminal has no --json")
	}
	ctx, leave := context.WithCancelCause(c.ctx)
	defer leave(nil)
	terminal, err := await(func() (*client.Terminal, error) {
		terminal, err := open(ctx)
		if err != nil {
			return nil, err
		}
		defer terminal.Close()
		return terminal, c.relay(ctx, terminal, leave)
	}, signals, func(sig os.Signal) { leave(signalExit(sig)) })
	switch {
	case errors.Is(err, errDetached):
		c.notef("Detached. Return with: amberbox shell --attach %s %s", terminal.SandboxID, terminal.ID)
		return nil
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	}
	result := *terminal.Result()
	result.Truncated = result.Truncated && !c.replay
	return c.outcome(&result)
}

// relay copies keys, sizes and output, with the user's terminal in raw mode.
func (c *console) relay(ctx context.Context, terminal *client.Terminal, leave func(error)) error {
	if file, ok := c.stdin.(*os.File); ok && isTerminal(file) {
		state, err := term.MakeRaw(int(file.Fd()))
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(int(file.Fd()), state) }()
		go c.relayKeys(terminal, leave)
	} else {
		go func() { _, _ = io.Copy(terminal, io.MultiReader(c.stdin, strings.NewReader(endOfInput))) }()
	}
	if !isTerminal(c.stdout) {
		_, err := io.Copy(c.stdout, terminal)
		return err
	}
	go c.relaySize(ctx, terminal)
	_, err := io.Copy(c, terminal)
	if err != nil {
		fmt.Fprint(c.stdout, plainScreen)
	}
	return err
}

// Write shows output. Until the user has typed, a replay loses its questions,
// whose answers nobody waits for any more.
func (c *console) Write(p []byte) (int, error) {
	shown := p
	if c.replay && !c.typed.Load() {
		shown = question.ReplaceAll(p, nil)
	}
	_, err := c.stdout.Write(shown)
	return len(p), err
}

// relayKeys reads ahead of the terminal, so that the user can detach while the server is away.
func (c *console) relayKeys(terminal io.Writer, leave func(error)) {
	const keysAhead = 1024
	queue := make(chan []byte, keysAhead)
	defer close(queue)
	go func() {
		for keys := range queue {
			_, _ = terminal.Write(keys) // Reading says why it has ended.
		}
	}()
	for buf := make([]byte, 32<<10); ; {
		n, err := c.stdin.Read(buf)
		if err != nil {
			return
		}
		// The key comes alone; in a paste it is only data.
		if n > 0 && bytes.Equal(buf[:n], c.detachKey) {
			leave(errDetached)
			return
		}
		c.typed.Store(true)
		queue <- bytes.Clone(buf[:n])
	}
}

func (c *console) relaySize(ctx context.Context, terminal *client.Terminal) {
	resized := make(chan os.Signal, 1)
	notifyResize(resized)
	defer signal.Stop(resized)
	for terminal.Resize(c.size()) == nil {
		select {
		case <-resized:
		case <-ctx.Done():
			return
		}
	}
}
