package soak

import "slices"

// What one user keeps at most.
const mostSandboxes, mostSnapshots = 2, 2

type operation struct {
	name     string
	weight   int
	possible func(*user) bool
	do       func(*user) error
}

// onAny makes an operation of work on one of the user's sandboxes.
func onAny(work func(*user, *sandbox) error) func(*user) error {
	return func(u *user) error {
		u.on = oneOf(u.r, u.sandboxes)
		return work(u, u.on)
	}
}

func hasSandbox(u *user) bool  { return len(u.sandboxes) > 0 }
func hasSnapshot(u *user) bool { return len(u.snapshots) > 0 }
func hasRoom(u *user) bool     { return len(u.sandboxes) < mostSandboxes }

var mix = []operation{
	{"command", 80, hasSandbox, onAny((*user).writeByCommand)},
	{"inspect", 40, hasSandbox, onAny((*user).inspect)},
	{"upload", 260, hasSandbox, onAny((*user).upload)},
	{"download", 330, hasSandbox, onAny((*user).download)},
	{"unlink", 10, hasSandbox, onAny((*user).unlink)},
	{"note", 15, hasSandbox, onAny((*user).takeNote)},
	{"preview", 45, hasSandbox, onAny((*user).preview)},
	{"egress", 10, hasSandbox, onAny((*user).reachOut)},
	{"policy", 20, hasSandbox, onAny(func(u *user, b *sandbox) error { return u.setPolicy(b, !b.open) })},
	{"stranger", 15, hasSandbox, onAny((*user).beStranger)},
	{"list", 60, hasSandbox, (*user).reconcile},

	{"create", 15, hasRoom, (*user).create},
	{"restore", 40, func(u *user) bool { return hasRoom(u) && hasSnapshot(u) }, func(u *user) error { return u.restore(oneOf(u.r, u.snapshots)) }},
	{"fork", 20, func(u *user) bool { return hasRoom(u) && hasSandbox(u) }, onAny((*user).fork)},
	{"snapshot", 35, func(u *user) bool { return hasSandbox(u) && len(u.snapshots) < mostSnapshots }, onAny((*user).capture)},
	{"rollback", 15, func(u *user) bool { return slices.ContainsFunc(u.sandboxes, u.canRollBack) }, (*user).rollBack},
	{"suspend", 18, hasSandbox, onAny((*user).suspend)},
	{"resume", 12, hasSandbox, onAny((*user).resume)},
	{"suspend during a write", 4, hasSandbox, onAny((*user).suspendDuringWrite)},
	{"delete", 14, hasSandbox, onAny((*user).remove)},
	{"delete during a suspension", 4, hasSandbox, onAny((*user).removeDuringSuspension)},
	{"delete snapshot", 22, hasSnapshot, func(u *user) error { return u.forget(oneOf(u.r, u.snapshots)) }},
}

// draw returns one of the operations that are possible, by their weights.
func (u *user) draw() (drawn operation) {
	total := 0
	for _, op := range mix {
		if op.possible(u) {
			if total += op.weight; u.r.IntN(total) < op.weight {
				drawn = op
			}
		}
	}
	return drawn
}
