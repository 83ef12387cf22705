package depot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Parcel is a parcel whose head and index are sound.
type Parcel struct {
	store *Store
	head  *head
}

// Fetch opens a parcel for reading.
func (s *Store) Fetch(ctx context.Context, ref Ref) (*Parcel, error) {
	h, err := s.readHead(ctx, ref)
	if err != nil {
		return nil, err
	}
	// No stream needs the index, but damage to any of a parcel's objects is to show.
	_, err = s.readIndex(ctx, h.self())
	return &Parcel{s, h}, err
}

func (s *Store) readHead(ctx context.Context, ref Ref) (*head, error) {
	sum, err := hex.DecodeString(ref.Sum)
	if err != nil || len(sum) < saltBytes || checkID(ref.ID) != nil {
		return nil, malformed("the reference to a parcel")
	}
	named := source{ID: ref.ID, Salt: sum[:saltBytes]}
	data, err := s.get(ctx, named.prefix(headKind))
	if err != nil {
		return nil, err
	}
	if sumOf(named.Salt, data) != ref.Sum {
		return nil, fmt.Errorf("%w: parcel %s is not the one that was recorded", ErrCorrupt, ref.ID)
	}
	return parseHead(data)
}

// readObject returns an object of a log of that many bytes.
func (s *Store) readObject(ctx context.Context, from *source, kind string, n, logBytes int64) ([]byte, error) {
	name := from.objectName(kind, n)
	data, err := s.get(ctx, name)
	if err == nil && int64(len(data)) != min(objectBytes, logBytes-n*objectBytes) {
		return nil, malformed(name)
	}
	return data, err
}

func (s *Store) readIndex(ctx context.Context, from *source) ([]byte, error) {
	size := from.Blocks * entryBytes
	index := make([]byte, size)
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallel)
	for n := int64(0); n*objectBytes < size; n++ {
		reads.Go(func() error {
			data, err := s.readObject(ctx, from, indexKind, n, size)
			copy(index[n*objectBytes:], data)
			return err
		})
	}
	return index, reads.Wait()
}

// Read passes a stream to use, which must read all of it and gets only verified
// bytes. If the stream breaks off, Read returns why, whatever use made of that.
func (p *Parcel) Read(ctx context.Context, stream string, use func(io.Reader) error) error {
	top, ok := p.head.Streams[stream]
	if !ok {
		return fmt.Errorf("parcel %s holds no %s", p.head.self().ID, stream)
	}
	runs := top.Map
	for range top.Depth {
		var below bytes.Buffer
		if err := p.readMapped(ctx, runs, func(r io.Reader) error { _, err := below.ReadFrom(r); return err }); err != nil {
			return err
		}
		runs = below.Bytes()
	}
	return p.readMapped(ctx, runs, use)
}

func (p *Parcel) readMapped(ctx context.Context, encoded []byte, use func(io.Reader) error) error {
	runs, err := p.head.parseMap(encoded)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	r := &reader{Parcel: p, ctx: ctx, steps: make(chan step, 4096), ahead: make(chan struct{}, parallel)}
	defer r.workers.Wait()
	defer stop()
	r.workers.Go(func() { r.plan(runs) })
	if err := use(r); err != nil {
		return cmp.Or(r.err, err)
	}
	if _, err := r.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		return cmp.Or(err, errors.New("a parcel's stream goes on after its end"))
	}
	return nil
}

// reader reads the runs of a map, whose objects are fetched ahead of it.
type reader struct {
	*Parcel
	ctx     context.Context
	steps   chan step
	ahead   chan struct{} // holds one for each fetch that Read has not reached
	workers sync.WaitGroup

	rest []byte
	err  error
}

type step struct {
	*fetch
	part
	first bool // of those that use this fetch
}

type fetch struct {
	done chan struct{}
	data []byte
	err  error
}

func (r *reader) plan(runs []run) {
	defer close(r.steps)
	lastRun := map[place]int{}
	for i, run := range runs {
		for at := range run.parts() {
			lastRun[at] = i
		}
	}
	var kept window[*fetch]
	for i, run := range runs {
		for at, part := range run.parts() {
			slot, fresh := kept.use(at)
			if fresh {
				if !send(r.ctx, r.ahead, struct{}{}) {
					return
				}
				slot.value = r.start(at)
			}
			if lastRun[at] == i {
				delete(kept.held, at)
			}
			if !send(r.ctx, r.steps, step{slot.value, part, fresh}) {
				return
			}
		}
	}
}

func send[T any](ctx context.Context, c chan<- T, v T) bool {
	select {
	case c <- v:
		return true
	case <-ctx.Done():
		return false
	}
}

func (r *reader) start(at place) *fetch {
	f, from := &fetch{done: make(chan struct{})}, r.head.source(at.number)
	r.workers.Go(func() {
		defer close(f.done)
		f.data, f.err = r.store.readObject(r.ctx, from, dataKind, at.object, from.Bytes)
	})
	return f
}

func (r *reader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 && r.err == nil {
		s, more := <-r.steps
		if more {
			<-s.done
			r.err = s.err
		}
		if r.err = cmp.Or(r.err, context.Cause(r.ctx)); r.err != nil {
			return 0, r.err
		} else if !more {
			return 0, io.EOF
		}
		if r.rest = s.data[s.from:s.to]; s.first {
			<-r.ahead
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, r.err
}
