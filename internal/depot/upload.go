package depot

import (
	"cmp"
	"context"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"hash"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Writer makes a parcel.
type Writer struct {
	store *Store
	ctx   context.Context // ends when a put fails
	puts  *errgroup.Group
	sent  atomic.Int64

	self        source
	data, index log
	streams     map[string]root
	stock       *stock
	// before is the base's memo, and now is this parcel's.
	before, now *memo
	// hasher has a key, so that no guest can make two blocks with one hash.
	hasher hash.Hash
	sum    [sha256.Size]byte
}

// Upload makes the parcel id of the streams that write adds. It sends only the
// blocks that base lacks, and ignores what is damaged or missing of that. After
// an error it may be repeated; what it has left goes with the parcel's Remove.
func (s *Store) Upload(ctx context.Context, id string, base Ref, write func(*Writer) error) (Receipt, error) {
	w, err := s.newWriter(ctx, id, base)
	if err != nil {
		return Receipt{}, err
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	w.puts, w.ctx = errgroup.WithContext(running)
	w.puts.SetLimit(parallel)
	if err = write(w); err == nil {
		w.flush(&w.data)
		w.flush(&w.index)
	} else {
		stop(err)
	}
	if err := cmp.Or(w.puts.Wait(), err); err != nil {
		return Receipt{}, err
	}
	return w.finish(ctx)
}

func (s *Store) newWriter(ctx context.Context, id string, base Ref) (*Writer, error) {
	key, err := hkdf.Expand(sha256.New, s.secret, "blocks", keyBytes)
	if err := cmp.Or(err, checkID(id)); err != nil {
		return nil, err
	}
	w := &Writer{
		store: s, self: source{Number: 1, ID: id, Salt: make([]byte, saltBytes)},
		data: log{kind: dataKind}, index: log{kind: indexKind}, streams: map[string]root{}, hasher: hmac.New(sha256.New, key),
		before: s.memos.of(base), now: &memo{},
	}
	rand.Read(w.self.Salt)
	var sources []source
	if base != (Ref{}) {
		if h, err := s.readHead(ctx, base); err == nil {
			sources, w.self.Number = worthKeeping(h), h.self().Number+1
		} else if !errors.Is(err, ErrCorrupt) && !errors.Is(err, errNewer) {
			return nil, err
		}
	}
	w.stock, err = s.takeStock(ctx, sources)
	return w, err
}

// finish writes the head, once all that it names is stored.
func (w *Writer) finish(ctx context.Context) (r Receipt, err error) {
	h := head{Format: format, Streams: w.streams}
	for _, from := range w.stock.sources {
		if from.Live > 0 {
			h.Sources, r.Needs = append(h.Sources, from.source), append(r.Needs, from.ID)
		}
	}
	w.self.Live, w.self.Tags = w.self.Bytes, w.data.tags.Load()
	h.Sources = append(h.Sources, w.self)
	data, err := json.Marshal(h)
	if err != nil {
		return Receipt{}, err
	}
	stored, err := w.store.put(ctx, w.self.prefix(headKind), data)
	if err != nil {
		return Receipt{}, err
	}
	r.Sum, r.Bytes = sumOf(w.self.Salt, data), w.sent.Load()+stored.size
	w.now.parcel = Ref{w.self.ID, r.Sum}
	w.store.memos.add(w.now)
	return r, nil
}

func (w *Writer) hash(parts ...[]byte) blockHash {
	w.hasher.Reset()
	for _, part := range parts {
		w.hasher.Write(part)
	}
	return blockHash(w.hasher.Sum(w.sum[:0]))
}

// keep adds a block to the parcel's own logs.
func (w *Writer) keep(hash blockHash, block []byte) run {
	r := run{w.self.Number, w.self.Bytes, int64(len(block))}
	w.self.Bytes += r.length
	w.self.Blocks++
	w.append(&w.data, block)
	w.append(&w.index, binary.BigEndian.AppendUint16(hash[:], uint16(len(block))))
	return r
}

// log is a log that is being written.
type log struct {
	kind    string
	pending []byte
	objects int64
	tags    atomic.Uint32
}

func (w *Writer) append(l *log, data []byte) {
	n := min(len(data), objectBytes-len(l.pending))
	if l.pending = append(l.pending, data[:n]...); len(l.pending) == objectBytes {
		w.flush(l)
		l.pending = append(make([]byte, 0, objectBytes), data[n:]...)
	}
}

// flush starts to store a log's next object.
func (w *Writer) flush(l *log) {
	if len(l.pending) == 0 {
		return
	}
	name, plain := w.self.objectName(l.kind, l.objects), l.pending
	l.objects++
	w.puts.Go(func() error {
		stored, err := w.store.put(w.ctx, name, plain)
		w.sent.Add(stored.size)
		l.tags.Add(stored.tag())
		return err
	})
}
