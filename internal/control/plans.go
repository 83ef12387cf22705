package control

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/machine"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// The size and plan of those that name none.
const (
	DefaultSize = "small"
	DefaultPlan = "standard"
)

const (
	gib = 1 << 30
	day = 24 * 60 * 60
)

// BuiltinSizes returns the sizes that every server has.
func BuiltinSizes() map[string]store.Caps {
	return map[string]store.Caps{
		DefaultSize: {CPUs: 2, MemoryBytes: 4 * gib, DiskBytes: 40 * gib, Processes: 1024},
		"medium":    {CPUs: 4, MemoryBytes: 8 * gib, DiskBytes: 80 * gib, Processes: 2048},
		"large":     {CPUs: 8, MemoryBytes: 16 * gib, DiskBytes: 160 * gib, Processes: 4096},
	}
}

// BuiltinPlans returns the plans that every server has.
func BuiltinPlans() map[string]apiv1.Plan {
	return map[string]apiv1.Plan{
		DefaultPlan: {
			Name: DefaultPlan, GroupSandboxes: 1000, Snapshots: 10_000, SnapshotExpirySeconds: 30 * day,
			RequestsPerSecond: 10_000, RequestBurst: 20_000,
		},
		"metered": {
			Name: "metered", Prepaid: true, PriceMicros: map[string]int64{DefaultSize: 25, "medium": 50, "large": 100},
			AccountSandboxes: 20, Snapshots: 3, StoredBytes: 100 * gib, CapturesInFlight: 1,
			SnapshotExpirySeconds: 7 * day, MaxExpirySeconds: 7 * day, MaxTimeoutSeconds: day,
			RequestsPerSecond: 50, RequestBurst: 200,
		},
	}
}

// NodeSize returns caps as the node takes them.
func NodeSize(caps store.Caps) node.Size {
	return node.Size{
		Limits:    machine.Limits{CPUs: caps.CPUs, MemoryBytes: caps.MemoryBytes, Processes: caps.Processes},
		DiskBytes: caps.DiskBytes,
	}
}

// checkPlans refuses to run with an account whose limits are unknown.
func (m *Manager) checkPlans() error {
	accounts, err := store.Accounts.All(m.db, store.Where{})
	for _, a := range accounts {
		if _, ok := m.plans[a.Plan]; !ok {
			return fmt.Errorf("account %s is on the plan %q, which is not configured; add it to the config file", a.ID, a.Plan)
		}
	}
	return err
}

// choose returns the named one of the server's sizes or plans.
func choose[T any](kind, name string, all map[string]T) (T, error) {
	v, ok := all[name]
	if !ok {
		return v, fault.Invalid("there is no %s %.100q; choose one of %s", kind, name, strings.Join(slices.Sorted(maps.Keys(all)), ", "))
	}
	return v, nil
}
