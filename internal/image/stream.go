package image

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	readBufferBytes = 256 << 10
	// maxZstdWindow bounds a decoder's memory, at what the zstd command accepts by default.
	maxZstdWindow = 128 << 20
)

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

func isCompressed(head []byte) bool {
	return bytes.HasPrefix(head, gzipMagic) || bytes.HasPrefix(head, zstdMagic)
}

// decompress undoes gzip or zstd, and passes anything else through.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, readBufferBytes)
	head, err := buffered.Peek(len(zstdMagic))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(head, gzipMagic):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(head, zstdMagic):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// A budget is a writer that fails past a number of bytes, or once its context ends.
type budget struct {
	ctx         context.Context
	used, limit int64
}

func newBudget(ctx context.Context, limit int64) *budget { return &budget{ctx: ctx, limit: limit} }

func (b *budget) Write(p []byte) (int, error) {
	if b.used += int64(len(p)); b.used > b.limit {
		return 0, tooManyBytes(b.limit)
	}
	return len(p), b.ctx.Err()
}

func tooManyBytes(limit int64) error {
	return fault.New(apiv1.ErrTooLarge, "the image unpacks to more than the limit of %s", humanize.IBytes(uint64(limit)))
}

// blame turns an error from decoding what into the client's, unless it is
// already a fault or came from this host.
func blame(err error, what string) error {
	if _, fromHost := errors.AsType[syscall.Errno](err); fromHost || fault.Public(err) != nil {
		return err
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fault.Invalid("%s is truncated", what)
	}
	return fault.Invalid("%s is corrupt: %.200v", what, err)
}
