package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/template"
)

// defaultReadySeconds is how long a build waits for its ready command.
const defaultReadySeconds = 60

// buildFlags describe a template and its build.
type buildFlags struct {
	req          template.Request
	file         string
	args         []string
	settings     settingFlags
	network      policyFlags
	readySeconds *int64
}

func buildCommand() *cobra.Command {
	var f buildFlags
	cmd := &cobra.Command{
		Use:   "build --name NAME [FOLDER]",
		Short: "Build a template from a Dockerfile and print its snapshot's id",
		Long: `Build a template from a Dockerfile and print its snapshot's id.

A template is a named snapshot that does not expire. The Dockerfile may have one
FROM, which names an image or a template, and RUN, COPY, ENV, WORKDIR, USER and
ARG. COPY reads from FOLDER, by default the present one. Steps are cached.

The policy, timers and size are those of the template's sandboxes. The steps run
under the policy that the --build- flags give, else under the group's default.
Only they get --env and --secret.`,
		Example: `  amberbox build --name app --build-allow pypi.org,files.pythonhosted.org --network deny_all
  amberbox build --name web --start-command 'npm start' --ready-command 'curl -f localhost:3000' ./web
  amberbox run --from app -- pytest`,
		Args: takes(0, 1), ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	f.register(cmd)
	return online(cmd, func(s *session, args []string) error {
		req, err := f.read(s, append(args, ".")[0])
		if err != nil {
			return err
		}
		defer req.Context.Close()
		if err := s.ensureServer(); err != nil {
			return err
		}
		made, err := s.build(req)
		if err != nil {
			return err
		}
		return s.result(made, made.ID)
	})
}

func (f *buildFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.file, "file", "f", "", "the Dockerfile's `path`, or - for stdin (default FOLDER/Dockerfile)")
	cobra.CheckErr(cmd.MarkFlagFilename("file"))
	flags.StringArrayVar(&f.args, "build-arg", nil, "give an ARG its value: `KEY=VALUE`, or KEY from your environment (repeatable)")
	f.network.register(cmd, "build-")
	flags.BoolVar(&f.req.NoCache, "no-cache", false, "run every step again")
	flags.StringVar(&f.req.StartCommand, "start-command", "", "run a shell `command`, and capture the template with it running")
	flags.StringVar(&f.req.ReadyCommand, "ready-command", "", "before that capture, repeat a shell `command` until it succeeds")
	flags.Var(seconds(&f.readySeconds), "ready-timeout", "give up on the ready command after this long; 0 for never (default 1m)")
	completedFlag(cmd, &f.req.Size, "size", "the `size`: small (the default), medium, large, or one of the operator's", oneOf("small", "medium", "large"))
	completedFlag(cmd, &f.req.Group, "group", "build it in and for this `group`", completeGroup)
	f.settings.register(cmd, "timeout")
	flags.Lookup("name").Usage = "the template's `name` (required)"
	flags.Lookup("label").Usage = "set metadata `KEY=VALUE` on the build's sandboxes (repeatable)"
	cobra.CheckErr(cmd.MarkFlagRequired("name"))
}

// read returns the request, whose Context the caller closes.
func (f *buildFlags) read(s *session, folder string) (req template.Request, err error) {
	req = f.req
	switch {
	case req.ReadyCommand != "" && req.StartCommand == "":
		return req, errors.New("--ready-command needs --start-command")
	case f.readySeconds != nil && req.ReadyCommand == "":
		return req, errors.New("--ready-timeout needs --ready-command")
	}
	given, settingsErr := f.settings.read(s)
	if req.Network, err = f.network.read(s); cmp.Or(settingsErr, err) != nil {
		return req, cmp.Or(settingsErr, err)
	}
	req.Name, req.Restrictions, req.Env, req.Secrets, req.Metadata = given.Name, given.Restrictions, given.Env, given.Secrets, given.Metadata
	req.ReadyTimeout = time.Duration(*cmp.Or(f.readySeconds, new(int64(defaultReadySeconds)))) * time.Second
	req.Args, req.Output, req.Notef = buildArgs(f.args), s.stderr, s.notef

	file := cmp.Or(f.file, filepath.Join(folder, "Dockerfile"))
	text, err := s.readTextFile(file)
	if err != nil {
		return req, fmt.Errorf("%s: %w\nName the build's folder, and the Dockerfile with -f if it is elsewhere", file, err)
	}
	if req.Dockerfile, err = template.Parse(text); err != nil {
		return req, fmt.Errorf("%s cannot be built:\n%w", file, err)
	}
	ignore, err := s.readTextFile(file + ".dockerignore")
	if errors.Is(err, fs.ErrNotExist) {
		ignore, err = s.readTextFile(filepath.Join(folder, ".dockerignore"))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return req, fmt.Errorf(".dockerignore: %w", err)
	}
	req.Context, err = template.OpenContext(folder, ignore)
	return req, err
}

// buildArgs reads --build-arg. As with docker, a KEY that the environment lacks keeps its default.
func buildArgs(pairs []string) map[string]string {
	args := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			value, ok = os.LookupEnv(key)
		}
		if ok {
			args[key] = value
		}
	}
	return args
}

// build runs a build. A signal cancels it, and a second one ends the wait for it to clean up.
func (s *session) build(req template.Request) (*apiv1.Snapshot, error) {
	signals, release := catchSignals()
	defer release()
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	made, err := await(func() (*apiv1.Snapshot, error) { return template.Build(ctx, s.api, req) }, signals, func(sig os.Signal) {
		release()
		s.notef("Stopping the build. Interrupt again to leave at once.")
		cancel(signalExit(sig))
	})
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return made, err
}

// withoutSteps leaves the cached steps of builds out of a list.
func withoutSteps(snapshots iter.Seq2[apiv1.Snapshot, error]) iter.Seq2[apiv1.Snapshot, error] {
	return func(yield func(apiv1.Snapshot, error) bool) {
		for snapshot, err := range snapshots {
			if !template.IsStep(snapshot) && !yield(snapshot, err) {
				return
			}
		}
	}
}
