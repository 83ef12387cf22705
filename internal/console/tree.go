package console

import (
	"slices"

	"github.com/amberbox/amberbox/apiv1"
)

// A branch is a run of snapshots, each the only child of the one before, and
// the branches that part at its end. So a long history stays narrow.
type branch struct {
	// From is the parent of a tree's first snapshot, if that is not listed.
	From      string
	Snapshots []apiv1.Snapshot
	Branches  []branch
}

// forest arranges snapshots, which come newest first. The tree that grew last
// comes first, and within a tree time runs downwards. A deleted snapshot stays
// only to hold others in place.
func forest(snapshots []apiv1.Snapshot) (trees []branch) {
	children := map[string][]apiv1.Snapshot{}
	latest := map[string]int{} // the index of a snapshot's newest descendant
	var roots []string
	listed := map[string]apiv1.Snapshot{}
	for i, s := range snapshots {
		if s.Status == apiv1.SnapshotDeleted && len(children[s.ID]) == 0 {
			continue
		}
		if listed[s.ID] = s; len(children[s.ID]) == 0 {
			latest[s.ID] = i
		}
		if s.ParentID == nil {
			roots = append(roots, s.ID)
			continue
		}
		parent := *s.ParentID
		if at, ok := latest[parent]; !ok || latest[s.ID] < at {
			latest[parent] = latest[s.ID]
		}
		children[parent] = append(children[parent], s)
	}
	for parent := range children {
		if _, ok := listed[parent]; !ok {
			roots = append(roots, parent)
		}
	}
	slices.SortFunc(roots, func(a, b string) int { return latest[a] - latest[b] })

	var grow func(b branch, tip string) branch
	grow = func(b branch, tip string) branch {
		for ; len(children[tip]) == 1; tip = children[tip][0].ID {
			b.Snapshots = append(b.Snapshots, children[tip][0])
		}
		for _, child := range slices.Backward(children[tip]) {
			b.Branches = append(b.Branches, grow(branch{Snapshots: []apiv1.Snapshot{child}}, child.ID))
		}
		return b
	}
	for _, id := range roots {
		start := branch{From: id}
		if s, ok := listed[id]; ok {
			start = branch{Snapshots: []apiv1.Snapshot{s}}
		}
		trees = append(trees, grow(start, id))
	}
	return trees
}

// All returns the snapshots of b and of all its branches.
func (b branch) All() []apiv1.Snapshot {
	all := slices.Clone(b.Snapshots)
	for _, below := range b.Branches {
		all = append(all, below.All()...)
	}
	return all
}
