package control

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

func findSandbox(q store.Querier, c Caller, id string) (store.Sandbox, error) {
	sb, err := store.Sandboxes.Get(q, id)
	if err == nil && !c.owns(sb.Owner) {
		err = store.ErrNotFound
	}
	return sb, found(err, "sandbox", id)
}

// GetSandbox returns a sandbox. It is not activity.
func (m *Manager) GetSandbox(c Caller, id string) (apiv1.Sandbox, error) {
	sb, err := findSandbox(m.db, c, id)
	return viewSandbox(sb), err
}

// ListSandboxes returns the caller's sandboxes.
func (m *Manager) ListSandboxes(c Caller, f apiv1.SandboxFilter, p apiv1.Page) (apiv1.List[apiv1.Sandbox], error) {
	w, err := m.filterSandboxes(c, f)
	if err != nil {
		return apiv1.List[apiv1.Sandbox]{}, err
	}
	return page(m.db, store.Sandboxes, w, p, viewSandbox)
}

func (m *Manager) filterSandboxes(c Caller, f apiv1.SandboxFilter) (none store.Where, _ error) {
	w, err := m.inGroup(c, f.GroupID)
	if err != nil {
		return none, err
	}
	if w = w.In("status", f.Status...).Match("name", f.Name); len(f.Status) == 0 {
		w = w.Listed()
	}
	if len(f.Metadata) > maxMetadataPairs {
		return none, fault.Invalid("a sandbox has at most %d metadata keys; filter by fewer", maxMetadataPairs)
	}
	for _, pair := range f.Metadata {
		if !strings.Contains(pair, "=") {
			return none, fault.Invalid("write the metadata filter %.140q as key=value", pair)
		}
		w = w.Labelled(pair)
	}
	return w, nil
}

// alter runs a change of the caller's sandbox under its lock.
func (m *Manager) alter(c Caller, id string, change func(store.Sandbox) (store.Sandbox, error)) (apiv1.Sandbox, error) {
	_, err := findSandbox(m.db, c, id)
	if err := cmp.Or(c.mayWrite(), err); err != nil {
		return apiv1.Sandbox{}, err
	}
	defer m.locks.hold(id)()
	sb, err := m.current(id)
	if err == nil {
		sb, err = change(sb)
	}
	return viewSandbox(sb), err
}

// edit changes the record of a sandbox that has not ended, and then brings its
// network and timers in line.
func (m *Manager) edit(c Caller, id string, change func(*store.Tx, *store.Sandbox, apiv1.Plan) error) (apiv1.Sandbox, error) {
	return m.alter(c, id, func(sb store.Sandbox) (store.Sandbox, error) {
		err := m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) (err error) {
			sb, err = store.Sandboxes.Update(tx, id, func(sb *store.Sandbox) error {
				if ended(*sb) {
					return wrongState(*sb)
				} else if sb.Node != m.self {
					return errMoved
				}
				return change(tx, sb, m.plans[c.account.Plan])
			})
			return err
		})
		if err != nil {
			return sb, err
		}
		m.arm(sb)
		m.lapses.ring()
		return sb, m.rebind(sb)
	})
}

// UpdateSandbox changes a sandbox's settings without waking it. A tighter
// policy has cut what it forbids when this returns.
func (m *Manager) UpdateSandbox(c Caller, id string, req apiv1.UpdateSandbox) (apiv1.Sandbox, error) {
	return m.edit(c, id, func(tx *store.Tx, sb *store.Sandbox, plan apiv1.Plan) error {
		before := sb.Settings.V
		widened, err := restrict(&sb.Settings.V, req.Restrictions, plan)
		if err != nil {
			return err
		}
		set(&sb.Name, req.Name)
		if err := cmp.Or(checkName("sbx", sb.Name), checkMetadata(req.Metadata), checkDefaults(req.Defaults), m.mergeEnv(sb, req.Env)); err != nil {
			return err
		}
		sb.Inherited.V = withoutGiven(sb.Inherited.V, req.Restrictions)
		if req.Defaults != nil {
			sb.Settings.V.Defaults = *req.Defaults
			sb.Inherited.V = slices.DeleteFunc(sb.Inherited.V, func(name string) bool { return name == "defaults" })
		}
		if sb.Status == apiv1.Running && (req.TimeoutSeconds != nil || req.TimeoutMinutes != nil) {
			sb.ExpiresAt = store.Earliest(m.now().Deadline(sb.Settings.V.TimeoutSeconds), sb.StartedAt.Deadline(plan.MaxTimeoutSeconds))
		}
		if sb.Status == apiv1.Suspended && req.RetentionSeconds != nil {
			sb.ResumableUntil = m.now().Deadline(*req.RetentionSeconds)
		}
		if req.Secrets != nil {
			err = setSecrets(tx, sb, req.Secrets)
		}
		if req.Metadata != nil {
			sb.Metadata.V = req.Metadata
			err = errors.Join(err, store.SetLabels(tx, id, req.Metadata))
		}
		if req.NetworkPolicy != nil {
			err = errors.Join(err, m.logPolicy(tx, id, widened, before.NetworkPolicy, sb.Settings.V.NetworkPolicy))
		}
		return err
	})
}

func (m *Manager) mergeEnv(sb *store.Sandbox, changes map[string]*string) error {
	if len(changes) == 0 {
		return nil
	}
	env, err := m.vault.openEnv(sb.Env)
	if err != nil {
		return err
	}
	for key, value := range changes {
		if delete(env, key); value != nil {
			env[key] = *value
		}
	}
	return cmp.Or(checkEnv(env), m.setEnv(sb, env))
}

// ExtendSandbox moves the runtime limit of the present run.
func (m *Manager) ExtendSandbox(c Caller, id string, req apiv1.ExtendSandbox) (apiv1.Sandbox, error) {
	return m.edit(c, id, func(_ *store.Tx, sb *store.Sandbox, plan apiv1.Plan) error {
		switch {
		case (req.AdditionalSeconds == 0) == (req.AdditionalMinutes == 0):
			return fault.Invalid("give one of additional_seconds and additional_minutes")
		case sb.Status != apiv1.Running:
			return wrongState(*sb)
		case sb.ExpiresAt == 0:
			return nil // it has no limit
		}
		sb.ExpiresAt = sb.ExpiresAt.Plus(req.AdditionalSeconds + 60*req.AdditionalMinutes)
		const century = 36500 * day
		if latest := sb.StartedAt.Plus(cmp.Or(plan.MaxTimeoutSeconds, century)); sb.ExpiresAt > latest {
			return fault.Invalid("the plan %s lets this run last until %s at most; extend it by less", plan.Name, latest.Time().Format(time.RFC3339))
		}
		return nil
	})
}

// SandboxMetrics returns what a sandbox uses. It is not activity.
func (m *Manager) SandboxMetrics(c Caller, id string) (apiv1.Metrics, error) {
	if _, err := findSandbox(m.db, c, id); err != nil {
		return apiv1.Metrics{}, err
	}
	defer m.locks.share(id)()
	sb, err := m.own(id)
	if err != nil {
		return apiv1.Metrics{}, err
	} else if ended(sb) {
		return apiv1.Metrics{}, wrongState(sb)
	}
	var usage node.Usage
	if !m.lacks(sb.Disk) {
		usage, err = m.measure(sb)
	}
	caps := sb.Caps.V
	return apiv1.Metrics{
		Object: "metrics", ID: id, At: m.now().Time(), CPUSeconds: usage.CPU.Seconds(), CPULimit: caps.CPUs,
		MemoryBytes: usage.MemoryBytes, MemoryLimitBytes: caps.MemoryBytes, DiskBytes: usage.DiskBytes, DiskLimitBytes: caps.DiskBytes,
	}, err
}

// CountSandboxes counts all accounts' sandboxes by status.
func (m *Manager) CountSandboxes() ([]store.StatusCount, error) { return store.CountSandboxes(m.db) }

func viewSandbox(sb store.Sandbox) apiv1.Sandbox {
	return apiv1.Sandbox{
		Object: "sandbox", ID: sb.ID, Name: optional(sb.Name), Metadata: sb.Metadata.V, GroupID: sb.GroupID,
		Image: sb.Image, SnapshotID: optional(sb.SourceID), ParentID: optional(sb.ParentID), Status: sb.Status, StatusReason: optional(sb.StatusReason),
		Settings: sb.Settings.V, EnvKeys: sb.EnvKeys.V, Secrets: sb.Secrets.V, Inherited: sb.Inherited.V,
		BootCount: sb.BootCount, CreatedAt: sb.CreatedAt.Time(), ExpiresAt: sb.ExpiresAt.Ptr(),
		SuspendedAt: sb.SuspendedAt.Ptr(), ResumableUntil: sb.ResumableUntil.Ptr(),
		Node: optional(NodeName(sb.Node)), LastSnapshotID: optional(sb.LastSnapshotID),
	}
}
