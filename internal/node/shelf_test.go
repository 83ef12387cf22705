package node

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestShelvesFollowDemand(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lasting := &shelf{shelfKey: shelfKey{image: "base"}, want: 2, least: 2, most: 8}
		ss, asked := shelves{all: []*shelf{lasting}}, map[shelfKey]int{}
		t.Repeat(map[string]func(*rapid.T){
			"start": func(t *rapid.T) {
				key := shelfKey{
					image:    rapid.SampledFrom([]string{"base", "other"}).Draw(t, "image"),
					snapshot: rapid.SampledFrom([]string{"", "", "a", "b", "c", "d", "e"}).Draw(t, "snapshot"),
				}
				asked[key]++
				require.Nil(t, ss.take(key, onDemand, true))
			},
			"snapshot": func(t *rapid.T) {
				ss.expect(shelfKey{image: "base", snapshot: rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}).Draw(t, "snapshot")}, onDemand)
			},
			"the demand passes": func(t *rapid.T) {
				ss.shrink(time.Now().Add(time.Second))
				ss.plan()
				require.Equal(t, []*shelf{lasting}, ss.all)
				require.Equal(t, lasting.least, lasting.want)
			},
			"": func(t *rapid.T) {
				next, _ := ss.plan()
				require.NotNil(t, next)
				require.Contains(t, ss.all, lasting)
				require.LessOrEqual(t, len(ss.all), maxShelves+1)
				for _, s := range ss.all {
					require.True(t, s.least <= s.want && s.want <= s.most, fmt.Sprint(*s))
					require.True(t, s.snapshot == "" || asked[s.shelfKey] > 1 || s.shelfKey == ss.newest && asked[s.shelfKey] == 0, "a snapshot has a shelf after one restore")
				}
			},
		})
	})
}

func TestNewSnapshotsArePreparedOnlyWhileTheyAreRestored(t *testing.T) {
	var ss shelves
	taken := 0
	snapshot := func() (key shelfKey, prepared bool) {
		taken++
		key = shelfKey{image: "base", snapshot: fmt.Sprint(taken)}
		ss.expect(key, onDemand)
		next, _ := ss.plan()
		require.LessOrEqual(t, len(ss.all), 1)
		return key, next != nil && next.shelfKey == key
	}
	for range 2 {
		key, prepared := snapshot()
		require.False(t, prepared)
		ss.take(key, onDemand, true)
		for range guessesEarned {
			_, prepared = snapshot()
			require.True(t, prepared)
		}
	}
}
