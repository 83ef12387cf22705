package agent

import (
	"context"
	"iter"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/wire"
)

// Stream follows an execution. While it is open, the command waits for it
// rather than lose output; closing it does not end the command.
type Stream struct {
	// Execution is the state when the stream was opened, and once Output has
	// ended without an error, the result. It holds no output.
	Execution apiv1.Execution

	call *call
}

// Stream starts a command and follows it. The caller must close the stream.
func (c *Client) Stream(ctx context.Context, id string, req apiv1.Exec) (*Stream, error) {
	request, err := c.execRequest(id, req)
	if err != nil {
		return nil, err
	}
	return c.follow(ctx, request, req.Encoding)
}

// Attach follows an execution from the given offsets. Output that is no longer
// kept shows as a jump in the offsets. The caller must close the stream.
func (c *Client) Attach(ctx context.Context, id string, from apiv1.Attach) (*Stream, error) {
	return c.follow(ctx, attachRequest(id, from), from.Encoding)
}

func (c *Client) follow(ctx context.Context, req wire.Request, encoding string) (*Stream, error) {
	req.Watch = wire.WatchFollow
	call, err := c.open(ctx, req)
	if err != nil {
		return nil, err
	}
	s := &Stream{call: call}
	f, err := call.Next()
	if err == nil {
		s.Execution, err = call.decodeExecution(f, req.Execution, encoding)
	}
	if err != nil {
		call.Close()
		return nil, call.explain(err)
	}
	return s, nil
}

// Output yields the output until the command ends or an error is yielded. As
// utf8, no character is split between two pieces. It can be used once.
func (s *Stream) Output() iter.Seq2[apiv1.Output, error] {
	return func(yield func(apiv1.Output, error) bool) {
		if err := s.relay(func(o apiv1.Output) bool { return yield(o, nil) }); err != nil {
			yield(apiv1.Output{}, s.call.explain(err))
		}
	}
}

func (s *Stream) relay(yield func(apiv1.Output) bool) error {
	// Each stream's bytes that were not yielded yet, and the offset of the first.
	var held [2][]byte
	var offsets [2]int64
	release := func(i, n int) bool {
		if n == 0 {
			return true
		}
		piece := apiv1.Output{
			Stream: wire.Streams[i], Data: Encode(held[i][:n], s.Execution.Encoding),
			Offset: offsets[i], NextOffset: offsets[i] + int64(n),
		}
		held[i], offsets[i] = append(held[i][:0], held[i][n:]...), piece.NextOffset
		return yield(piece)
	}
	for {
		f, err := s.call.Next()
		if err != nil {
			return err
		}
		if f.Kind != wire.Stdout && f.Kind != wire.Stderr {
			result, err := s.call.decodeExecution(f, s.Execution.ID, s.Execution.Encoding)
			s.call.whole.Store(err == nil)
			if err == nil && release(0, len(held[0])) && release(1, len(held[1])) {
				s.Execution = result
			}
			return err
		}
		i := int(f.Kind - wire.Stdout)
		if gap := f.Offset != offsets[i]+int64(len(held[i])); gap {
			if !release(i, len(held[i])) {
				return nil
			}
			offsets[i] = f.Offset
		}
		if held[i], err = s.call.Payload(held[i], f, wire.MaxOutput); err != nil {
			return err
		}
		if !release(i, encodable(held[i], s.Execution.Encoding)) {
			return nil
		}
	}
}

// Close detaches from the execution.
func (s *Stream) Close() error { return s.call.Close() }
