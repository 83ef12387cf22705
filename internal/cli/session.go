package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// session is one run of a command: its streams, and its server once connected.
type session struct {
	ctx            context.Context
	flags          *pflag.FlagSet
	stdin          io.Reader
	stdout, stderr io.Writer
	json           bool

	config client.Config
	api    *client.Client
}

func newSession(cmd *cobra.Command) *session {
	s := &session{ctx: cmd.Context(), flags: cmd.Flags(), stdin: cmd.InOrStdin(), stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
	s.json, _ = s.flags.GetBool("json")
	return s
}

// offline makes run the work of cmd, which gains --json.
func offline(cmd *cobra.Command, run func(*session, []string) error) *cobra.Command {
	cmd.Flags().Bool("json", false, "print the result as JSON")
	cmd.Flags().SortFlags = false
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := refuseEmptyFlags(cmd.Flags()); err != nil {
			return err
		}
		s := newSession(cmd)
		return s.explain(run(s, args))
	}
	return cmd
}

// online is offline for a command that calls the configured server.
func online(cmd *cobra.Command, run func(*session, []string) error) *cobra.Command {
	return offline(cmd, func(s *session, args []string) error {
		if err := s.connect(); err != nil {
			return err
		}
		return run(s, args)
	})
}

// refuseEmptyFlags keeps an unset shell variable, as in --from "$SNAPSHOT" or
// --network "$TYPE", from selecting a default that may be wider.
func refuseEmptyFlags(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		empty := flag.Value.Type() == "string" && flag.Value.String() == ""
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			empty = len(list.GetSlice()) == 0 || slices.Contains(list.GetSlice(), "")
		}
		if empty {
			err = fmt.Errorf("--%s needs a value, and was given an empty one", flag.Name)
		}
	})
	return err
}

// connect picks the server and the key. It sends no request.
func (s *session) connect() error {
	cfg, err := client.LoadConfig()
	if err != nil {
		return err
	}
	local := thisHost()
	if local.replaces(cfg.URL) {
		cfg = client.Config{URL: local.url(), APIKey: keyFromEnv()}
	}
	if err := s.use(cfg); err != nil || cfg.APIKey != "" || s.api.URL() != local.url() {
		return err
	}
	cfg.APIKey, _ = local.readKey() // Only root can; others are told how to log in when a call fails.
	return s.use(cfg)
}

func (s *session) use(cfg client.Config) (err error) {
	s.config = cfg
	s.api, err = client.New(cfg)
	return err
}

// explain adds the way out to an error that the configuration caused.
func (s *session) explain(err error) error {
	if err == nil || s.api == nil {
		return err
	}
	local := thisHost()
	isLocal := s.api.URL() == local.url()
	switch {
	case client.IsUnreachable(err) && isLocal:
		return fmt.Errorf("no server is running at %s\nStart one with 'amberbox run -- true', or name another with 'amberbox login --url URL'", s.api.URL())
	case client.IsUnreachable(err):
		return fmt.Errorf("cannot reach the server at %s: %w", s.api.URL(), cmp.Or(errors.Unwrap(err), err))
	case !client.IsType(err, apiv1.ErrUnauthorized):
		return err
	case keyFromEnv() != "":
		return fmt.Errorf("%w\nCheck %s", err, client.EnvAPIKey)
	case isLocal:
		return fmt.Errorf("%w\nLog in with: sudo cat %s | amberbox login", err, local.keyFile())
	}
	return fmt.Errorf("%w\nLog in with: amberbox login --url %s", err, s.api.URL())
}

// each calls do for every argument, going on after failures, and joins them.
func each(args []string, do func(arg string) error) error {
	var errs []error
	for _, arg := range args {
		err := do(arg)
		if client.IsUnreachable(err) || client.IsType(err, apiv1.ErrUnauthorized) {
			return err
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// given returns value if the user gave its flag, and nil otherwise.
func given[T any](flags *pflag.FlagSet, name string, value T) *T {
	if !flags.Changed(name) {
		return nil
	}
	return &value
}

// needChange refuses an update whose flags name nothing to change.
func (s *session) needChange() error {
	if n := s.flags.NFlag(); n == 0 || n == 1 && s.flags.Changed("json") {
		return errors.New("name something to change; --help lists the flags")
	}
	return nil
}
