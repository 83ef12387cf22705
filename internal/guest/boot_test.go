package guest

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBootStepsWaitForRoomOnTheDisk(t *testing.T) {
	outcomes := []error{syscall.EDQUOT, syscall.ENOSPC, nil, syscall.EINVAL}
	unprepared.steps = []func() error{func() (err error) {
		err, outcomes = outcomes[0], outcomes[1:]
		return err
	}}
	for range 5 {
		finishDisk()
	}
	require.Len(t, outcomes, 1, "a step is taken until it succeeds, and not again")
}
