package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// signalTimeout bounds the delivery of one signal, so that a stuck server cannot block Ctrl-C.
const signalTimeout = 5 * time.Second

// commandFlags say how run and exec start their command.
type commandFlags struct {
	user, workdir                string
	timeoutMS                    *int64
	detach, interactive, noStdin bool
	tty                          bool
}

func (f *commandFlags) register(cmd *cobra.Command, detachUsage string) {
	cmd.Annotations = map[string]string{passesExitCode: ""}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.BoolVarP(&f.detach, "detach", "d", false, detachUsage)
	flags.StringVarP(&f.user, "user", "u", "", "run as this `user[:group]` (default: the image's)")
	flags.StringVarP(&f.workdir, "workdir", "w", "", "run in this `folder`")
	flags.Var(durationFlag{&f.timeoutMS, time.Millisecond}, "timeout", "end the command after this long, with exit code 124")
	flags.BoolVarP(&f.interactive, "interactive", "i", false, "pass stdin even from a terminal; with -d, keep it open for attach")
	flags.BoolVarP(&f.noStdin, "no-stdin", "n", false, "do not read stdin")
	cmd.MarkFlagsMutuallyExclusive("interactive", "no-stdin")
	flags.BoolVarP(&f.tty, "tty", "t", false, "run on a terminal, as shell does but with no detach key")
	cmd.MarkFlagsMutuallyExclusive("tty", "no-stdin")
}

func (f *commandFlags) request(argv []string, env map[string]string) apiv1.Exec {
	req := apiv1.Exec{Argv: argv, Env: env, User: f.user, Cwd: f.workdir, TimeoutMS: f.timeoutMS, Background: f.detach, OpenStdin: f.interactive}
	if f.tty {
		req.Terminal = &apiv1.TerminalSize{}
	}
	if req.TimeoutMS == nil {
		req.TimeoutMS = new(int64(0))
	}
	return req
}

func execCommand() *cobra.Command {
	var (
		command commandFlags
		env     envFlags
	)
	cmd := &cobra.Command{
		Use:   "exec [flags] SANDBOX -- COMMAND [ARG...]",
		Short: "Run a command in a sandbox",
		Long: `Run a command in a sandbox, which is resumed if it was suspended.

The command's output, exit code and piped stdin pass through, and so do SIGINT,
SIGTERM and SIGHUP; a third signal kills it. If amberbox itself fails, the exit
code is 125. No shell is involved unless you name one.`,
		Example: `  amberbox exec dev -- ls -l /workspace
  amberbox exec -u root dev -- bash -c 'apt-get update && apt-get install -y jq'
  amberbox exec -d dev -- python3 -m http.server`,
		ValidArgsFunction: firstArg(completeSandbox),
		// Flags may also stand between the sandbox and the command.
		Args: func(cmd *cobra.Command, args []string) error {
			if err := takes(1, many)(cmd, args); err != nil {
				return err
			}
			if err := cmd.Flags().Parse(args[1:]); err != nil {
				return usageError(cmd, err)
			}
			if cmd.Flags().Changed("help") {
				return pflag.ErrHelp
			}
			return takes(1, many)(cmd, cmd.Flags().Args())
		},
	}
	command.register(cmd, "leave the command running and print its id")
	env.register(cmd)
	return online(cmd, func(s *session, args []string) error {
		variables, err := env.read(s)
		if err != nil {
			return err
		}
		id, err := s.sandboxID(args[0])
		if err != nil {
			return err
		}
		req := command.request(s.flags.Args(), variables)
		if command.detach {
			execution, err := s.api.Exec(s.ctx, id, req)
			if err != nil {
				return err
			}
			return s.result(execution, execution.ID)
		}
		signals, release := catchSignals()
		defer release()
		return s.execute(id, req, &command, signals)
	})
}

// execute runs a command in the foreground, and returns its exit code as an error unless it is 0.
func (s *session) execute(sandboxID string, req apiv1.Exec, flags *commandFlags, signals <-chan os.Signal) error {
	if flags.tty {
		return (&console{session: s}).start(sandboxID, req, signals)
	}
	withStdin := flags.interactive || !flags.noStdin && !isTerminal(s.stdin) && !isNull(s.stdin)
	err := s.foreground(withStdin, signals, func(ctx context.Context, streams client.Streams) (*client.Process, error) {
		return s.api.Start(ctx, sandboxID, req, streams)
	})
	if errors.Is(err, exitCode(exitNotFound)) && strings.Contains(req.Argv[0], " ") {
		s.notef("amberbox: no shell splits the command; write it as separate arguments, or as bash -c '...'")
	}
	return err
}

// isNull reports whether a stream is the null device, whose end would cost a request to pass on.
func isNull(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok || runtime.GOOS == "windows" { // There, a pipe has no identity to tell it by.
		return false
	}
	info, err := file.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err == nil && nullErr == nil && os.SameFile(info, null)
}

// foreground stands in for the process that open returns, until that ends.
func (s *session) foreground(withStdin bool, signals <-chan os.Signal, open func(context.Context, client.Streams) (*client.Process, error)) error {
	ctx, giveUp := context.WithCancelCause(s.ctx)
	defer giveUp(nil)
	streams := client.Streams{Stdout: s.stdout, Stderr: s.stderr}
	var captured capture
	if s.json {
		streams.Stdout, streams.Stderr = &captured.stdout, &captured.stderr
	}
	if withStdin {
		streams.Stdin = s.stdin
	}

	// A signal that comes before the command has started is delivered once it has.
	var early os.Signal
	process, err := await(func() (*client.Process, error) { return open(ctx, streams) }, signals, func(sig os.Signal) {
		if early != nil {
			giveUp(signalExit(sig))
		}
		early = sig
	})
	if err != nil {
		return err
	}
	count := 0
	forward := func(sig os.Signal) {
		if count++; count < insistence {
			s.signal(process, forwarded[sig])
			return
		}
		s.signal(process, "KILL")
		giveUp(signalExit(sig))
	}
	if early != nil {
		forward(early)
	}
	result, err := await(process.Wait, signals, forward)
	if errors.Is(err, syscall.EPIPE) && !errors.Is(err, context.Cause(ctx)) {
		s.signal(process, "PIPE")
		return signalExit(syscall.SIGPIPE)
	}
	if err != nil {
		return err
	}
	if s.json {
		if err := s.printJSON(captured.into(*result)); err != nil {
			return err
		}
	}
	return s.outcome(result)
}

// signal signals a process, which may have ended meanwhile.
func (s *session) signal(process *client.Process, name string) {
	ctx, cancel := context.WithTimeout(s.ctx, signalTimeout)
	defer cancel()
	if err := s.api.Signal(ctx, process.SandboxID, process.ID, name); err != nil && !client.IsType(err, apiv1.ErrInvalidState) {
		s.notef("amberbox: send SIG%s: %v", name, err)
	}
}

// outcome turns the end of a command into the end of amberbox.
func (s *session) outcome(result *apiv1.Execution) error {
	if result.Truncated {
		s.notef("amberbox: part of the output is missing; the sandbox keeps only so much of what nobody reads")
	}
	if result.Status == apiv1.ExecTimeout {
		s.notef("amberbox: the command timed out")
	}
	switch {
	case result.ExitCode == nil:
		return fmt.Errorf("the sandbox ended while the command ran; 'amberbox events %s' says why", result.SandboxID)
	case *result.ExitCode != 0:
		return exitCode(*result.ExitCode)
	}
	return nil
}
