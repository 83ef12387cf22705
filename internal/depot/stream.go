package depot

import (
	"context"
	"hash/crc32"
	"slices"
)

const (
	// A map is cut into blocks of about twice minMapBlock, at places that depend
	// on the runs there, so that a change moves few cuts.
	minMapBlock = 64
	mapCutEvery = 8
	// maxRootMap is the longest map that a head holds.
	maxRootMap = 128

	// A stream's download fetches at most maxRefetch times its length, and a
	// window's worth. Blocks that lie too scattered for that are sent again.
	maxRefetch = 8

	// A block of up to tinyBytes, such as a header, is hashed with the one before
	// it. Its like would be found everywhere, and cost a download an object each time.
	tinyBytes = 16
)

// These begin what is hashed, so that no block can pass for another kind of thing.
var blockMark, tinyMark, stampMark = []byte{0}, []byte{1}, []byte{2}

// Stream takes the bytes of one of a parcel's streams. A block ends at each Cut
// and after a page's worth of bytes, and only whole blocks are reused.
type Stream struct {
	w       *Writer
	pending []byte
	runs    []run
	// expected is the block of the stock that comes next if nothing has moved.
	expected int
	last     blockHash
	// stamped has the runs since Recall began.
	stamped []run

	// These foresee the download.
	kept            window[struct{}]
	length, fetched int64
}

// Add adds the stream that write writes.
func (w *Writer) Add(name string, write func(*Stream) error) error {
	s := &Stream{w: w}
	if err := write(s); err != nil {
		return err
	}
	for depth := 0; ; depth++ {
		s.Cut()
		var encoded []byte
		for _, r := range s.runs[:min(len(s.runs), maxRootMap)] {
			encoded = r.appendTo(encoded)
		}
		if len(encoded) <= maxRootMap {
			w.streams[name] = root{depth, encoded}
			return context.Cause(w.ctx)
		}
		s = w.storeMap(s.runs)
	}
}

func (w *Writer) storeMap(runs []run) *Stream {
	s := &Stream{w: w}
	for _, r := range runs {
		start := len(s.pending)
		s.pending = r.appendTo(s.pending)
		if n := len(s.pending); n >= 8*minMapBlock || n >= minMapBlock && crc32.ChecksumIEEE(s.pending[start:])%mapCutEvery == 0 {
			s.Cut()
		}
	}
	return s
}

// Write fails once the upload has.
func (s *Stream) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), blockBytes-len(s.pending))
		if n == blockBytes {
			s.add(rest[:n])
		} else if s.pending = append(s.pending, rest[:n]...); len(s.pending) == blockBytes {
			s.Cut()
		}
		rest = rest[n:]
	}
	return len(p), context.Cause(s.w.ctx)
}

// Cut ends a block.
func (s *Stream) Cut() {
	if len(s.pending) > 0 {
		s.add(s.pending)
		s.pending = s.pending[:0]
	}
}

// Recall adds what write would, as whole blocks. It does not call write if this
// process has uploaded the same stamp in the base, so a stamp must never stand
// for two contents.
func (s *Stream) Recall(stamp []byte, write func() error) error {
	s.Cut()
	s.stamped = s.stamped[:0]
	key := s.w.hash(stampMark, stamp)
	if blocks := s.recalled(key); len(blocks) > 0 {
		for _, block := range blocks {
			s.reuse(block)
		}
	} else if err := write(); err != nil {
		return err
	}
	s.Cut()
	s.w.now.note(key, s.stamped)
	return context.Cause(s.w.ctx)
}

// recalled returns the blocks that a stamp stands for, if all may be reused.
func (s *Stream) recalled(stamp blockHash) (blocks []int) {
	for _, r := range s.w.before.recall(stamp) {
		var stocked bool
		if blocks, stocked = s.w.stock.blocksOf(blocks, r); !stocked {
			return nil
		}
	}
	if slices.ContainsFunc(blocks, func(block int) bool { return !s.affords(block) }) {
		return nil
	}
	return blocks
}

func (s *Stream) add(block []byte) {
	if len(block) <= tinyBytes {
		s.last = s.w.hash(tinyMark, s.last[:], block)
	} else {
		s.last = s.w.hash(blockMark, block)
	}
	if found := s.w.stock.find(s.last, s.expected); found >= 0 && s.affords(found) {
		s.reuse(found)
		return
	}
	s.expected++
	s.extend(s.w.keep(s.last, block))
}

// affords reports whether the download can have a block of the stock at a fair cost.
func (s *Stream) affords(block int) bool {
	if s.fetched < maxRefetch*s.length+windowObjects*objectBytes {
		return true
	}
	_, r := s.w.stock.locate(block)
	return s.kept.held[place{r.number, r.offset / objectBytes}] != nil
}

func (s *Stream) reuse(block int) {
	k := s.w.stock
	from, r := k.locate(block)
	if !k.used[block] {
		k.used[block] = true
		from.Live += r.length
	}
	s.expected, s.last = block+1, k.hashes[block]
	s.extend(r)
}

func (s *Stream) extend(r run) {
	s.length += r.length
	for at := range r.parts() {
		if _, fresh := s.kept.use(at); fresh {
			s.fetched += objectBytes
		}
	}
	s.runs, s.stamped = joined(s.runs, r), joined(s.stamped, r)
}

func joined(runs []run, r run) []run {
	if n := len(runs) - 1; n >= 0 && runs[n].number == r.number && runs[n].offset+runs[n].length == r.offset {
		runs[n].length += r.length
		return runs
	}
	return append(runs, r)
}
