package soak

import (
	"crypto/md5"
	"fmt"
	"slices"
	"time"
)

// Each sandbox has a few files on its disk, the last of them large, and a note in its memory.
const (
	workDir   = "/work"
	largeFile = 5
	note      = largeFile + 1
	// absent is the digest of a file that is not there.
	absent = ""
)

func pathOf(file int) string {
	if file == note {
		return "/dev/shm/note"
	}
	return fmt.Sprint(workDir, "/", file)
}

func digest(content string) string { return fmt.Sprintf("%x", md5.Sum([]byte(content))) }

// broken is an answer that no fault excuses.
type broken struct{ error }

func brokenf(format string, args ...any) error { return broken{fmt.Errorf(format, args...)} }

// cell is what one file may hold.
type cell struct {
	// value is the digest that was last acknowledged or seen.
	value string
	// strays were sent and never acknowledged. Each may still land, once.
	strays []string
	// unsynced is whether a power cut may tear it, and torn whether one has come.
	unsynced, torn bool
}

func (c *cell) send(value string) { c.strays = append(slices.Clip(c.strays), value) }

func (c *cell) land(value string) {
	if i := slices.Index(c.strays, value); i >= 0 {
		c.strays = slices.Concat(c.strays[:i], c.strays[i+1:])
	}
	c.value, c.unsynced, c.torn = value, true, false
}

// state is what a snapshot holds. A copy of one is independent of it.
type state struct {
	files [note + 1]cell
	// open is whether its policy lets it reach the allowed host.
	open bool
	// shaken is whether it may have lost its processes since it was last inspected.
	shaken bool
}

// see checks a file's digest, and learns from it.
func (s *state) see(file int, value string) error {
	switch c := &s.files[file]; {
	case value == c.value:
		c.torn = false
	case c.torn, slices.Contains(c.strays, value), file == note && s.shaken && value == absent:
		c.land(value)
	default:
		return brokenf("%s has the digest %q, and the model says %+v", pathOf(file), value, *c)
	}
	return nil
}

func (s state) synced() state {
	for i := range s.files {
		s.files[i].unsynced = false
	}
	return s
}

// withoutProcesses is shaken, so that it is booted before its processes are asked for.
func (s state) withoutProcesses() state {
	s.files[note], s.shaken = cell{}, true
	return s
}

type sandbox struct {
	state
	id string
	// asleep is whether it is known to be suspended.
	asleep bool
	// lineage has its own id, and those of its ancestors.
	lineage   []string
	rollbacks int
	url       string

	// It ran only between from and until, and was started at most runs times.
	from, until time.Time
	runs        int64
}

// suffer allows for what docs/lifecycle.md says that a fault loses.
func (b *sandbox) suffer(f fault) {
	if b.asleep {
		return
	}
	b.shaken = b.shaken || f.kind == powerCut || f.kind == machineKill && f.sandbox == b.id
	for i := range b.files[:note] {
		c := &b.files[i]
		c.torn = c.torn || f.kind == powerCut && (c.unsynced || len(c.strays) > 0)
	}
}

type snapshot struct {
	state
	id      string
	lineage []string // of its source
}
