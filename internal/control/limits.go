package control

import (
	"cmp"
	"context"

	"github.com/dustin/go-humanize"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// terms are what bounds a sandbox. Limits are checked on them inside the
// transaction that takes up the room, so they hold exactly.
type terms struct {
	account store.Account
	group   store.Group
	plan    apiv1.Plan
}

func (m *Manager) terms(q store.Querier, o store.Owner) (t terms, err error) {
	if t.account, err = store.Accounts.Get(q, o.AccountID); err != nil {
		return t, err
	}
	var known bool
	if t.plan, known = m.plans[t.account.Plan]; !known { // a replica knew it
		return t, fault.New(apiv1.ErrNoCapacity, "this node is not configured with the plan %s; ask the server's operator", t.account.Plan)
	}
	t.group, err = store.Groups.Get(q, o.GroupID)
	return t, found(err, "group", o.GroupID)
}

// admitRun checks that one more sandbox of a size may run.
func (m *Manager) admitRun(tx *store.Tx, t terms, size string) error {
	if _, priced := t.plan.PriceMicros[size]; t.plan.Prepaid && !priced {
		return fault.New(apiv1.ErrForbidden, "the plan %s does not include the size %s; choose another size", t.plan.Name, size)
	}
	if err := m.requireCredit(tx, t); err != nil {
		return err
	}
	active := store.Is("account_id", t.account.ID).Active()
	inGroup := active.Is("group_id", t.group.ID)
	const way = "; suspend or delete one first"
	if err := below(tx, store.Sandboxes, inGroup, t.group.ConcurrencyLimit, "the group allows %d sandboxes at once"+way); err != nil {
		return err
	}
	if err := below(tx, store.Sandboxes, inGroup, t.plan.GroupSandboxes, "the plan allows %d sandboxes at once in a group"+way); err != nil {
		return err
	}
	return below(tx, store.Sandboxes, active, t.plan.AccountSandboxes, "the plan allows %d sandboxes at once"+way)
}

// admitNew checks that one more sandbox of a size may be made. A timer suspends
// a sandbox whatever its account stores, so it is here that the cap takes hold.
func (m *Manager) admitNew(tx *store.Tx, t terms, size string) error {
	return cmp.Or(m.admitRun(tx, t, size), admitBytes(tx, t.account.ID, t.plan, 1))
}

// admitSnapshot checks that one more snapshot of that many bytes may be kept.
func (m *Manager) admitSnapshot(tx *store.Tx, t terms, bytes int64) error {
	own := store.Is("account_id", t.account.ID)
	kept := own.In("status", apiv1.SnapshotPending, apiv1.SnapshotAvailable).Unexpired(m.now())
	if err := below(tx, store.Snapshots, kept, t.plan.Snapshots, "the plan keeps %d snapshots; delete one first"); err != nil {
		return err
	}
	pending := own.Is("status", apiv1.SnapshotPending)
	if err := below(tx, store.Snapshots, pending, t.plan.CapturesInFlight, "the plan allows %d captures at a time; wait for the pending one"); err != nil {
		return err
	}
	return admitBytes(tx, t.account.ID, t.plan, bytes)
}

// admitBytes checks that an account may store that many bytes more.
func admitBytes(q store.Querier, accountID string, plan apiv1.Plan, bytes int64) error {
	if plan.StoredBytes == 0 {
		return nil
	}
	stored, err := store.StoredBytes(q, accountID)
	if err == nil && stored+bytes > plan.StoredBytes {
		return fault.New(apiv1.ErrDiskFull, "the plan stores %s, and with this the account would have %s; delete snapshots, images or suspended sandboxes",
			humanize.IBytes(uint64(plan.StoredBytes)), humanize.IBytes(uint64(stored+bytes)))
	}
	return err
}

// below refuses with message unless fewer than limit records match. A limit of 0 is none.
func below[T any](q store.Querier, t store.Table[T], w store.Where, limit int64, message string) error {
	if limit == 0 {
		return nil
	}
	n, err := t.Count(q, w)
	if err == nil && n >= limit {
		return fault.New(apiv1.ErrLimitExceeded, message, limit)
	}
	return err
}

// removalBytes is how far a removal may take a disk past its cap. Hiding a file
// of the image is itself a write.
const removalBytes = 4 << 20

// Remove deletes a path in the guest, also if its disk is full.
func (u *Use) Remove(ctx context.Context, path string, recursive bool) (apiv1.File, error) {
	file, err := u.Guest.Remove(ctx, path, recursive)
	if !fault.Is(err, apiv1.ErrDiskFull) {
		return file, err
	}
	sb, err := store.Sandboxes.Get(u.m.db, u.SandboxID)
	if err == nil {
		err = u.m.node.LimitDisk(sb.Disk, sb.Caps.V.DiskBytes+removalBytes)
	}
	if err != nil {
		return file, err
	}
	file, err = u.Guest.Remove(ctx, path, recursive)
	return file, cmp.Or(err, u.m.node.LimitDisk(sb.Disk, sb.Caps.V.DiskBytes))
}
