package layer

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLimitOfNames(t *testing.T) {
	l := listing{room: maxNameBytes}
	require.NoError(t, l.add(slices.Repeat([]string{strings.Repeat("n", 256-nameOverhead)}, 64<<20/256)))
	require.ErrorIs(t, l.add([]string{"n"}), errTooWide)
}
