// Package template builds templates: named, lasting snapshots that are made
// from a Dockerfile. It is only a client of the API.
//
// Each step runs in a sandbox of its own, which starts from the snapshot of the
// step before. So a step sees only the disk, whether the one before it ran or
// was cached, and no process or setting of the build reaches the template.
package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

const (
	// stepSeconds limits one step, unless the plan allows less.
	stepSeconds = 24 * 60 * 60
	// orphanSeconds is how long the sandbox of a killed build idles, and then how long it is kept.
	orphanSeconds = 5 * 60
	// settleTimeout bounds a call that goes on after a build is cancelled.
	settleTimeout = 2 * time.Minute
)

// Request describes a template and its build.
type Request struct {
	Name       string
	Dockerfile *Dockerfile
	Context    *Context
	Group      string

	// These are for the template's sandboxes. What is left out takes its
	// default, or the value of the template that FROM names.
	Size         string
	Restrictions apiv1.Restrictions

	// StartCommand makes a runtime template, which is captured once
	// ReadyCommand succeeds, if there is one. A ReadyTimeout of 0 is none.
	StartCommand string
	ReadyCommand string
	ReadyTimeout time.Duration

	// These are for the steps alone. Network defaults to the group's default.
	Network  *apiv1.NetworkPolicy
	Args     map[string]string
	Env      map[string]string
	Secrets  []string
	Metadata map[string]string
	NoCache  bool

	// Output gets what the commands print, and Notef the progress, line by line.
	Output io.Writer
	Notef  func(format string, args ...any)
}

type builder struct {
	Request
	api     *client.Client
	limits  apiv1.Plan
	caching bool
	// skew is at most how far the server's clock is ahead.
	skew time.Duration

	// The next sandbox starts from the snapshot, or else the image.
	image, snapshot string
	// passing is whether that snapshot is kept only for the next sandbox.
	passing bool
}

// Build makes a template, which supersedes the earlier ones of its name. However
// it ends, also if ctx is cancelled, it leaves no sandbox.
func Build(ctx context.Context, api *client.Client, req Request) (*apiv1.Snapshot, error) {
	if req.Name == "" || strings.HasPrefix(req.Name, cachePrefix) {
		return nil, fmt.Errorf("a template needs a name that does not start with %s", cachePrefix)
	}
	s, from, err := begin(req.Dockerfile, req.Args)
	if err != nil {
		return nil, err
	}
	b := &builder{Request: req, api: api}
	defer b.dropPassing(ctx)
	if err := b.readTerms(ctx); err != nil {
		return nil, err
	}
	b.Notef("FROM %s", from)
	base, err := b.findBase(ctx, from)
	if err != nil {
		return nil, err
	}
	s.image, s.defaults = base.image, base.settings.Defaults
	s.defaults.Env = withoutMark(s.defaults.Env)
	steps, err := plan(ctx, req.Dockerfile.body, s, req.Context, base.key)
	if err != nil {
		return nil, err
	}
	for _, name := range s.unused() {
		b.Notef("No ARG declares %s, so its value is not used.", name)
	}
	if err := b.runSteps(ctx, steps); err != nil {
		return nil, err
	}
	base.settings.Defaults = s.defaults
	return b.publish(ctx, base.settings)
}

// readTerms learns what the plan and the group allow.
func (b *builder) readTerms(ctx context.Context) error {
	account, err := b.api.Account(ctx)
	if err != nil {
		return err
	}
	b.limits, b.caching = account.Limits, roomy(account.Limits)
	if !b.caching {
		b.Notef("The plan keeps only %d snapshots, so the steps are not cached.", b.limits.Snapshots)
	}
	group, err := b.findGroup(ctx, account)
	if err != nil {
		return err
	}
	// Every step names its policy, or it would inherit that of the build which cached the step before.
	b.Group, b.Network = group.ID, cmp.Or(b.Network, group.DefaultNetworkPolicy, &apiv1.NetworkPolicy{Type: apiv1.AllowAll})
	return nil
}

func (b *builder) findGroup(ctx context.Context, account *apiv1.Account) (*apiv1.Group, error) {
	group, err := b.api.Group(ctx, cmp.Or(b.Group, account.DefaultGroupID))
	if b.Group == "" && client.IsType(err, apiv1.ErrNotFound) { // The key is bound to another, which is all that it sees.
		for own, err := range b.api.Groups(ctx) {
			return &own, err
		}
	}
	return group, err
}

// runSteps runs the steps after the last one that is cached.
func (b *builder) runSteps(ctx context.Context, steps []step) error {
	cached, err := b.resume(ctx, steps)
	if err != nil {
		return err
	}
	for i, s := range steps {
		if i < cached {
			b.Notef("[%d/%d] %s (cached)", i+1, len(steps), s)
			continue
		}
		b.Notef("[%d/%d] %s", i+1, len(steps), s)
		req := b.request(b.Network, s.defaults)
		req.Secrets = b.Secrets
		err := b.withSandbox(ctx, req, func(box *apiv1.Sandbox) error {
			if err := s.apply(ctx, b, box.ID); err != nil {
				return err
			}
			return b.keep(ctx, box.ID, s.key)
		})
		if err != nil {
			return s.blame(err)
		}
	}
	return nil
}

// request describes a sandbox of the build, which inherits nothing but the
// disk. Its timers remove it if the build is killed.
func (b *builder) request(policy *apiv1.NetworkPolicy, defaults apiv1.Defaults) apiv1.CreateSandbox {
	return apiv1.CreateSandbox{Overrides: apiv1.Overrides{Defaults: &defaults, Restrictions: apiv1.Restrictions{
		NetworkPolicy:      policy,
		TimeoutSeconds:     new(min(stepSeconds, cmp.Or(b.limits.MaxTimeoutSeconds, stepSeconds))),
		OnTimeout:          new(apiv1.OnTimeoutTerminate),
		IdleTimeoutSeconds: new(int64(orphanSeconds)),
		RetentionSeconds:   new(int64(orphanSeconds)),
		AutoResume:         new(true),
	}}}
}

// withSandbox runs work in a new sandbox on the disk so far, and then removes it.
func (b *builder) withSandbox(ctx context.Context, req apiv1.CreateSandbox, work func(*apiv1.Sandbox) error) (err error) {
	req.GroupID, req.Size, req.Metadata = b.Group, b.Size, layered(b.Metadata, variables{"amberbox.build": b.Name})
	req.Processes, req.StartCommand = new(false), cmp.Or(req.StartCommand, new(""))
	if req.SnapshotID = b.snapshot; b.snapshot == "" {
		req.Image = b.image
	}
	box, err := settle(ctx, func(ctx context.Context) (*apiv1.Sandbox, error) { return b.api.CreateSandbox(ctx, req) })
	if err != nil {
		return err
	}
	defer func() {
		_, removeErr := settle(ctx, func(ctx context.Context) (*apiv1.Sandbox, error) { return b.api.DeleteSandbox(ctx, box.ID) })
		if removeErr != nil {
			b.Notef("Sandbox %s could not be removed: %v", box.ID, removeErr)
		}
	}()
	b.skew = time.Until(box.CreatedAt)
	b.dropPassing(ctx)
	if err := ctx.Err(); err != nil {
		return err
	}
	return work(box)
}

// settle makes a call that outlasts the cancelling of ctx by settleTimeout, so
// that what it makes is known and can be removed.
func settle[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	lasting, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-lasting.Done():
		case <-time.After(settleTimeout):
			cancel(errors.New("the server does not answer"))
		}
	})()
	return call(lasting)
}
