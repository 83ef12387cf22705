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
					require.True(t, s.snapshot == "" || asked[s.shelfKey] > 1, "a snapshot has a shelf after one restore")
				}
			},
		})
	})
}
