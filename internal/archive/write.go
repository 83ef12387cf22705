package archive

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"io"

	"github.com/klauspost/compress/zstd"
)

// Write writes a stream to w, with the trees that trees encodes. After an
// error, what has been written has no checksum and no Reader accepts it.
func Write(w io.Writer, m Manifest, trees func(*Encoder) error) error {
	if _, err := io.WriteString(w, magic+version+"\n"); err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(windowBytes), zstd.WithEncoderConcurrency(2))
	if err != nil {
		return err
	}
	defer compressed.Reset(nil) // waits for its goroutines, which would write to w later
	sum := sha256.New()
	e := NewEncoder(io.MultiWriter(compressed, sum))
	if err := e.Record(m); err != nil {
		return err
	}
	if err := trees(e); err != nil {
		return err
	}
	if _, err := compressed.Write(sum.Sum(nil)); err != nil {
		return err
	}
	return compressed.Close()
}

// Encoder writes the entries of trees. It checks nothing.
type Encoder struct {
	w Blocks
}

// Blocks is a writer that stores only what it has not seen before.
type Blocks interface {
	io.Writer
	// Cut parts bytes that change for different reasons.
	Cut()
	// Recall calls write, unless it already has the bytes that the stamp stands for.
	Recall(stamp []byte, write func() error) error
}

// whole is the Blocks that has seen nothing.
type whole struct{ io.Writer }

func (whole) Cut()                                      {}
func (whole) Recall(_ []byte, write func() error) error { return write() }

// NewEncoder returns an encoder that writes to w, uncompressed.
func NewEncoder(w io.Writer) *Encoder { return &Encoder{whole{w}} }

// NewBlockEncoder returns an encoder that cuts between files, and around their content.
func NewBlockEncoder(b Blocks) *Encoder { return &Encoder{b} }

// Entry writes an entry.
func (e *Encoder) Entry(entry Entry) error {
	if entry.Type != End && entry.Size == 0 { // the others are cut along with what follows
		defer e.w.Cut()
	}
	return e.Record(entry)
}

// piece is what precedes a piece of content.
type piece struct {
	Offset int64
	Length uint32
}

// Piece writes content of the last File, beyond what is written of it already.
// What no piece covers is a hole. An empty piece ends the file.
func (e *Encoder) Piece(offset int64, data []byte) error {
	return e.StampedPiece(offset, data, nil, func() error { return nil })
}

// StampedPiece is Piece for data that fill has yet to read. It may do without
// them if it has had the same stamp before. A nil stamp stands for nothing.
func (e *Encoder) StampedPiece(offset int64, data, stamp []byte, fill func() error) error {
	if err := binary.Write(e.w, binary.BigEndian, piece{offset, uint32(len(data))}); err != nil || len(data) == 0 {
		return err
	}
	e.w.Cut()
	defer e.w.Cut()
	write := func() (err error) {
		if err = fill(); err == nil {
			_, err = e.w.Write(data)
		}
		return err
	}
	if stamp == nil {
		return write()
	}
	return e.w.Recall(stamp, write)
}

// Record writes v as JSON.
func (e *Encoder) Record(v any) error {
	data, err := json.Marshal(v, json.Deterministic(true))
	if err != nil {
		return err
	}
	if err := binary.Write(e.w, binary.BigEndian, uint32(len(data))); err != nil {
		return err
	}
	_, err = e.w.Write(data)
	return err
}
