package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
)

// removeTimeout bounds the removal of a run's sandbox.
const removeTimeout = 30 * time.Second

func runCommand() *cobra.Command {
	var (
		create  createFlags
		command commandFlags
	)
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command in a new sandbox, and remove the sandbox",
		Long: `Run a command in a new sandbox, and remove the sandbox.

The command's output, exit code and piped stdin pass through. If amberbox itself
fails, the exit code is 125. With no server up and none configured elsewhere, it
starts one on this host, through sudo if you are not root.`,
		Example: `  amberbox run -- python3 -c 'print(6 * 7)'
  amberbox run --network deny_all -- python3 - < untrusted.py
  amberbox run --allow api.example.com -e TOKEN -- bash -c 'curl -u "$TOKEN" https://api.example.com'
  amberbox run --keep --name dev -- git clone https://example.com/app.git`,
		Args: takes(1, many),
	}
	keep := cmd.Flags().Bool("keep", false, "keep the sandbox afterwards")
	cmd.Flags().Bool("rm", false, "remove the sandbox afterwards, which is the default")
	command.register(cmd, "keep the sandbox, leave the command running and print the sandbox's id")
	create.register(cmd, "sandbox-timeout")
	cmd.MarkFlagsMutuallyExclusive("rm", "keep")
	cmd.MarkFlagsMutuallyExclusive("rm", "detach")
	return online(cmd, func(s *session, argv []string) error {
		req, err := create.read(s)
		if err != nil {
			return err
		}
		if err := s.ensureServer(); err != nil {
			return err
		}
		if err := s.ensureImage(req.Image); err != nil {
			return err
		}
		signals, release := catchSignals()
		defer release()
		box, err := s.createUnlessInterrupted(req, signals)
		if err != nil {
			return err
		}
		if command.detach {
			if _, err := s.api.Exec(s.ctx, box.ID, command.request(argv, nil)); err != nil {
				return s.discard(box.ID, err)
			}
			return s.result(box, box.ID)
		}
		err = s.execute(box.ID, command.request(argv, nil), &command, signals)
		if *keep {
			s.notef("Kept sandbox %s", box.ID)
			return err
		}
		return s.discard(box.ID, err)
	})
}

// createUnlessInterrupted creates a sandbox. After a signal it still waits for
// the sandbox, to remove it; a second signal ends that wait.
func (s *session) createUnlessInterrupted(req apiv1.CreateSandbox, signals <-chan os.Signal) (*apiv1.Sandbox, error) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	var interrupted error
	box, err := await(func() (*apiv1.Sandbox, error) { return s.api.CreateSandbox(ctx, req) }, signals, func(sig os.Signal) {
		if interrupted != nil {
			cancel()
		}
		interrupted = signalExit(sig)
	})
	switch {
	case interrupted == nil:
		return box, err
	case err != nil:
		return nil, interrupted
	}
	return nil, s.discard(box.ID, interrupted)
}

// discard removes a run's sandbox and returns the run's outcome, unless the removal fails too.
func (s *session) discard(id string, outcome error) error {
	ctx, cancel := context.WithTimeout(s.ctx, removeTimeout)
	defer cancel()
	_, err := s.api.DeleteSandbox(ctx, id)
	if err == nil {
		return outcome
	}
	s.notef("amberbox: sandbox %s is left behind; remove it with 'amberbox rm %[1]s'", id)
	if _, isCode := errors.AsType[exitCode](outcome); isCode || outcome == nil {
		return fmt.Errorf("remove the sandbox: %w", err)
	}
	return outcome
}
