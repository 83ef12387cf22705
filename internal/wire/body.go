package wire

import (
	"io"
	"slices"
	"sync"
)

// BulkSize is the size of the buffers that bodies pass through. System calls
// are dear in a sandbox, so it is large.
const BulkSize = 512 << 10

var bulkBuffers = sync.Pool{New: func() any { return new([BulkSize]byte) }}

// Copy is io.Copy through a buffer of BulkSize.
func Copy(dst io.Writer, src io.Reader) (int64, error) {
	buf := bulkBuffers.Get().(*[BulkSize]byte)
	defer bulkBuffers.Put(buf)
	// The wrappers hide ReadFrom and WriteTo, which would use small buffers.
	return io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, buf[:])
}

// BodyWriter returns a writer that sends each write at once, as Data frames.
// The body is whole only after SendEnd.
func (c *Conn) BodyWriter() io.Writer { return bodyWriter{c} }

type bodyWriter struct{ conn *Conn }

func (w bodyWriter) Write(p []byte) (int, error) {
	for piece := range slices.Chunk(p, MaxFrame) {
		if err := w.conn.Send(Data, 0, piece); err != nil {
			return 0, err
		}
	}
	if err := w.conn.Flush(); err != nil {
		return 0, err
	}
	return len(p), nil
}

// BodyReader returns a reader of the body that comes next. It gives io.EOF only
// for a body that is whole.
func (c *Conn) BodyReader() io.Reader { return &bodyReader{conn: c} }

type bodyReader struct {
	conn *Conn
	left int // in the present frame
	err  error
}

func (r *bodyReader) Read(p []byte) (int, error) {
	if r.left == 0 && r.err == nil {
		r.left, r.err = r.nextFrame()
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.conn.r.Read(p[:min(len(p), r.left)])
	r.left -= n
	r.err = broken(err)
	return n, r.err
}

func (r *bodyReader) nextFrame() (size int, err error) {
	f, err := r.conn.Next()
	switch {
	case err != nil:
		return 0, err
	case f.Kind == End:
		return 0, io.EOF
	case f.Kind != Data:
		return 0, f.Unexpected()
	}
	return f.Size, nil
}
