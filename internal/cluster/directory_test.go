package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/store"
)

const gib = 1 << 30

func directoryOf(nodes ...store.Node) *Directory {
	d := NewDirectory(nil, "0")
	d.replace(nodes, time.Now().Add(time.Hour))
	return d
}

func TestPlacementFindsASuitableNodeIfThereIsOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		features := rapid.SliceOfDistinct(rapid.SampledFrom([]string{"avx", "sse", "amx"}), rapid.ID)
		someIDs := rapid.SliceOf(rapid.StringMatching(`[12]?[0-9]`))
		wish := control.Wish{MemoryBytes: gib, CPUFeatures: features.Draw(t, "needs"), Near: someIDs.Draw(t, "near")}
		refused := someIDs.Draw(t, "refused")
		var nodes []store.Node
		var suitable []string
		for i := range rapid.IntRange(0, 25).Draw(t, "nodes") {
			has := features.Draw(t, "has")
			n := store.Node{Row: store.Row{ID: fmt.Sprint(i)}, CPUFeatures: strings.Join(has, " "), Cordoned: rapid.Bool().Draw(t, "cordoned")}
			n.Open, n.FreeMemory = rapid.Bool().Draw(t, "open"), rapid.Int64Range(0, 64*gib).Draw(t, "free")
			lacks := slices.ContainsFunc(wish.CPUFeatures, func(f string) bool { return !slices.Contains(has, f) })
			if nodes = append(nodes, n); i > 0 && n.Open && !n.Cordoned && !lacks && !slices.Contains(refused, n.ID) {
				suitable = append(suitable, n.ID)
			}
		}
		if node, err := directoryOf(nodes...).place(wish, refused); len(suitable) == 0 {
			require.ErrorIs(t, err, control.ErrNoNode)
		} else {
			require.Contains(t, suitable, node)
		}
	})
}

func TestPlacementFollowsRoomAndCopies(t *testing.T) {
	free := func(id string, bytes int64) store.Node {
		return store.Node{Row: store.Row{ID: id}, Report: store.Report{Open: true, FreeMemory: bytes}}
	}
	spread := func(n int, near ...string) map[string]int {
		d, counts := directoryOf(free("small", 10*gib), free("large", 30*gib)), map[string]int{}
		for range n {
			node, err := d.Place(control.Wish{MemoryBytes: gib, Near: near})
			require.NoError(t, err)
			counts[node]++
		}
		return counts
	}
	require.Equal(t, map[string]int{"small": 10, "large": 30}, spread(40))
	require.Equal(t, map[string]int{"small": 10}, spread(10, "small"))
	require.Equal(t, map[string]int{"small": 20, "large": 30}, spread(50, "small"), "a copy draws only so many")
}
