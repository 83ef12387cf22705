package control

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVisitorsLeaveTheOwnerItsLines(t *testing.T) {
	var ls lines
	for _, own := range []bool{false, true} {
		for range MaxLines {
			require.NoError(t, ls.add(&Line{own: own}))
		}
		require.Error(t, ls.add(&Line{own: own}))
	}
}
