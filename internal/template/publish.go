package template

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

const (
	// markVariable holds a template's name in its defaults. It tells templates from other snapshots.
	markVariable = "AMBERBOX_TEMPLATE"
	// supersededLifetime is for those who still use an old template by its id.
	supersededLifetime = 24 * time.Hour
	readyPause         = 100 * time.Millisecond
)

var errNotReady = errors.New("not ready")

func withoutMark(env map[string]string) map[string]string {
	env = layered(env)
	delete(env, markVariable)
	return env
}

// publish captures the disk so far as the template, from a sandbox that has the
// template's settings and none of the build's credentials.
func (b *builder) publish(ctx context.Context, s apiv1.Settings) (made *apiv1.Snapshot, err error) {
	s.Defaults.Env = layered(s.Defaults.Env, variables{markVariable: b.Name})
	req, kind := b.request(&s.NetworkPolicy, s.Defaults), apiv1.KindFilesystem
	if b.StartCommand != "" {
		req.StartCommand, kind = &b.StartCommand, apiv1.KindRuntime
	}
	err = b.withSandbox(ctx, req, func(box *apiv1.Sandbox) error {
		// This fails if USER names someone whom the disk lacks.
		if _, err := b.api.Stat(ctx, box.ID, "/"); err != nil {
			return err
		}
		if kind == apiv1.KindRuntime {
			if err := b.awaitStart(ctx, box.ID); err != nil {
				return err
			}
		}
		// The timers come last, as they may be shorter than the start.
		_, err := b.api.UpdateSandbox(ctx, box.ID, apiv1.UpdateSandbox{Restrictions: apiv1.Restrictions{
			TimeoutSeconds: &s.TimeoutSeconds, OnTimeout: &s.OnTimeout, IdleTimeoutSeconds: &s.IdleTimeoutSeconds,
			AutoResume: &s.AutoResume, RetentionSeconds: &s.RetentionSeconds,
		}})
		if err != nil {
			return err
		}
		made, err = b.capture(ctx, box.ID, func() apiv1.CreateSnapshot {
			return apiv1.CreateSnapshot{Name: b.Name, Kind: kind, ExpiresAt: b.expiry(0)}
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	if made.ExpiresAt != nil {
		b.Notef("The plan keeps the template only until %s; build it again before then.", made.ExpiresAt.Local().Format(time.RFC3339))
	}
	if err := b.supersede(ctx, made); err != nil {
		b.Notef("An earlier template named %s may remain: %v", b.Name, err)
	}
	return made, nil
}

// awaitStart waits until the sandbox is ready. If it does not come to that, it
// shows what the start command and the last check have printed.
func (b *builder) awaitStart(ctx context.Context, sandboxID string) error {
	b.Notef("Starting %s", b.StartCommand)
	started, err := client.Collect(b.api.Executions(ctx, sandboxID))
	if err != nil {
		return err
	}
	if len(started) == 0 {
		return errors.New("the start command could not be run; the image needs a shell")
	}
	waiting := ctx
	if b.ReadyTimeout > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeoutCause(ctx, b.ReadyTimeout, errNotReady)
		defer cancel()
	}
	check, err := b.awaitReady(waiting, sandboxID, started[0].ID)
	if err != nil && !errors.Is(context.Cause(waiting), errNotReady) {
		return err
	}
	start, startErr := b.api.Execution(ctx, sandboxID, started[0].ID, apiv1.Attach{})
	switch {
	case startErr != nil:
		return startErr
	case failed(start):
		err = errors.New("the start command " + outcome(start))
	case err != nil:
		err = fmt.Errorf("the ready command did not succeed within %s; see --ready-timeout", b.ReadyTimeout)
	default:
		return nil
	}
	_, _ = io.WriteString(b.Output, start.Stdout+start.Stderr+check)
	return fmt.Errorf("%w%s", err, b.refusals(ctx, sandboxID, "--allow"))
}

// failed reports whether a command has ended badly. One that puts a server in the background ends well.
func failed(e *apiv1.Execution) bool { return e.Status != apiv1.ExecRunning && !succeeded(e) }

// awaitReady repeats the ready command until it succeeds or the start command
// has failed, and returns its last output.
func (b *builder) awaitReady(ctx context.Context, sandboxID, startID string) (output string, _ error) {
	for b.ReadyCommand != "" {
		check, err := b.api.Exec(ctx, sandboxID, apiv1.Exec{Command: b.ReadyCommand, TimeoutMS: new(int64(0))})
		if err != nil || succeeded(check) {
			return output, err
		}
		output = check.Stdout + check.Stderr
		if start, err := b.api.Execution(ctx, sandboxID, startID, apiv1.Attach{}); err != nil || failed(start) {
			return output, err
		}
		time.Sleep(readyPause)
	}
	return "", nil
}

// supersede ends the templates that had the name before made. Newer ones, of a
// concurrent build, stay, and so do snapshots that are not templates.
func (b *builder) supersede(ctx context.Context, made *apiv1.Snapshot) error {
	named, err := client.Collect(b.api.Snapshots(ctx, apiv1.SnapshotFilter{GroupID: b.Group, Name: b.Name, Status: available}))
	end := b.now().Add(supersededLifetime)
	older := false
	for _, s := range named {
		var endErr error
		switch {
		case !older:
			older = s.ID == made.ID
		case s.Defaults.Env[markVariable] != b.Name:
		case !roomy(b.limits):
			b.Notef("Deleting the earlier template, %s.", s.ID)
			_, endErr = b.api.DeleteSnapshot(ctx, s.ID)
		case s.ExpiresAt == nil || s.ExpiresAt.After(end):
			b.Notef("The earlier template, %s, expires in a day.", s.ID)
			_, endErr = b.api.UpdateSnapshot(ctx, s.ID, apiv1.UpdateSnapshot{ExpiresAt: apiv1.ExpiresAt(end)})
		}
		err = errors.Join(err, endErr)
	}
	return err
}
