package test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/store"
	"github.com/amberbox/amberbox/internal/testbed/testhost"
)

var (
	requireNoLeaks   = testhost.RequireNoLeaks
	leaks            = testhost.Leaks
	openRecords      = testhost.OpenRecords
	presentHoldings  = testhost.Present
	namesIn          = testhost.NamesIn
	cgroupOf         = testhost.CgroupOf
	mountedDisks     = testhost.MountedDisks
	machineProcesses = testhost.MachineProcesses
	loopMount        = testhost.LoopMount
	onHost           = testhost.Run
)

func TestLeakCheckSeesWhatIsHeld(t *testing.T) {
	s := shared(t)
	b := newBox(t)
	db := openRecords(t, s)
	defer db.Close()
	sb, err := store.Sandboxes.Get(db, b.ID)
	require.NoError(t, err)
	present := presentHoldings(t, s)
	for _, kind := range []string{"folder", "cgroup", "process", "mount"} {
		require.Contains(t, present, kind+" "+sb.Machine)
	}
	require.Contains(t, present, "subvolume "+sb.Disk)
}
