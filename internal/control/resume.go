package control

import (
	"errors"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// resume starts a suspended sandbox on a new machine: from its checkpoint if
// it has one that can be restored, or else from its disk. Its lock must be held.
func (m *Manager) resume(sb store.Sandbox) (store.Sandbox, error) {
	if sb.ResumableUntil.Passed(m.now()) {
		m.lapses.ring()
		sb.Status, sb.StatusReason = apiv1.Deleting, retentionOver
	}
	if sb.Status != apiv1.Suspended {
		return sb, wrongState(sb)
	}
	// A full disk is no bar: a resume frees its checkpoint, and lets files be deleted.
	if err := (node.Shortage{Memory: m.node.Shortage().Memory}).Err(); err != nil {
		return sb, err
	}
	if err := m.fetchSandbox(sb); err != nil {
		return sb, err
	}
	resumed, err := m.tryResume(sb, false)
	if errors.Is(err, node.ErrUnrestorable) && resumed.Status == apiv1.Suspended && resumed.Checkpoint != "" {
		resumed, err = m.tryResume(resumed, true) // the fault may have been the machine's
	}
	if err != nil && resumed.Status == apiv1.Suspended && resumed.Checkpoint != sb.Checkpoint {
		return m.tryResume(resumed, true) // that cost it its processes
	}
	return resumed, err
}

// tryResume makes one start. The last gives up a checkpoint that it cannot restore.
func (m *Manager) tryResume(sb store.Sandbox, last bool) (store.Sandbox, error) {
	// Its last machine, if it could not be stopped at the time.
	if err := m.release(node.Holdings{Machine: sb.Machine}); err != nil {
		return sb, m.nodeFault("resuming the sandbox", sb.ID, err)
	}
	spec := specOf(sb)
	var claim node.Claim
	var tenant node.Tenant
	// Recording the machine marks the checkpoint as used: see abandonResume.
	resuming, err := m.move(sb.ID, step{to: apiv1.Resuming, reason: sb.StatusReason, change: func(tx *store.Tx, sb *store.Sandbox) error {
		t, err := m.terms(tx, sb.Owner)
		if err != nil {
			return err
		}
		if err := m.admitRun(tx, t, sb.Settings.V.Size); err != nil {
			return err
		}
		capTimeout(&sb.Settings.V, t.plan)
		if tenant, err = m.tenant(tx, *sb); err != nil {
			return err
		}
		if claim.Machine == "" { // else this is a second try
			claim = m.node.Claim(spec)
		}
		sb.Machine = claim.Machine
		return nil
	}})
	if err != nil {
		m.letGo(node.Holdings{Machine: claim.Machine})
		return sb, err
	}

	if err := m.start(resuming, spec, tenant); err != nil {
		undo := m.abandonResume
		if last && errors.Is(err, node.ErrUnrestorable) {
			undo = m.giveUpCheckpoint
		}
		sb, undoErr := undo(resuming, err)
		return sb, errors.Join(undoErr, m.nodeFault("resuming the sandbox", resuming.ID, err), err)
	}
	resumed, err := m.finishResume(resuming)
	if err != nil {
		_, undoErr := m.abandonResume(resuming, err)
		return resuming, errors.Join(err, undoErr)
	}
	return resumed, nil
}

// specOf says how to start a sandbox on what it holds.
func specOf(sb store.Sandbox) node.Spec {
	return node.Spec{Image: sb.ImageDigest, Size: NodeSize(sb.Caps.V), Disk: sb.Disk, Checkpoint: sb.Checkpoint}
}

// finishResume records that a resuming sandbox's machine runs.
func (m *Manager) finishResume(sb store.Sandbox) (store.Sandbox, error) {
	booted := sb.Checkpoint == ""
	s := step{to: apiv1.Running, event: apiv1.EventResumed, change: func(_ *store.Tx, sb *store.Sandbox) error {
		if sb.Checkpoint = ""; booted {
			sb.BootCount++
		}
		return nil
	}}
	if booted {
		s.reason = sb.StatusReason // it goes on saying why its processes are gone
	}
	running, err := m.move(sb.ID, s)
	if err != nil {
		return sb, err
	}
	m.beginRun(running, booted)
	m.spawn(func() { m.letGo(node.Holdings{Checkpoint: sb.Checkpoint}) })
	return running, nil
}

// abandonResume puts a resuming sandbox back to sleep. It keeps its checkpoint
// only if it is certain that nothing ran from it, since its processes must
// never do the same work twice, or meet a disk that has moved on.
func (m *Manager) abandonResume(sb store.Sandbox, cause error) (store.Sandbox, error) {
	return m.insist(sb, func() (store.Sandbox, error) { return m.tryAbandonResume(sb, cause) })
}

func (m *Manager) tryAbandonResume(sb store.Sandbox, cause error) (store.Sandbox, error) {
	ctx, cancel := operation()
	defer cancel()
	fresh, err := m.node.Stop(ctx, sb.Machine)
	if err != nil {
		return sb, err
	}
	if sb.Checkpoint != "" && !fresh && !errors.Is(cause, node.ErrNoMachine) {
		return m.giveUpCheckpoint(sb, cause)
	}
	suspended, err := m.move(sb.ID, step{to: apiv1.Suspended, reason: sb.StatusReason})
	if err != nil {
		return sb, err
	}
	m.letGo(node.Holdings{Machine: sb.Machine})
	return suspended, nil
}

func (m *Manager) giveUpCheckpoint(sb store.Sandbox, cause error) (store.Sandbox, error) {
	return m.lose(sb, "its resume failed: "+cause.Error())
}
