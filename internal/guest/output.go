package guest

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/wire"
)

const (
	// maxPipe is the most that a pipe can be made to hold.
	maxPipe = 1 << 20
	// maxLag is how far a command may run ahead of a follower. The tail has room
	// beyond it for one more read and for what the pipe holds at the exit, so an
	// execution can end without waiting for its followers.
	maxLag = wire.OutputTail - maxPipe - wire.MaxOutput

	// Stdout that follows other output is left to gather for gatherTime, or until there
	// are gatherBytes: a small piece costs nearly as much as a large one on its way to the client.
	gatherTime, gatherBytes = 10 * time.Millisecond, maxLag / 2
)

var chunks = sync.Pool{New: func() any { return new([wire.MaxOutput]byte) }}

// output is the stdout and stderr of an execution.
type output struct {
	mu sync.Mutex
	// changed is signalled whenever a field below changes.
	changed   sync.Cond
	streams   [2]buffer
	followers []*cursor
	// exited is set when the command has ended, and sealed once its last output is in.
	exited, sealed bool
}

// A cursor is a reader's place in each stream.
type cursor struct {
	offsets [2]int64
	// skipped is set once it has passed over output that is no longer kept.
	skipped bool
}

func newOutput() *output {
	o := &output{}
	o.changed.L = &o.mu
	for i := range o.streams {
		o.streams[i] = buffer{headSize: wire.OutputHead, tailSize: wire.OutputTail}
	}
	return o
}

// update makes a change and wakes all who wait for one.
func (o *output) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	o.changed.Broadcast()
}

// write adds to a stream, once every follower is near enough to its end.
func (o *output) write(stream int, p []byte) {
	lags := func(c *cursor) bool { return o.streams[stream].end-c.offsets[stream] > maxLag }
	o.update(func() {
		for !o.exited && slices.ContainsFunc(o.followers, lags) {
			o.changed.Wait()
		}
		o.streams[stream].write(p)
	})
}

// capture records what comes through the pipes of stdout and stderr. The
// function it returns is called when the command has ended: it takes what the
// pipes still hold, and seals the output. Whatever the command's children print
// later is discarded, so that they neither block nor die of a broken pipe.
func (o *output) capture(pipes [2]*os.File) (finish func()) {
	var recording sync.WaitGroup
	recording.Add(len(pipes))
	for stream, pipe := range pipes {
		go func() {
			defer pipe.Close()
			open := o.record(stream, pipe)
			recording.Done()
			if open {
				_, _ = io.Copy(io.Discard, pipe)
			}
		}()
	}
	return func() {
		o.update(func() { o.exited = true })
		for _, pipe := range pipes {
			_ = pipe.SetReadDeadline(time.Unix(1, 0))
		}
		recording.Wait()
	}
}

// record copies a pipe into a stream until its end, or until a deadline says that
// the command has ended. It reports whether the pipe may have more.
func (o *output) record(stream int, pipe *os.File) (open bool) {
	chunk := chunks.Get().(*[wire.MaxOutput]byte)
	defer chunks.Put(chunk)
	copyFrom := func(r io.Reader) error {
		for {
			n, err := r.Read(chunk[:])
			if err != nil {
				return err
			}
			o.write(stream, chunk[:n])
		}
	}
	if !errors.Is(copyFrom(pipe), os.ErrDeadlineExceeded) {
		return false
	}
	_ = pipe.SetReadDeadline(time.Time{})
	_ = copyFrom(io.LimitReader(pipe, unread(pipe)))
	return true
}

// unread returns how many bytes a pipe holds.
func unread(pipe *os.File) (n int64) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			held, _ := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
			n = int64(held)
		})
	}
	return n
}

// seal tells the followers that no more will come.
func (o *output) seal() { o.update(func() { o.sealed = true }) }

// hold makes the command wait for c rather than lose output, until release is called.
func (o *output) hold(c *cursor) (release func()) {
	o.update(func() { o.followers = append(o.followers, c) })
	return func() {
		o.update(func() { o.followers = slices.DeleteFunc(o.followers, func(f *cursor) bool { return f == c }) })
	}
}

// follow sends all output from c on, until it is sealed. In a dialogue, none is left to gather.
func (o *output) follow(ctx context.Context, conn *wire.Conn, c *cursor, dialogue bool) error {
	for {
		last := o.await(ctx, c, 1)
		if err := errors.Join(ctx.Err(), o.send(conn, c)); err != nil || last {
			return err
		}
		if err := conn.Flush(); err != nil {
			return err
		}
		if !dialogue {
			gathering, stop := context.WithTimeout(ctx, gatherTime)
			o.await(gathering, c, gatherBytes)
			stop()
		}
	}
}

// await waits until stdout has some bytes past c, no more will come, or ctx ends.
// Any of stderr ends the wait too, so that it keeps its place among stdout.
func (o *output) await(ctx context.Context, c *cursor, bytes int64) (sealed bool) {
	defer context.AfterFunc(ctx, func() { o.update(func() {}) })()
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.sealed && ctx.Err() == nil && o.streams[0].end-c.offsets[0] < bytes && o.streams[1].end <= c.offsets[1] {
		o.changed.Wait()
	}
	return o.sealed
}

// send sends what is kept from c up to the present end of each stream. That is
// never more than a head and a tail, however much is written meanwhile.
func (o *output) send(conn *wire.Conn, c *cursor) error {
	chunk := chunks.Get().(*[wire.MaxOutput]byte)
	defer chunks.Put(chunk)
	for stream := range o.streams {
		for end := o.end(stream); c.offsets[stream] < end; {
			start, n := o.take(stream, c, end, chunk[:])
			if n == 0 {
				break
			}
			if err := conn.Send(wire.Stdout+wire.Kind(stream), start, chunk[:n]); err != nil {
				return err
			}
		}
	}
	return nil
}

// take copies into p the next bytes of a stream that lie before end, and moves c past them.
func (o *output) take(stream int, c *cursor, end int64, p []byte) (start int64, n int) {
	o.update(func() {
		var run []byte
		start, run = o.streams[stream].from(c.offsets[stream])
		n = copy(p, run[:min(int64(len(run)), max(end-start, 0))])
		c.skipped = c.skipped || start > c.offsets[stream]
		c.offsets[stream] = start + int64(n)
	})
	return start, n
}

// end returns how many bytes a stream has had.
func (o *output) end(stream int) int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.streams[stream].end
}

// size returns the memory that the output holds.
func (o *output) size() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.streams[0].size() + o.streams[1].size()
}
