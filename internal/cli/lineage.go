package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// statusForgotten is shown for an ancestor that the server no longer lists.
const statusForgotten = "forgotten"

// descendant is a snapshot in its place in a tree.
type descendant struct {
	ID       string          `json:"id"`
	ParentID *string         `json:"parent_id"`
	Depth    int             `json:"depth"`
	Snapshot *apiv1.Snapshot `json:"snapshot"` // nil if it is forgotten

	children []*descendant
	lines    string // what is drawn before it
}

func snapshotTreeCommand() *cobra.Command {
	var filter apiv1.SnapshotFilter
	cmd := &cobra.Command{
		Use:   "tree [SNAPSHOT]",
		Short: "Show which snapshot came from which",
		Long: `Show which snapshot came from which: all trees, or the one that holds SNAPSHOT.

Time runs downwards. An only child stands right below its parent. A deleted
snapshot keeps its place for as long as it has a descendant.`,
		Args: takes(0, 1), ValidArgsFunction: firstArg(completeSnapshot),
	}
	all := cmd.Flags().BoolP("all", "a", false, "include deleted ones that have no descendant")
	completedFlag(cmd, &filter.GroupID, "group", "only those in this `group`", completeGroup)
	return online(cmd, func(s *session, args []string) error {
		var only string
		if len(args) > 0 {
			snapshot, err := s.api.Snapshot(s.ctx, args[0])
			if err != nil {
				return err
			}
			only = snapshot.ID
		}
		snapshots, err := client.Collect(s.api.Snapshots(s.ctx, filter))
		if err != nil {
			return err
		}
		listed := []*descendant{}
		for _, root := range lineage(snapshots, func(p apiv1.Snapshot) bool { return *all || p.ID == only || p.Status != apiv1.SnapshotDeleted }) {
			if family := root.flatten(nil, 0, "", ""); only == "" || slices.ContainsFunc(family, func(d *descendant) bool { return d.ID == only }) {
				listed = append(listed, family...)
			}
		}
		if s.json {
			return s.printJSON(listed)
		}
		rows := [][]string{{"ID", "NAME", "KIND", "STATUS", "CREATED"}}
		for i, d := range listed {
			if i > 0 && d.Depth == 0 {
				rows = append(rows, make([]string, len(rows[0])))
			}
			rows = append(rows, d.row())
		}
		return s.printRows(rows)
	})
}

// lineage returns the roots of the trees that hold the wanted snapshots and
// their ancestors. The snapshots come newest first, and the trees oldest first.
func lineage(snapshots []apiv1.Snapshot, wanted func(apiv1.Snapshot) bool) (roots []*descendant) {
	needed := map[string]bool{}
	for _, p := range snapshots {
		if needed[p.ID] = needed[p.ID] || wanted(p); needed[p.ID] && p.ParentID != nil {
			needed[*p.ParentID] = true
		}
	}
	placed := map[string]*descendant{}
	for _, p := range slices.Backward(snapshots) {
		if !needed[p.ID] {
			continue
		}
		d := &descendant{ID: p.ID, ParentID: p.ParentID, Snapshot: &p}
		if placed[p.ID] = d; p.ParentID == nil {
			roots = append(roots, d)
			continue
		}
		parent := placed[*p.ParentID]
		if parent == nil {
			parent = &descendant{ID: *p.ParentID}
			placed[parent.ID], roots = parent, append(roots, parent)
		}
		parent.children = append(parent.children, d)
	}
	return roots
}

// flatten appends d and all below it to list. Only a branching indents, so a
// long history stays narrow.
func (d *descendant) flatten(list []*descendant, depth int, lines, linesBelow string) []*descendant {
	d.Depth, d.lines, list = depth, lines, append(list, d)
	for i, child := range d.children {
		branch, trunk := "├─", "│ "
		switch len(d.children) {
		case 1:
			branch, trunk = "", ""
		case i + 1:
			branch, trunk = "└─", "  "
		}
		list = child.flatten(list, depth+1, linesBelow+branch, linesBelow+trunk)
	}
	return list
}

func (d *descendant) row() []string {
	id, p := d.lines+"* "+d.ID, d.Snapshot
	if p == nil {
		return []string{id, blank, blank, statusForgotten, blank}
	}
	return []string{id, orBlank(p.Name), p.Kind, p.Status, relative(&p.CreatedAt, blank)}
}
