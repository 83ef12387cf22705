package depot

import "iter"

// windowObjects is how many objects a download keeps: enough to be in the
// middle of one in every source.
const windowObjects = maxNeeds + 32

// place is an object of a data log.
type place struct{ number, object int64 }

// part is where a run lies within an object.
type part struct{ from, to int64 }

func (r run) parts() iter.Seq2[place, part] {
	return func(yield func(place, part) bool) {
		for at, end := r.offset, r.offset+r.length; at < end; {
			n := at / objectBytes
			start := n * objectBytes
			to := min(end-start, objectBytes)
			if !yield(place{r.number, n}, part{at - start, to}) {
				return
			}
			at = start + to
		}
	}
}

// window holds a value for each of the objects that were last used. A download
// keeps their contents in one, and an upload foresees with one what that will fetch.
type window[T any] struct {
	held map[place]*slot[T]
	uses int64
}

type slot[T any] struct {
	value T
	used  int64
}

// use returns the object's slot, and whether that is new.
func (w *window[T]) use(p place) (_ *slot[T], fresh bool) {
	s := w.held[p]
	if fresh = s == nil; fresh {
		w.makeRoom()
		s = &slot[T]{}
		w.held[p] = s
	}
	w.uses++
	s.used = w.uses
	return s, fresh
}

func (w *window[T]) makeRoom() {
	if w.held == nil {
		w.held = map[place]*slot[T]{}
	}
	if len(w.held) < windowObjects {
		return
	}
	oldest, used := place{}, w.uses+1
	for p, s := range w.held {
		if s.used < used {
			oldest, used = p, s.used
		}
	}
	delete(w.held, oldest)
}
