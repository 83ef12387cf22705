package archive

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"hash"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/amberbox/amberbox/internal/fault"
)

// Reader reads an untrusted stream: each of its trees in turn, and then Finish.
// Nothing that it has returned is known to be undamaged before that succeeds.
// Whatever is wrong with the stream is reported as a fault.
type Reader struct {
	Manifest Manifest

	plain *zstd.Decoder
	sum   hash.Hash
	trees Decoder // of plain, by way of the hashes
}

// Decoder reads what an Encoder wrote.
type Decoder struct {
	in     io.Reader
	buffer []byte
}

// NewDecoder returns a decoder of r, which is not compressed and has no checksum.
func NewDecoder(r io.Reader) *Decoder { return &Decoder{in: r} }

// Record reads a record into v.
func (d *Decoder) Record(v any) error { return d.record(maxManifestBytes, v) }

// NewReader reads a stream as far as its manifest. The caller closes the reader.
func NewReader(stream io.Reader) (*Reader, error) {
	buffered := bufio.NewReader(stream)
	line, _ := buffered.ReadSlice('\n')
	found, isExport := strings.CutPrefix(string(line), magic)
	if found = strings.TrimSuffix(found, "\n"); !isExport {
		return nil, fault.Invalid("this is not an exported snapshot; make one with: amberbox snapshot export")
	} else if found != version {
		return nil, fault.Invalid("the archive has format %.20q, and this server reads format %s; upgrade the server", found, version)
	}
	plain, err := zstd.NewReader(buffered, zstd.WithDecoderMaxWindow(windowBytes), zstd.WithDecoderMaxMemory(windowBytes), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	r := &Reader{plain: plain, sum: sha256.New()}
	r.trees.in = io.TeeReader(plain, r.sum)
	if err := r.trees.Record(&r.Manifest); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Finish verifies the checksum, and that nothing follows it.
func (r *Reader) Finish() error {
	want := r.sum.Sum(nil)
	got, err := r.trees.next(uint32(len(want)))
	if err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return damaged(errors.New("its checksum is wrong"))
	}
	if _, err := io.ReadFull(r.plain, got[:1]); !errors.Is(err, io.EOF) {
		return damaged(cmp.Or(err, errors.New("it goes on after its checksum")))
	}
	return nil
}

// Close frees the reader's memory.
func (r *Reader) Close() { r.plain.Close() }

// next returns n bytes, which last until the next call.
func (d *Decoder) next(n uint32) ([]byte, error) {
	if int(n) > len(d.buffer) {
		d.buffer = make([]byte, n)
	}
	_, err := io.ReadFull(d.in, d.buffer[:n])
	return d.buffer[:n], damaged(err)
}

func (d *Decoder) header(v any) error { return damaged(binary.Read(d.in, binary.BigEndian, v)) }

// record decodes JSON into v. An unknown field is an error, since it may be a
// restriction that this server would not keep.
func (d *Decoder) record(limit uint32, v any) error {
	var length uint32
	if err := d.header(&length); err != nil {
		return err
	}
	if length > limit {
		return damaged(errors.New("a record is too long"))
	}
	data, err := d.next(length)
	if err != nil {
		return err
	}
	err = json.Unmarshal(data, v, json.RejectUnknownMembers(true))
	if errors.Is(err, json.ErrUnknownName) {
		return fault.Invalid("the archive has a field that this server does not know (%.200v); upgrade the server", err)
	}
	return damaged(err)
}

func damaged(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fault.Invalid("the archive is truncated; export or copy it again")
	}
	return fault.Invalid("the archive is damaged (%.200v); export or copy it again", err)
}
