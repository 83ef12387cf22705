package soak

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/testbed"
)

var (
	//go:embed sdk.py
	pythonProgram string
	//go:embed sdk.mjs
	nodeProgram string
)

func (u *user) pythonDoor() door {
	return u.sdkDoor("python", filepath.Join(testbed.Root(), ".cache/python/bin/python"), "-Bc", pythonProgram)
}

func (u *user) typeScriptDoor() door {
	return u.sdkDoor("typescript", "node", "--input-type=module", "--eval", nodeProgram)
}

// sdkDoor starts a program where "make test" has installed an SDK. It reads each
// call as an array of its name and arguments, and answers with a result or an error.
func (u *user) sdkDoor(language, program string, args ...string) door {
	cmd := exec.CommandContext(u.ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = filepath.Join(testbed.Root(), ".cache/sdk", language), u.environment(), os.Stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(u.t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(u.t, err)
	require.NoError(u.t, cmd.Start())
	u.t.Cleanup(func() { _ = cmd.Wait() }) // its context has killed it
	u.hangUp = stdin.Close
	calls, replies := json.NewEncoder(stdin), json.NewDecoder(stdout)

	call := func(words ...string) (string, error) {
		defer context.AfterFunc(u.call, func() { _ = cmd.Process.Kill() })()
		var reply struct {
			Result, Error string
			Status        int
		}
		if err := errors.Join(calls.Encode(words), replies.Decode(&reply)); err != nil {
			return "", brokenf("the program for %s has ended: %w", language, err)
		} else if reply.Status != 0 {
			return "", &apiv1.Error{Status: reply.Status, Message: reply.Error}
		} else if reply.Error != "" {
			return "", errors.New(reply.Error)
		}
		return reply.Result, nil
	}
	return door{
		name: language, weight: 6,
		run:   func(id, script string) (string, error) { return call("run", id, script) },
		write: func(id, path, content string) error { return errorOf(call("write", id, path, content)) },
		read: func(id, path string) (string, error) {
			content, err := call("read", id, path)
			return content, missingIf(err, noSuchFile)
		},
		create: func(snapshot string) (string, error) {
			if snapshot == "" {
				return call("create")
			}
			return call("restore", snapshot)
		},
		fork:     func(id string) (string, error) { return call("fork", id) },
		capture:  func(id, kind string) (string, error) { return call("capture", id, kind) },
		remove:   func(id string) error { return errorOf(call("remove", id)) },
		suspend:  func(id string) error { return errorOf(call("suspend", id)) },
		resume:   func(id string) error { return errorOf(call("resume", id)) },
		rollBack: func(id, snapshot string) error { return errorOf(call("rollBack", id, snapshot)) },
	}
}
