package control

import (
	"cmp"
	"maps"
	"slices"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/store"
)

// Forecast is what a create would start with.
type Forecast struct {
	apiv1.Settings
	// Ceiling is the group's, if it has one.
	Ceiling          *apiv1.NetworkPolicy
	EnvKeys, Secrets []string
	// Inherited names the settings that would come from the snapshot.
	Inherited []string
	// Processes is whether the snapshot's would go on.
	Processes bool
	// Widened is whether the request opens more than the snapshot had.
	Widened bool
}

// ForecastSandbox resolves a request as CreateSandbox does, and starts nothing.
// It does not say whether there is room for the sandbox.
func (m *Manager) ForecastSandbox(c Caller, req apiv1.CreateSandbox) (Forecast, error) {
	group, err := findGroup(m.db, c, req.GroupID)
	if err := cmp.Or(err, checkOverrides(req.Overrides)); err != nil {
		return Forecast{}, err
	}
	from := origin{group: group.ID}
	if req.SnapshotID != "" {
		s, err := findSnapshot(m.db, c, group.ID, req.SnapshotID)
		if err := cmp.Or(err, m.usable(s)); err != nil {
			return Forecast{}, err
		}
		if from, err = m.snapshotOrigin(s); err != nil {
			return Forecast{}, err
		}
	}
	t, err := m.terms(m.db, store.Owner{AccountID: c.account.ID, GroupID: from.group})
	if err != nil {
		return Forecast{}, err
	}
	r, err := resolve(req.Size, req.Overrides, from.source, t.group.DefaultPolicy.V, t.plan)
	return Forecast{
		Settings: r.settings, Ceiling: t.group.NetworkCeiling.V, EnvKeys: slices.Sorted(maps.Keys(r.env)), Secrets: r.secrets,
		Inherited: r.inherited, Processes: r.processes, Widened: r.widened,
	}, err
}

// Sizes returns the names of the sizes that a sandbox can have, smallest first.
func (m *Manager) Sizes() []string {
	return slices.SortedFunc(maps.Keys(m.sizes), func(a, b string) int {
		return cmp.Or(cmp.Compare(m.sizes[a].MemoryBytes, m.sizes[b].MemoryBytes), cmp.Compare(a, b))
	})
}
