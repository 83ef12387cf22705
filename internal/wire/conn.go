package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	Hello   Kind = iota + 1 // the token; its offset is the Version
	Message                 // JSON
	Error                   // a Failure, as JSON
	Data                    // a piece of a body
	End                     // nothing: a body, a series or a reply is whole
	Stdout                  // output, at an offset
	Stderr                  // output, at an offset
)

const (
	// A header is a kind, a 24-bit size and a 64-bit offset, big-endian.
	headerSize = 12
	// MaxFrame is the largest payload that a header can announce.
	MaxFrame = 1<<24 - 1
	// MaxOutput is the largest payload of a Stdout or Stderr frame.
	MaxOutput = 64 << 10
	// maxFailure is the largest payload of an Error frame.
	maxFailure = 64 << 10
	// flushAt is how many bytes may wait to be sent.
	flushAt = 16 << 10
)

var (
	// ErrBroken matches the errors of a connection that failed or ended early.
	ErrBroken = errors.New("the connection to the sandbox broke")
	// ErrProtocol matches the errors of a peer that broke the protocol.
	ErrProtocol = errors.New("protocol violation")
	// ErrTooLarge is returned for a payload of more than MaxFrame bytes.
	ErrTooLarge = errors.New("the message is too large")
)

// Failure is the peer's account of why a call failed. It is not to be trusted.
type Failure struct {
	Type    string `json:"type"`
	Message string `json:"message"`
}

func (f *Failure) Error() string { return f.Message }

// Frame is a frame's header.
type Frame struct {
	Kind   Kind
	Size   int
	Offset int64
}

// Conn reads and writes frames. One goroutine may read while another writes.
type Conn struct {
	r       *bufio.Reader
	w       io.Writer
	pending []byte
}

// NewConn returns a Conn that speaks over rw.
func NewConn(rw io.ReadWriter) *Conn { return &Conn{r: bufio.NewReader(rw), w: rw} }

// File names need not be UTF-8, and must not fail a whole listing.
var lenient = jsontext.AllowInvalidUTF8(true)

// Send queues a frame. Small frames wait for Flush, so that they share a packet.
func (c *Conn) Send(kind Kind, offset int64, payload []byte) error {
	if len(payload) > MaxFrame {
		return ErrTooLarge
	}
	c.pending = binary.BigEndian.AppendUint32(c.pending, uint32(kind)<<24|uint32(len(payload)))
	c.pending = binary.BigEndian.AppendUint64(c.pending, uint64(offset))
	if len(c.pending)+len(payload) < flushAt {
		c.pending = append(c.pending, payload...)
		return nil
	}
	return c.write(net.Buffers{c.pending, payload})
}

// SendJSON queues a Message or an Error.
func (c *Conn) SendJSON(kind Kind, v any) error {
	payload, err := json.Marshal(v, lenient)
	if err != nil {
		return err
	}
	return c.Send(kind, 0, payload)
}

// SendEnd queues an End.
func (c *Conn) SendEnd() error { return c.Send(End, 0, nil) }

// Flush sends the queued frames.
func (c *Conn) Flush() error {
	if len(c.pending) == 0 {
		return nil
	}
	return c.write(net.Buffers{c.pending})
}

func (c *Conn) write(buffers net.Buffers) error {
	c.pending = c.pending[:0]
	_, err := buffers.WriteTo(c.w)
	return broken(err)
}

// Next reads a header, whose payload must be read before the next one. An Error
// frame is returned as a *Failure.
func (c *Conn) Next() (Frame, error) {
	header, err := c.r.Peek(headerSize)
	if err != nil {
		return Frame{}, broken(err)
	}
	f := Frame{
		Kind:   Kind(header[0]),
		Size:   int(binary.BigEndian.Uint32(header) & MaxFrame),
		Offset: int64(binary.BigEndian.Uint64(header[4:])),
	}
	_, _ = c.r.Discard(headerSize)
	switch {
	case f.Kind < Hello || f.Kind > Stderr || f.Offset < 0 || f.Offset > 1<<62,
		f.Kind == End && f.Size != 0,
		f.Kind >= Data && f.Kind != End && f.Size == 0:
		return Frame{}, f.Unexpected()
	case f.Kind == Error:
		var failure Failure
		if err := c.decode(f, maxFailure, &failure); err != nil {
			return Frame{}, err
		}
		return Frame{}, &failure
	}
	return f, nil
}

// Await returns once the peer has sent more or hung up, and takes nothing.
func (c *Conn) Await() { _, _ = c.r.Peek(1) }

// Unexpected returns the error for a frame that has no place where it came.
func (f Frame) Unexpected() error {
	return fmt.Errorf("%w: unexpected frame of kind %d and %d bytes", ErrProtocol, f.Kind, f.Size)
}

// Payload appends the payload of f to dst, unless it has more than limit bytes.
func (c *Conn) Payload(dst []byte, f Frame, limit int) ([]byte, error) {
	if f.Size > limit {
		return nil, f.Unexpected()
	}
	dst = append(dst, make([]byte, f.Size)...)
	_, err := io.ReadFull(c.r, dst[len(dst)-f.Size:])
	return dst, broken(err)
}

// Decode reads into v the payload of f, a Message of at most limit bytes.
func (c *Conn) Decode(f Frame, limit int, v any) error {
	if f.Kind != Message {
		return f.Unexpected()
	}
	return c.decode(f, limit, v)
}

func (c *Conn) decode(f Frame, limit int, v any) error {
	payload, err := c.Payload(nil, f, limit)
	if err != nil {
		return err
	}
	if json.Unmarshal(payload, v, lenient) != nil {
		// The decoder's own error may quote the message, and so an env value.
		return fmt.Errorf("%w: malformed message", ErrProtocol)
	}
	return nil
}

// Receive reads into v the next frame, a Message of at most limit bytes.
func (c *Conn) Receive(limit int, v any) error {
	f, err := c.Next()
	if err != nil {
		return err
	}
	return c.Decode(f, limit, v)
}

// ReceiveEnd reads the next frame, an End.
func (c *Conn) ReceiveEnd() error {
	f, err := c.Next()
	if err == nil && f.Kind != End {
		return f.Unexpected()
	}
	return err
}

// broken marks an error of the connection. It hides the cause from errors.Is,
// so that a cut is never mistaken for the io.EOF of a whole body.
func broken(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrBroken, err.Error())
}
