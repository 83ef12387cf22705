package control_test

import (
	"github.com/amberbox/amberbox/apiv1"
)

// The terms of the modelled account. Times are whole seconds from the start.
const (
	modelPrice        = 3
	modelSlots        = 3
	modelSnapshots    = 2
	modelExpiry       = 50
	modelMaxTimeout   = 150
	modelRetrySeconds = 60
)

// rules is the API's account of states, timers, limits and the ledger, with
// no node, store or concurrency. Its methods return the type of their refusal.
type rules struct {
	now, balance int64
	sandboxes    []*ruledSandbox
	snapshots    []*ruledSnapshot
}

type timers struct {
	timeout, idle, retention int64
	onTimeout                string
	autoResume               bool
}

type ruledSandbox struct {
	id     string
	status apiv1.Status
	timers
	contents
	hasProcesses, stubborn bool
	attached               int
	boots, charged         int64

	startedAt, activeAt, expiresAt, retryAt, resumableUntil int64
}

type ruledSnapshot struct {
	id, kind string
	timers
	contents
	expiresAt int64
	deleted   bool
}

func (r *rules) after(seconds int64) int64 {
	if seconds == 0 {
		return 0
	}
	return r.now + seconds
}

func (r *rules) passed(t int64) bool { return t != 0 && t <= r.now }

func (r *rules) having(status apiv1.Status) (found []*ruledSandbox) {
	for _, sb := range r.sandboxes {
		if sb.status == status {
			found = append(found, sb)
		}
	}
	return found
}

func (r *rules) kept() (found []*ruledSnapshot) {
	for _, s := range r.snapshots {
		if !s.deleted && !r.passed(s.expiresAt) {
			found = append(found, s)
		}
	}
	return found
}

func (r *rules) admit() string {
	switch {
	case r.balance <= 0:
		return apiv1.ErrNoCredit
	case len(r.having(apiv1.Running)) >= modelSlots:
		return apiv1.ErrLimitExceeded
	}
	return ""
}

func (r *rules) run(sb *ruledSandbox) {
	if !sb.hasProcesses {
		sb.memory, sb.hasProcesses = 0, true
		sb.boots++
	}
	sb.status, sb.startedAt, sb.activeAt, sb.expiresAt, sb.resumableUntil = apiv1.Running, r.now, r.now, r.after(sb.timeout), 0
}

func (r *rules) stop(sb *ruledSandbox, to apiv1.Status) {
	sb.hasProcesses = !sb.stubborn
	sb.status, sb.stubborn, sb.attached, sb.expiresAt, sb.retryAt, sb.resumableUntil = to, false, 0, 0, 0, 0
	if to == apiv1.Suspended {
		sb.resumableUntil = r.after(sb.retention)
	}
}

func (r *rules) lose(sb *ruledSandbox) {
	r.stop(sb, apiv1.Suspended)
	sb.hasProcesses = false
}

func (r *rules) suspend(sb *ruledSandbox) string {
	switch {
	case sb.status == apiv1.Suspended:
	case sb.status != apiv1.Running:
		return apiv1.ErrInvalidState
	case sb.stubborn:
		return apiv1.ErrRuntime
	default:
		r.stop(sb, apiv1.Suspended)
	}
	return ""
}

func (r *rules) resume(sb *ruledSandbox) string {
	switch {
	case sb.status == apiv1.Running:
	case sb.status != apiv1.Suspended:
		return apiv1.ErrInvalidState
	case r.admit() != "":
		return r.admit()
	default:
		r.run(sb)
	}
	return ""
}

func (r *rules) use(sb *ruledSandbox) string {
	if sb.status == apiv1.Suspended && !sb.autoResume {
		return apiv1.ErrInvalidState
	}
	return r.resume(sb)
}

func (r *rules) extend(sb *ruledSandbox, seconds int64) string {
	switch {
	case sb.status != apiv1.Running:
		return apiv1.ErrInvalidState
	case sb.expiresAt+seconds > sb.startedAt+modelMaxTimeout:
		return apiv1.ErrInvalidRequest
	}
	sb.expiresAt += seconds
	return ""
}

func (r *rules) update(sb *ruledSandbox, to timers) string {
	switch sb.status {
	case apiv1.Running:
		sb.expiresAt = min(r.after(to.timeout), sb.startedAt+modelMaxTimeout)
	case apiv1.Suspended:
		sb.resumableUntil = r.after(to.retention)
	default:
		return apiv1.ErrInvalidState
	}
	sb.timers = to
	return ""
}

func (r *rules) capture(sb *ruledSandbox, kind string) string {
	switch {
	case sb.status != apiv1.Running && sb.status != apiv1.Suspended, kind == apiv1.KindRuntime && !sb.hasProcesses:
		return apiv1.ErrInvalidState
	case r.balance <= 0:
		return apiv1.ErrNoCredit
	case len(r.kept()) >= modelSnapshots:
		return apiv1.ErrLimitExceeded
	case kind == apiv1.KindRuntime && sb.stubborn:
		return apiv1.ErrRuntime
	}
	return ""
}

func (r *rules) restore(s *ruledSnapshot) string {
	switch {
	case s.deleted:
		return apiv1.ErrInvalidState
	case r.passed(s.expiresAt):
		return apiv1.ErrSnapshotExpired
	}
	return r.admit()
}

// tick charges for one second.
func (r *rules) tick() {
	r.now++
	for _, sb := range r.having(apiv1.Running) {
		sb.charged++
		r.balance -= modelPrice
	}
}

// enforce does what is due now.
func (r *rules) enforce() {
	for _, sb := range r.sandboxes {
		switch {
		case r.passed(sb.resumableUntil), r.passed(sb.expiresAt) && sb.onTimeout == apiv1.OnTimeoutTerminate:
			r.stop(sb, apiv1.Gone)
		case sb.status != apiv1.Running:
		case r.passed(sb.expiresAt), r.balance <= 0:
			r.stop(sb, apiv1.Suspended)
		case sb.idle != 0 && sb.attached == 0 && r.passed(max(sb.activeAt+sb.idle, sb.retryAt)) && r.suspend(sb) != "":
			sb.retryAt = r.after(modelRetrySeconds)
		}
	}
}
