package console

import (
	"context"
	"net/url"
	"slices"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

// A page draws treeSize snapshots, and diffSize changes.
const (
	treeSize = 200
	diffSize = 200
)

func snapshotPage(id string) string { return home + "snapshots/" + url.PathEscape(id) }

func showSnapshots(v *visit) error {
	list, err := v.Manager.ListSnapshots(v.caller, apiv1.SnapshotFilter{SandboxID: v.query("sandbox")}, v.page(treeSize))
	return v.show("snapshots", data{"List": list, "Trees": forest(list.Data)}, err)
}

// showHistory shows a sandbox's snapshots, and what has changed since.
func showHistory(v *visit) error {
	return v.showTab("history", func(sb apiv1.Sandbox, with data) error {
		list, err := v.Manager.ListSnapshots(v.caller, apiv1.SnapshotFilter{SandboxID: sb.ID}, apiv1.Page{Limit: treeSize})
		with["List"], with["Trees"] = list, forest(list.Data)
		v.compare(with, v.Manager.DiffSandbox, sb.ID, list.Data)
		return err
	})
}

func showSnapshot(v *visit) error {
	s, err := v.Manager.GetSnapshot(v.caller, v.id)
	if err != nil {
		return err
	}
	recent, err := v.Manager.ListSnapshots(v.caller, apiv1.SnapshotFilter{GroupID: s.GroupID}, apiv1.Page{Limit: treeSize})
	isThis := func(other apiv1.Snapshot) bool { return other.ID == s.ID }
	if !slices.ContainsFunc(recent.Data, isThis) {
		recent.Data = append(recent.Data, s)
	}
	var family branch
	for _, tree := range forest(recent.Data) {
		if slices.ContainsFunc(tree.All(), isThis) {
			family = tree
		}
	}
	with := data{"Snapshot": s, "Tree": family}
	v.compare(with, v.Manager.DiffSnapshot, s.ID, slices.DeleteFunc(family.All(), isThis))
	return v.show("snapshot", with, err)
}

// compare adds a diff to a page, and the snapshots that it could be against instead.
func (v *visit) compare(with data, diff func(context.Context, control.Caller, string, apiv1.DiffQuery) (apiv1.Diff, error), id string, others []apiv1.Snapshot) {
	changes, err := diff(v.ctx, v.caller, id, apiv1.DiffQuery{Against: v.query("against"), Limit: diffSize, StartingAfter: v.query("after")})
	with["Diff"], with["Problem"] = changes, v.problem(err)
	with["Others"] = slices.DeleteFunc(slices.Clone(others), func(s apiv1.Snapshot) bool { return s.Status != apiv1.SnapshotAvailable })
}

func createSnapshot(v *visit) error {
	s, err := v.api.CreateSnapshot(v.ctx, v.id, apiv1.CreateSnapshot{Name: v.form("name"), Kind: v.form("kind")})
	if err != nil {
		return err
	}
	return v.then(snapshotPage(s.ID), nil)
}

func deleteSnapshot(v *visit) error {
	_, err := v.api.DeleteSnapshot(v.ctx, v.id)
	return v.then(home+"snapshots", err)
}
