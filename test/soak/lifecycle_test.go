package soak

import (
	"slices"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// gain adds the sandbox that send makes. With no answer, the server may have made it or not.
func (u *user) gain(from func() state, ancestors []string, send func() (string, error)) error {
	u.starts, u.grows = true, true
	add := func(id string) {
		u.absorb()
		b := &sandbox{state: from().synced(), id: id, lineage: append([]string{id}, ancestors...), from: u.began, runs: 1}
		u.sandboxes, u.made = append(u.sandboxes, b), append(u.made, b)
	}
	id, err := send()
	if err == nil {
		add(id)
		return nil
	}
	u.doubt = func(has inventory) error {
		for id := range has.sandboxes {
			if !slices.ContainsFunc(u.made, func(b *sandbox) bool { return b.id == id }) {
				add(id)
				break
			}
		}
		return nil
	}
	return err
}

func (u *user) create() error {
	return u.gain(func() state { return state{} }, nil, func() (string, error) { return u.pick(nil).create("") })
}

func (u *user) restore(s *snapshot) error {
	return u.gain(func() state { return s.state }, s.lineage, func() (string, error) { return u.pick(nil).create(s.id) })
}

func (u *user) fork(b *sandbox) error {
	if err := u.settle(b); err != nil {
		return err
	}
	return u.gain(func() state { return b.state }, b.lineage, func() (string, error) { return u.pick(nil).fork(b.id) })
}

func (u *user) capture(b *sandbox) error {
	if err := u.settle(b); err != nil {
		return err
	}
	kind := oneOf(u.r, []string{apiv1.KindFilesystem, apiv1.KindRuntime})
	add := func(id string) {
		u.absorb()
		s := &snapshot{state: b.synced(), id: id, lineage: b.lineage}
		if kind == apiv1.KindFilesystem {
			s.state = s.withoutProcesses()
		}
		u.snapshots = append(u.snapshots, s)
	}
	u.grows = true
	id, err := u.pick(nil).capture(b.id, kind)
	if err == nil {
		add(id)
		return nil
	}
	u.doubt = func(has inventory) error {
		for id := range has.snapshots {
			if !slices.ContainsFunc(u.snapshots, func(s *snapshot) bool { return s.id == id }) {
				add(id)
				break
			}
		}
		return nil
	}
	return err
}

// pastOf returns the snapshots that a sandbox can be rolled back to.
func (u *user) pastOf(b *sandbox) []*snapshot {
	return slices.DeleteFunc(slices.Clone(u.snapshots), func(s *snapshot) bool {
		return !slices.Contains(b.lineage, s.lineage[0]) || b.open && !s.open
	})
}

func (u *user) canRollBack(b *sandbox) bool { return len(u.pastOf(b)) > 0 }

func (u *user) rollBack() error {
	b := u.sandboxes[slices.IndexFunc(u.sandboxes, u.canRollBack)]
	s := oneOf(u.r, u.pastOf(b))
	u.on, u.starts, u.grows = b, true, true
	done := func() {
		open := b.open
		b.state = s.state
		b.open = open
		b.rollbacks++
	}
	err := u.pick(func(d door) bool { return d.rollBack != nil }).rollBack(b.id, s.id)
	if err == nil {
		done()
		return nil
	}
	u.doubt = func(inventory) error {
		events, err := client.Collect(u.api.Events(u.call, b.id, apiv1.EventFilter{Type: apiv1.EventRolledBack}))
		if len(events) > b.rollbacks {
			done()
		}
		return err
	}
	return err
}

func canSuspend(d door) bool { return d.suspend != nil }

func (u *user) suspend(b *sandbox) error {
	u.grows = true
	err := u.pick(canSuspend).suspend(b.id)
	if u.absorb(); err == nil {
		b.state, b.asleep = b.synced(), true
	}
	return err
}

func (u *user) resume(b *sandbox) error {
	u.wake(b)
	return u.pick(canSuspend).resume(b.id)
}

// beside starts a suspension, whose error is for the caller to wait for.
func (u *user) beside(b *sandbox) <-chan error {
	suspended := make(chan error, 1)
	go func() { suspended <- errorOf(u.api.Suspend(u.call, b.id)) }()
	time.Sleep(time.Duration(u.r.Int64N(int64(20 * time.Millisecond))))
	return suspended
}

// suspendDuringWrite may cost the write its answer, but nothing that was answered.
func (u *user) suspendDuringWrite(b *sandbox) error {
	content := u.content(largeFile)
	b.runs++
	return u.change(b, largeFile, digest(content), func() error {
		suspended := u.beside(b)
		err := u.api.WriteFile(u.call, b.id, pathOf(largeFile), []byte(content))
		if suspendErr := <-suspended; suspendErr != nil {
			return suspendErr
		} else if client.IsType(err, apiv1.ErrInvalidState) {
			b.files[largeFile].send(digest(content))
			return u.api.WriteFile(u.call, b.id, pathOf(largeFile), []byte(content))
		}
		return err
	})
}

func (u *user) remove(b *sandbox) error {
	done := func() { u.sandboxes, b.until = without(u.sandboxes, b), time.Now() }
	err := u.pick(nil).remove(b.id)
	if err == nil {
		done()
		return nil
	}
	u.doubt = func(has inventory) error {
		if _, kept := has.sandboxes[b.id]; !kept {
			done()
		}
		return nil
	}
	return err
}

func (u *user) removeDuringSuspension(b *sandbox) error {
	suspended := u.beside(b)
	err := u.remove(b)
	if suspendErr := <-suspended; err == nil && !client.IsType(suspendErr, apiv1.ErrInvalidState) {
		u.grows = true
		return suspendErr
	}
	return err
}

func (u *user) forget(s *snapshot) error {
	err := u.pick(func(d door) bool { return d.forget != nil }).forget(s.id)
	if err == nil {
		u.snapshots = without(u.snapshots, s)
		return nil
	}
	u.doubt = func(has inventory) error {
		if _, kept := has.snapshots[s.id]; !kept {
			u.snapshots = without(u.snapshots, s)
		}
		return nil
	}
	return err
}
