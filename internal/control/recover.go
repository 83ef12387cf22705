package control

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/store"
)

// recover adopts the machines that an earlier server left, finishes or undoes
// what it had begun, and removes what no record names.
func (m *Manager) recover(ctx context.Context) error {
	if err := errors.Join(m.forgetImports(), m.rejoin()); err != nil {
		return err
	}
	keep, err := store.Holdings(m.db, m.self)
	if err != nil {
		return err
	}
	if err := m.node.Sweep(ctx, keep); err != nil {
		return err
	}
	active, err := store.Sandboxes.All(m.db, store.Where{}.Active().On(m.self))
	if err != nil {
		return err
	}
	var work errgroup.Group
	work.SetLimit(4 * runtime.NumCPU())
	for _, sb := range active {
		work.Go(func() error {
			if err := m.recoverSandbox(ctx, sb); err != nil {
				return fmt.Errorf("recover sandbox %s: %w", sb.ID, err)
			}
			return nil
		})
	}
	if err := work.Wait(); err != nil {
		return err
	}
	if err := m.recoverSnapshots(); err != nil {
		return err
	}
	return m.releaseEnded()
}

// rejoin is a node's first part of recover.
func (m *Manager) rejoin() error {
	if m.cluster == nil {
		return nil
	}
	return errors.Join(m.readCordon(), m.db.Write(parcelScope, func(tx *store.Tx) error { return forgetUploads(tx, m.self) }))
}

func (m *Manager) recoverSandbox(ctx context.Context, sb store.Sandbox) error {
	defer m.locks.hold(sb.ID)()
	if sb.Status == apiv1.Provisioning {
		defer m.fail(sb.ID, "the server stopped while it was being created") // once no retry can find it
		return m.db.Write(store.Within(sb.AccountID), func(tx *store.Tx) error { return store.ForgetReplaysOf(tx, sb.ID) })
	}
	if sb.Status == apiv1.Resuming && sb.Checkpoint == "" {
		return m.bury(sb) // nobody knows whether its start command ran, and it can boot again
	}
	tenant, err := m.tenant(m.db, sb)
	if err != nil {
		return err
	}
	// A capture or restore that the earlier server left running gets all of its time.
	adopting, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	if err := m.node.Adopt(adopting, sb.Machine, specOf(sb), tenant); ctx.Err() != nil {
		return ctx.Err() // this server is stopping too, which says nothing of the machine
	} else if err != nil {
		m.log.Info("machine not adopted", "id", sb.ID, "cause", err)
		return m.bury(sb)
	}

	switch sb.Status {
	case apiv1.Resuming:
		_, err = m.finishResume(sb)
		return err
	case apiv1.Suspending:
		m.beginRun(sb, false)
		m.logFailure("undoing a suspension", sb.ID, m.abandonSuspend(sb))
		return nil
	}
	m.beginRun(sb, false)
	return nil
}

// bury records that an active sandbox's machine has not outlived the last server.
// A machine that will not stop is left to tidy, and keeps no other from being served.
func (m *Manager) bury(sb store.Sandbox) error {
	if sb.Status == apiv1.Resuming {
		_, err := m.abandonResume(sb, errors.New("the server stopped meanwhile"))
		m.logFailure("undoing a resume", sb.ID, err)
		return nil
	}
	// Nobody knows when it died, so it is charged no further.
	err := m.db.Write(store.Within(sb.AccountID), func(tx *store.Tx) error {
		_, err := store.Sandboxes.Update(tx, sb.ID, func(sb *store.Sandbox) error {
			sb.MeteredAt = 0
			return nil
		})
		return err
	})
	if err == nil {
		_, lossErr := m.lose(sb, "the host restarted, or its runtime stopped while the server was down")
		m.logFailure("recording a death", sb.ID, lossErr)
	}
	return err
}

// recoverSnapshots completes the captures whose moment had been fixed, and fails the others.
func (m *Manager) recoverSnapshots() error {
	pending, err := store.Snapshots.All(m.db, store.Is("status", apiv1.SnapshotPending).On(m.self))
	if err != nil {
		return err
	}
	for _, s := range pending {
		if m.node.Captured(snapshotHoldings(s)) {
			m.complete(s)
			continue
		}
		m.failSnapshot(s.ID, errors.New("the server stopped during the capture"))
		if err := m.db.Write(store.Within(s.AccountID), func(tx *store.Tx) error { return store.ForgetReplaysOf(tx, s.ID) }); err != nil {
			return err
		}
	}
	return nil
}
