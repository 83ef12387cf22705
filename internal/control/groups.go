package control

import (
	"cmp"
	"errors"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/policy"
	"github.com/amberbox/amberbox/internal/store"
)

const maxGroups = 10_000 // for each account

// groups selects the groups that c may see.
func (c Caller) groups() store.Where {
	return store.Is("account_id", c.account.ID).Match("id", c.key.GroupID)
}

// findGroup finds a group by id or name. An empty ref means the caller's own.
func findGroup(q store.Querier, c Caller, ref string) (store.Group, error) {
	ref = cmp.Or(ref, c.key.GroupID, c.account.DefaultGroup)
	column := "name"
	if ids.Has("grp", ref) {
		column = "id"
	}
	g, err := store.Groups.Newest(q, c.groups().Is(column, ref))
	return g, found(err, "group", ref)
}

// inGroup narrows the caller's scope to the group ref, if it is not empty.
func (m *Manager) inGroup(c Caller, ref string) (store.Where, error) {
	if ref == "" {
		return c.scope(), nil
	}
	g, err := findGroup(m.db, c, ref)
	return c.scope().Is("group_id", g.ID), err
}

// GetGroup returns a group by id or name.
func (m *Manager) GetGroup(c Caller, ref string) (apiv1.Group, error) {
	g, err := findGroup(m.db, c, ref)
	return c.viewGroup(g), err
}

// ListGroups returns the caller's groups.
func (m *Manager) ListGroups(c Caller, p apiv1.Page) (apiv1.List[apiv1.Group], error) {
	return page(m.db, store.Groups, c.groups(), p, c.viewGroup)
}

// CreateGroup adds a group.
func (m *Manager) CreateGroup(c Caller, req apiv1.GroupFields) (apiv1.Group, error) {
	if err := c.mayManage(); err != nil {
		return apiv1.Group{}, err
	}
	if req.Name == nil {
		return apiv1.Group{}, fault.Invalid("a group needs a name")
	}
	g := store.Group{Row: m.newRow("grp"), AccountID: c.account.ID}
	err := m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) error {
		err := cmp.Or(configureGroup(tx, c, &g, req),
			below(tx, store.Groups, c.groups(), maxGroups, "an account has %d groups at most; delete one first"))
		if err != nil {
			return err
		}
		return store.Groups.Insert(tx, &g)
	})
	return c.viewGroup(g), err
}

// UpdateGroup changes a group. Its running sandboxes are within the new
// ceiling when this returns.
func (m *Manager) UpdateGroup(c Caller, ref string, req apiv1.GroupFields) (apiv1.Group, error) {
	g, err := m.changeGroup(c, ref, func(tx *store.Tx, g *store.Group) (err error) {
		*g, err = store.Groups.Update(tx, g.ID, func(g *store.Group) error { return configureGroup(tx, c, g, req) })
		return err
	})
	return c.viewGroup(g), err
}

// changeGroup makes a change to a group or its secrets, and enforces it.
func (m *Manager) changeGroup(c Caller, ref string, change func(*store.Tx, *store.Group) error) (g store.Group, err error) {
	if err := c.mayManage(); err != nil {
		return g, err
	}
	err = m.enforce(c, func(tx *store.Tx) (string, store.Where, error) {
		if g, err = findGroup(tx, c, ref); err == nil {
			err = change(tx, &g)
		}
		return g.ID, members(g).Active(), err
	})
	return g, err
}

// members selects a group's sandboxes, snapshots or keys.
func members(g store.Group) store.Where {
	return store.Is("account_id", g.AccountID).Is("group_id", g.ID)
}

func configureGroup(tx *store.Tx, c Caller, g *store.Group, req apiv1.GroupFields) error {
	if req.Name != nil && *req.Name != g.Name {
		if _, err := store.Groups.Newest(tx, c.groups().Is("name", *req.Name)); !errors.Is(err, store.ErrNotFound) {
			return cmp.Or(err, fault.New(apiv1.ErrConflict, "there is a group named %q already; choose another name", *req.Name))
		}
		g.Name = *req.Name
	}
	if req.OpenCIDRs != nil {
		_, err := parseCIDRs(req.OpenCIDRs)
		if err := cmp.Or(c.mayAdminister(), err); err != nil {
			return err
		}
		g.OpenCIDRs.V = req.OpenCIDRs
	}
	set(&g.ConcurrencyLimit, req.ConcurrencyLimit)
	return cmp.Or(checkName("grp", g.Name), setPolicy(&g.NetworkCeiling.V, req.NetworkCeiling), setPolicy(&g.DefaultPolicy.V, req.DefaultNetworkPolicy))
}

func setPolicy(field **apiv1.NetworkPolicy, given apiv1.PolicyField) error {
	if given.Policy != nil {
		p, err := policy.Normalize(*given.Policy)
		*field = &p
		return err
	}
	if given.Set {
		*field = nil
	}
	return nil
}

// DeleteGroup removes an empty group, with its secrets and the keys bound to it.
func (m *Manager) DeleteGroup(c Caller, ref string) (apiv1.Deleted, error) {
	g, err := m.changeGroup(c, ref, func(tx *store.Tx, g *store.Group) error {
		if g.ID == c.account.DefaultGroup {
			return fault.New(apiv1.ErrConflict, "the default group cannot be deleted")
		}
		members := members(*g)
		sandboxes, sandboxesErr := store.Sandboxes.Count(tx, members.Listed().Unended())
		snapshots, err := store.Snapshots.Count(tx, members.Unended())
		if err := errors.Join(sandboxesErr, err); err != nil {
			return err
		}
		if sandboxes+snapshots > 0 {
			return fault.New(apiv1.ErrConflict, "the group has %d sandboxes and %d snapshots; delete them first", sandboxes, snapshots)
		}
		return errors.Join(store.Keys.Delete(tx, members), store.Groups.Delete(tx, store.Is("id", g.ID)))
	})
	return apiv1.Deleted{Object: "group", ID: g.ID, Deleted: true}, err
}

func (c Caller) viewGroup(g store.Group) apiv1.Group {
	return apiv1.Group{
		Object: "group", ID: g.ID, Name: g.Name, Default: g.ID == c.account.DefaultGroup, ConcurrencyLimit: g.ConcurrencyLimit,
		NetworkCeiling: g.NetworkCeiling.V, DefaultNetworkPolicy: g.DefaultPolicy.V, OpenCIDRs: g.OpenCIDRs.V, CreatedAt: g.CreatedAt.Time(),
	}
}
