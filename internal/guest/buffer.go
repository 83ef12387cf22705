package guest

// A buffer keeps the start and the end of a stream, by offset. It allocates only
// what it holds.
type buffer struct {
	headSize, tailSize int

	head []byte
	// tail is a ring, in which offset headSize has index 0.
	tail []byte
	// end is how many bytes were written.
	end int64
}

func (b *buffer) write(p []byte) {
	for len(p) > 0 {
		var n int
		switch {
		case len(b.head) < b.headSize:
			b.head, n = appendUpTo(b.head, p, b.headSize)
		case len(b.tail) < b.tailSize:
			b.tail, n = appendUpTo(b.tail, p, b.tailSize)
		default:
			n = copy(b.tail[b.tailIndex(b.end):], p)
		}
		b.end += int64(n)
		p = p[n:]
	}
}

// appendUpTo appends as much of p as keeps dst within limit. It doubles, where
// append would copy a large slice many times and then overshoot.
func appendUpTo(dst, p []byte, limit int) ([]byte, int) {
	n := min(len(p), limit-len(dst))
	if need := len(dst) + n; need > cap(dst) {
		dst = append(make([]byte, 0, min(max(need, 2*cap(dst)), limit)), dst...)
	}
	return append(dst, p[:n]...), n
}

func (b *buffer) tailIndex(offset int64) int64 {
	return (offset - int64(b.headSize)) % int64(b.tailSize)
}

// from returns the first run of kept bytes at or after offset, and where it
// starts. The bytes are valid until the next write.
func (b *buffer) from(offset int64) (start int64, run []byte) {
	if offset < int64(len(b.head)) {
		return offset, b.head[offset:]
	}
	if offset >= b.end {
		return offset, nil
	}
	start = max(offset, b.end-int64(len(b.tail)))
	run = b.tail[b.tailIndex(start):]
	return start, run[:min(int64(len(run)), b.end-start)]
}

// size returns the memory that the buffer holds.
func (b *buffer) size() int { return cap(b.head) + cap(b.tail) }
