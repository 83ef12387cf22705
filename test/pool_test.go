package test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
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
