package control

import (
	"slices"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// transitions lists where a sandbox may go from each status. Any may be
// overtaken by a delete, whose teardown then waits for the sandbox's lock.
var transitions = map[apiv1.Status][]apiv1.Status{
	apiv1.Provisioning: {apiv1.Running, apiv1.Failed, apiv1.Deleting},
	apiv1.Running:      {apiv1.Suspending, apiv1.Suspended, apiv1.Deleting},
	apiv1.Suspending:   {apiv1.Suspended, apiv1.Running, apiv1.Deleting},
	apiv1.Suspended:    {apiv1.Resuming, apiv1.Deleting},
	apiv1.Resuming:     {apiv1.Running, apiv1.Suspended, apiv1.Deleting},
	apiv1.Failed:       {apiv1.Deleting},
	apiv1.Deleting:     {apiv1.Gone},
}

// step is one transition.
type step struct {
	to     apiv1.Status
	reason string
	event  string                                // logged with the reason, if not empty
	change func(*store.Tx, *store.Sandbox) error // made along with it, if not nil
}

// move takes a sandbox through a step in a transaction of its own.
func (m *Manager) move(id string, s step) (sb store.Sandbox, err error) {
	err = m.db.Write(store.Sandboxes.Owning(id), func(tx *store.Tx) error {
		sb, err = m.moveIn(tx, id, s)
		return err
	})
	if err == nil {
		m.log.Debug("sandbox moved", "id", id, "status", s.to, "reason", s.reason)
	}
	return sb, err
}

// moveIn takes a sandbox through a step, and keeps its times and its meter in
// line with the new status.
func (m *Manager) moveIn(tx *store.Tx, id string, s step) (store.Sandbox, error) {
	return store.Sandboxes.Update(tx, id, func(sb *store.Sandbox) error {
		from, now := sb.Status, m.now()
		if !slices.Contains(transitions[from], s.to) {
			return wrongState(*sb)
		}
		if s.change != nil {
			if err := s.change(tx, sb); err != nil {
				return err
			}
		}
		// One that is nobody's runs nowhere, so anyone may end it.
		if sb.Node != m.self && (sb.Node != "" || s.to != apiv1.Deleting && s.to != apiv1.Gone) {
			return errMoved
		}
		if s.to == apiv1.Suspended || s.to == apiv1.Deleting {
			if err := m.stopMeter(tx, sb); err != nil {
				return err
			}
			if sb.Moving = sb.Moving && s.to == apiv1.Suspended; !sb.Moving {
				sb.StartedAt, sb.ExpiresAt = 0, 0
			}
		}
		if s.to == apiv1.Deleting {
			if err := store.Ports.Delete(tx, store.Is("sandbox_id", id)); err != nil {
				return err
			}
		}
		switch {
		case s.to == apiv1.Running && from != apiv1.Suspending:
			if !sb.Moving { // else it is the same run
				sb.StartedAt, sb.ExpiresAt = now, now.Deadline(sb.Settings.V.TimeoutSeconds)
			}
			sb.MeteredAt, sb.SuspendedAt, sb.ResumableUntil, sb.Moving, sb.Stored = now, 0, 0, false, false
		case s.to == apiv1.Suspended && sb.Moving:
			sb.SuspendedAt = now
		case s.to == apiv1.Suspended && from != apiv1.Resuming:
			sb.SuspendedAt, sb.ResumableUntil = now, now.Deadline(sb.Settings.V.RetentionSeconds)
		case s.to == apiv1.Deleting:
			sb.ResumableUntil = 0
		case s.to == apiv1.Failed || s.to == apiv1.Gone:
			sb.EndedAt, sb.Env, sb.Headers, sb.TokenKeys = now, "", "", ""
		}
		sb.Status, sb.StatusReason = s.to, s.reason
		if s.event == "" {
			return nil
		}
		return m.logEvent(tx, id, s.event, s.reason)
	})
}

func wrongState(sb store.Sandbox) error {
	why := ""
	if sb.StatusReason != "" {
		why = " (" + sb.StatusReason + ")"
	}
	way := "create a new one"
	switch sb.Status {
	case apiv1.Suspended:
		way = "resume it first"
	case apiv1.Provisioning, apiv1.Suspending, apiv1.Resuming:
		way = "try again in a moment"
	}
	return fault.New(apiv1.ErrInvalidState, "sandbox %s is %s%s; %s", sb.ID, sb.Status, why, way)
}

// ended reports whether a sandbox will never run again.
func ended(sb store.Sandbox) bool {
	return sb.Status == apiv1.Deleting || sb.Status == apiv1.Gone || sb.Status == apiv1.Failed
}
