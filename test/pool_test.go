package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/testbed/testhost"
)

func TestPoolPreparesSnapshotsInDemand(t *testing.T) {
	t.Parallel()
	s := newServer(t, "--pool-size", "1")
	require.NoError(t, s.Start())
	w := newWorker(t, s.Client, apiv1.Restrictions{})
	w.exec(apiv1.Exec{Command: "while sleep 0.05; do cat /run/amberbox/id >>ids 2>&1; done", Background: true})
	prepared := func() (machines []string) {
		for machine := range mountedDisks(t, s) {
			if len(namesIn(s.DataDir, "machines", machine, "root/home/user/round1")) > 0 && machine != w.record(s).Machine {
				machines = append(machines, machine)
			}
		}
		return machines
	}
	for _, kind := range []string{apiv1.KindFilesystem, apiv1.KindRuntime} {
		c := w.capture(kind)
		if kind == apiv1.KindRuntime {
			eventually(t, "the newest snapshot is prepared, since the last was restored", func() bool { return len(prepared()) == 1 })
			requireNoLeaks(t, s)
			ready := prepared()[0]
			restored := w.restore(c.Snapshot, apiv1.Overrides{})
			require.Equal(t, ready, restored.record(s).Machine)
			c.check(restored)
		} else {
			c.checkRestore()
		}
		requireNoLeaks(t, s)
		require.Empty(t, prepared(), "one restore is no demand")

		c.checkRestore()
		eventually(t, "a machine is prepared", func() bool { return len(prepared()) == 1 })
		requireNoLeaks(t, s)
		ready := prepared()[0]
		restored := w.restore(c.Snapshot, apiv1.Overrides{})
		require.Equal(t, ready, restored.record(s).Machine)
		require.Empty(t, restored.sh("touch ids; grep -v ^sbx_ ids || true"), "nothing ran before the machine had a sandbox")
		c.check(restored)

		_, err := s.DeleteSnapshot(t.Context(), c.ID)
		require.NoError(t, err)
		requireNoLeaks(t, s)
		require.Empty(t, prepared(), "a snapshot takes its machines with it")
	}
}

func TestRehearsalRunsNothingOfTheSandbox(t *testing.T) {
	t.Parallel()
	s := newServer(t, "--pool-size", "4")
	require.NoError(t, s.Start())
	b := create(t, s.Client, apiv1.CreateSandbox{})
	require.Contains(t, string(must(os.ReadFile(s.LogFile))), `"rehearsed a command" machine=`+b.record(s).Machine+" error=<nil>")
	for e, err := range s.Executions(t.Context(), b.ID) {
		require.Fail(t, "a new sandbox has an execution", "%+v %v", e, err)
	}

	// A rehearsal rests on this: a traced process stops before its program's first instruction.
	traced := b.exec(apiv1.Exec{TimeoutMS: new(int64(1000)), Argv: []string{
		"python3", "-Sc", `import ctypes, os; ctypes.CDLL(None).ptrace(0, 0, 0, 0); os.execv("/bin/echo", ["echo", "ran"])`,
	}})
	require.Equal(t, apiv1.ExecTimeout, traced.Status)
	require.Empty(t, traced.Stdout+traced.Stderr)

	b.sh(`sudo rm /bin/bash; printf '#!/bin/sh\n: >/tmp/ran' | sudo install /dev/stdin /bin/bash`)
	snapshot := b.snapshot(apiv1.KindFilesystem)
	withKernel := func() (machines []string) {
		eventually(t, "the pool is full", func() bool { return testhost.PoolIsFull(t, s) })
		for _, state := range must(filepath.Glob(s.DataDir + "/machines/*/state/sentry_*.state")) {
			if content, _ := os.ReadFile(state); strings.Contains(string(content), `"status":"running"`) {
				machines = append(machines, filepath.Base(filepath.Dir(filepath.Dir(state))))
			}
		}
		return machines
	}
	require.NotContains(t, withKernel(), b.restore(b.snapshot(apiv1.KindRuntime), apiv1.Overrides{}).record(s).Machine, "processes bring their own kernel")
	for range 3 { // on a shell with a kernel, twice, and then on a machine of its own
		pooled := withKernel()
		restored := b.restore(snapshot, apiv1.Overrides{})
		require.Contains(t, pooled, restored.record(s).Machine)
		require.Equal(t, new(1), restored.exec(apiv1.Exec{Argv: []string{"test", "-e", "/tmp/ran"}}).ExitCode)
	}
	requireNoLeaks(t, s)
}
