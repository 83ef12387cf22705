package depot

import (
	"context"
	"hash/crc32"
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
)

// Stream takes the bytes of one of a parcel's streams. A block ends at each Cut
// and after a page's worth of bytes, and only whole blocks are reused.
type Stream struct {
	w       *Writer
	pending []byte
	runs    []run
	// expected is the block of the stock that comes next if nothing has moved.
	expected int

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

func (s *Stream) add(block []byte) {
	hash := s.w.hash(block)
	if found := s.w.stock.find(hash, s.expected); found >= 0 && s.affords(found) {
		s.reuse(found)
		return
	}
	s.expected++
	s.extend(s.w.keep(hash, block))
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
	s.expected = block + 1
	s.extend(r)
}

func (s *Stream) extend(r run) {
	s.length += r.length
	for at := range r.parts() {
		if _, fresh := s.kept.use(at); fresh {
			s.fetched += objectBytes
		}
	}
	if n := len(s.runs) - 1; n >= 0 && s.runs[n].number == r.number && s.runs[n].offset+s.runs[n].length == r.offset {
		s.runs[n].length += r.length
	} else {
		s.runs = append(s.runs, r)
	}
}
