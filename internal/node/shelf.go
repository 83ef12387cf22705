package node

import (
	"slices"
	"time"
)

const (
	// maxShelves bounds the kinds of machine that are kept ready; the kind that
	// was asked for longest ago makes way.
	maxShelves = 9
	// onDemand is how many are kept of an image or a snapshot that is in demand.
	onDemand = 2
	// burstFactor is how far a shelf of Warm may grow beyond PoolSize.
	burstFactor = 4
	// demandLasts is how long a shelf keeps what it has grown by, once nobody asks.
	demandLasts = 5 * time.Minute
	// maxRemembered is how many snapshots are known to have been restored once.
	maxRemembered = 64
	// guessesEarned is how many new snapshots are prepared unasked, once the newest
	// has been restored. So where snapshots are only kept, none is prepared.
	guessesEarned = 3
)

// shelfKey is a kind of machine. Shells have no image. A machine with a
// checkpoint is prepared, and waits to be run.
type shelfKey struct {
	size                        Size
	image, snapshot, checkpoint string
	// hasKernel marks shells that have started a new kernel, and so cannot restore one.
	hasKernel bool
}

func kindOf(spec Spec) shelfKey {
	return shelfKey{size: spec.Size, image: spec.Image, snapshot: spec.Snapshot, checkpoint: spec.Checkpoint}
}

func (k shelfKey) spec() Spec {
	return Spec{Image: k.image, Size: k.size, Snapshot: k.snapshot, Checkpoint: k.checkpoint}
}

// A shelf holds the ready machines of one kind. It wants one more for each
// start that finds it empty.
type shelf struct {
	shelfKey
	want, least, most int
	askedAt           time.Time
	ready             []*instance
}

// shelves decide what the pool keeps. They hold no lock and do no work.
type shelves struct {
	all []*shelf // last asked for first
	// once are the kinds that have been asked for one time. Most snapshots are
	// restored just once, so only the second time earns a shelf.
	once []shelfKey
	// newest is the last snapshot taken, until it is restored. Its shelf is a guess.
	newest  shelfKey
	guesses int // that may still be made
}

func (ss *shelves) index(key shelfKey) int {
	return slices.IndexFunc(ss.all, func(s *shelf) bool { return s.shelfKey == key })
}

// expect notes a new snapshot, and gives it the place of the last guess if
// guesses have been good. Its shelf may later grow to most machines.
func (ss *shelves) expect(key shelfKey, most int) {
	if ss.index(key) >= 0 || slices.Contains(ss.once, key) {
		return // it has been asked for already
	}
	ss.dropGuess()
	if ss.newest = key; ss.guesses > 0 && most > 0 {
		ss.guesses--
		ss.all = slices.Insert(ss.all, 0, &shelf{shelfKey: key, want: 1, most: most, askedAt: time.Now()})
	}
}

func (ss *shelves) dropGuess() {
	if i := ss.index(ss.newest); i >= 0 {
		ss.all[i].want = 0
	}
	ss.newest = shelfKey{}
}

func (ss *shelves) remember(key shelfKey) {
	ss.once = append(ss.once[max(len(ss.once)-maxRemembered+1, 0):], key)
}

// take returns a machine of a kind, or nil. If the kind has no shelf, it may get
// one for most machines. Finding a shelf empty grows it, if the wish counts.
func (ss *shelves) take(key shelfKey, most int, counts bool) *instance {
	if key == ss.newest {
		ss.dropGuess()
		ss.remember(key)
		ss.guesses, most, counts = guessesEarned, 0, false // one restore is no demand
	}
	s := &shelf{shelfKey: key, want: most, most: most}
	if i := ss.index(key); i >= 0 {
		s = ss.all[i]
		ss.all = slices.Delete(ss.all, i, i+1)
	} else if most == 0 {
		return nil
	} else if key.snapshot != "" && !slices.Contains(ss.once, key) {
		ss.remember(key)
		return nil
	}
	ss.all, s.askedAt = slices.Insert(ss.all, 0, s), time.Now()
	i := slices.IndexFunc(s.ready, (*instance).alive)
	if i < 0 {
		if counts {
			s.want = min(s.want+1, s.most)
		}
		return nil
	}
	in := s.ready[i]
	s.ready = slices.Delete(s.ready, i, i+1)
	return in
}

// shrink ends the demand of the shelves that have not been asked since a time,
// and reports whether there was any.
func (ss *shelves) shrink(since time.Time) (shrunk bool) {
	for _, s := range ss.all {
		if s.want > s.least && s.askedAt.Before(since) {
			s.want, shrunk = s.least, true
		}
	}
	return shrunk
}

// plan picks the emptiest shelf, and takes off the machines that are dead or too many.
func (ss *shelves) plan() (next *shelf, unwanted []*instance) {
	for i, s := range ss.all {
		if i >= maxShelves {
			s.want = s.least
		}
		var kept []*instance
		for _, in := range s.ready {
			if in.alive() && len(kept) < s.want {
				kept = append(kept, in)
			} else {
				unwanted = append(unwanted, in)
			}
		}
		if s.ready = kept; len(kept) < s.want && (next == nil || len(kept) < len(next.ready)) {
			next = s
		}
	}
	ss.all = slices.DeleteFunc(ss.all, func(s *shelf) bool { return s.want == 0 })
	return next, unwanted
}

// remove takes off the shelves that match, and returns their machines.
func (ss *shelves) remove(match func(*shelf) bool) (unwanted []*instance) {
	ss.all = slices.DeleteFunc(ss.all, func(s *shelf) bool {
		if match(s) {
			unwanted = append(unwanted, s.ready...)
		}
		return match(s)
	})
	return unwanted
}
