package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/ids"
)

const (
	sandboxPrefix = "sbx_"
	// maxCandidates is how many matches of an ambiguous name are shown.
	maxCandidates = 5

	completionTimeout = 2 * time.Second
	maxCompletions    = 1000
)

// sandboxID is sandbox for a command that needs only the id. A whole one costs no request.
func (s *session) sandboxID(ref string) (string, error) {
	if ids.Has(strings.TrimSuffix(sandboxPrefix, "_"), ref) {
		return ref, nil
	}
	box, err := s.sandbox(ref)
	if err != nil {
		return "", err
	}
	return box.ID, nil
}

// sandbox finds a sandbox by its id, else its name, else a unique start of its id.
func (s *session) sandbox(ref string) (*apiv1.Sandbox, error) {
	start := strings.TrimPrefix(ref, sandboxPrefix)
	if start == "" {
		return nil, errors.New("the sandbox's name or id is empty")
	}
	if start != ref {
		if box, err := s.api.Sandbox(s.ctx, ref); !client.IsType(err, apiv1.ErrNotFound) {
			return box, err
		}
	}
	matches, err := client.Collect(s.api.Sandboxes(s.ctx, apiv1.SandboxFilter{Name: ref}))
	if err != nil {
		return nil, err
	}
	if len(matches) == 0 {
		for box, err := range s.api.Sandboxes(s.ctx, apiv1.SandboxFilter{}) {
			if err != nil {
				return nil, err
			}
			if strings.HasPrefix(box.ID, sandboxPrefix+start) {
				matches = append(matches, box)
			}
		}
	}
	switch len(matches) {
	case 0:
		return nil, fmt.Errorf("no sandbox has the name or id %q; 'amberbox ls' lists them", ref)
	case 1:
		return &matches[0], nil
	}
	var some []string
	for _, box := range matches[:min(len(matches), maxCandidates)] {
		some = append(some, box.ID)
	}
	return nil, fmt.Errorf("%q fits %d sandboxes; use an id, such as %s", ref, len(matches), strings.Join(some, ", "))
}

// completing offers the names that names returns for each item of a list.
func completing[T any](list func(*session) iter.Seq2[T, error], names func(T) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
		defer cancel()
		s := newSession(cmd)
		s.ctx = ctx
		if s.connect() != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		for item, err := range list(s) {
			if err != nil || len(offers) == maxCompletions {
				break
			}
			for _, name := range names(item) {
				if name != blank && strings.HasPrefix(name, typed) && name == printable(name) {
					offers = append(offers, name)
					break
				}
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

var (
	completeSandbox = completing(
		func(s *session) iter.Seq2[apiv1.Sandbox, error] { return s.api.Sandboxes(s.ctx, apiv1.SandboxFilter{}) },
		func(box apiv1.Sandbox) []string { return []string{orBlank(box.Name), box.ID} })
	completeSnapshot = completing(
		func(s *session) iter.Seq2[apiv1.Snapshot, error] {
			return withoutSteps(s.api.Snapshots(s.ctx, apiv1.SnapshotFilter{Status: []string{apiv1.SnapshotAvailable}}))
		},
		func(snapshot apiv1.Snapshot) []string { return []string{orBlank(snapshot.Name), snapshot.ID} })
	completeImage = completing(
		func(s *session) iter.Seq2[apiv1.Image, error] { return s.api.Images(s.ctx) },
		func(image apiv1.Image) []string { return []string{image.Name, image.ID} })
	completeGroup = completing(
		func(s *session) iter.Seq2[apiv1.Group, error] { return s.api.Groups(s.ctx) },
		func(group apiv1.Group) []string { return []string{group.Name, group.ID} })
)

// firstArg limits a completion to a command's first argument.
func firstArg(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

func oneOf(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

var completeFile = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)

// completedFlag adds a string flag whose values the shell can complete.
func completedFlag(cmd *cobra.Command, value *string, name, usage string, complete cobra.CompletionFunc) {
	cmd.Flags().StringVar(value, name, "", usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, complete))
}
