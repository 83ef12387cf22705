package template

import (
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/amberbox/amberbox/apiv1"
)

// keyFormat is part of every key. Change it when a step comes to have another result.
const keyFormat = 1

// A step is an instruction that changes the disk.
type step struct {
	line
	action
	// defaults are those of the sandbox that it runs in.
	defaults apiv1.Defaults
	// key stands for the disk after this step and all before it.
	key string
}

// An action is the work of a step. Its exported fields make up the step's key,
// so they hold all that its result depends on.
type action interface {
	apply(ctx context.Context, b *builder, sandboxID string) error
}

// plan works out the steps of a Dockerfile's body, which start from the disk
// that origin stands for. It reads every file that they will copy.
func plan(ctx context.Context, body []line, s *scope, files *Context, origin string) (steps []step, err error) {
	for _, l := range body {
		next, err := s.follow(ctx, l, files)
		if err != nil {
			return nil, l.blame(err)
		}
		if next.action == nil {
			continue
		}
		hash := sha256.New()
		err = json.MarshalWrite(hash, []any{keyFormat, origin, fmt.Sprintf("%T", next.action), next.action, next.defaults}, json.Deterministic(true))
		if err != nil {
			return nil, l.blame(err)
		}
		next.key = fmt.Sprintf("%x", hash.Sum(nil))
		steps, origin = append(steps, next), next.key
	}
	return steps, nil
}

// follow takes in one instruction. The step has no action if the disk stays as it is.
func (s *scope) follow(ctx context.Context, l line, files *Context) (next step, err error) {
	next.line = l
	switch c := l.instruction.(type) {
	case *instructions.ArgCommand:
		err = s.declare(c)
	case *instructions.EnvCommand:
		err = s.setEnv(c)
	case *instructions.UserCommand:
		s.defaults.User, err = s.expandNamed(c.User)
	case *instructions.WorkdirCommand:
		var dir string
		dir, err = s.expandNamed(c.Path)
		s.defaults.Cwd = s.abs(dir)
		next.action, next.defaults.User = &copying{Dest: s.defaults.Cwd, IntoFolder: true}, s.defaults.User
	case *instructions.RunCommand:
		next.action, err = planRun(*c, s)
		next.defaults = s.defaults
		next.defaults.Cwd = s.cwd()
	case *instructions.CopyCommand:
		next.action, next.defaults.User, err = planCopy(ctx, *c, s, files)
	}
	return next, err
}
