package control

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/internal/store"
)

// Parcels are made on top of each other, let go and collected in any order. One
// in use keeps all that it reads, and in the end nothing else is left.
func TestCollectionKeepsJustWhatIsNeeded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const period = 10
		parcels, used, made, now := map[string]store.Parcel{}, map[string]bool{}, 0, store.Time(100)
		pass := func() {
			changed, gone := sortParcels(slices.Collect(maps.Values(parcels)), func(p store.Parcel) bool { return used[p.ID] }, now, now-period)
			for _, p := range changed {
				parcels[p.ID] = p
			}
			for _, p := range gone {
				delete(parcels, p.ID)
			}
		}
		pick := func(t *rapid.T) store.Parcel {
			return parcels[fmt.Sprint(rapid.IntRange(0, made).Draw(t, "parcel"))]
		}
		t.Repeat(map[string]func(*rapid.T){
			"upload": func(t *rapid.T) {
				p := store.Parcel{Row: store.Row{ID: fmt.Sprint(made)}}
				if base := pick(t); base.ID != "" && base.UnusedAt == 0 {
					p.Needs.V = slices.DeleteFunc(append([]string{base.ID}, base.Needs.V...), func(string) bool { return rapid.Bool().Draw(t, "unread") })
				}
				parcels[p.ID], used[p.ID], made = p, true, made+1
			},
			"let go":  func(t *rapid.T) { delete(used, pick(t).ID) },
			"wait":    func(t *rapid.T) { now += store.Time(rapid.IntRange(1, period).Draw(t, "time")) },
			"collect": func(*rapid.T) { pass() },
			"": func(t *rapid.T) {
				for id := range used {
					require.Subset(t, slices.Collect(maps.Keys(parcels)), append([]string{id}, parcels[id].Needs.V...))
				}
			},
		})
		pass()
		now += period
		pass()
		needed := maps.Clone(used)
		for id := range used {
			for _, read := range parcels[id].Needs.V {
				needed[read] = true
			}
		}
		require.ElementsMatch(t, slices.Collect(maps.Keys(needed)), slices.Collect(maps.Keys(parcels)))
	})
}
