package control

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

func TestLimitsOfImportedSettings(t *testing.T) {
	text := func(n int) string { return "/" + string(slices.Repeat([]rune("é"), n-1)) }
	for limit, change := range map[int]func(s *apiv1.Settings, n int){
		32:          func(s *apiv1.Settings, n int) { s.NetworkBounds = slices.Repeat(policies(*s), n) },
		256:         func(s *apiv1.Settings, n int) { s.Defaults.User = text(n) },
		4096:        func(s *apiv1.Settings, n int) { s.Defaults.Cwd = text(n) },
		65536:       func(s *apiv1.Settings, n int) { s.StartCommand = new(text(n)) },
		36500 * day: func(s *apiv1.Settings, n int) { s.RetentionSeconds = int64(n) },
	} {
		for _, n := range []int{limit, limit + 1} {
			s := defaultSettings()
			change(&s, n)
			_, err := importedSettings(s, apiv1.Plan{})
			require.Equal(t, n > limit, err != nil, "%d: %v", n, err)
		}
	}
}
