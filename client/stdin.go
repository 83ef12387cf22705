package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/amberbox/amberbox/apiv1"
)

const (
	stdinChunkBytes = 64 << 10
	// stdinChunks is how many chunks are read ahead, and so how many one request carries.
	stdinChunks = 32
)

// chunk is the outcome of one Read.
type chunk struct {
	data []byte
	err  error
}

// feed copies r to a command's stdin and closes it. Each request carries what
// has been read by then, so none is open while r is silent and a restart of the
// server goes unnoticed. One that breaks in flight is an error: nobody knows
// how much of it arrived.
func (c *Client) feed(ctx context.Context, path string, r io.Reader) error {
	chunks := make(chan chunk, stdinChunks)
	go readAhead(ctx, r, chunks)
	for {
		var batch chunk
		select {
		case batch = <-chunks:
		case <-ctx.Done():
			return nil
		}
		waiting := len(chunks)
		batch.data = slices.Grow(batch.data, waiting*len(batch.data))
		for range waiting {
			next := <-chunks
			batch = chunk{append(batch.data, next.data...), next.err}
		}
		eof := errors.Is(batch.err, io.EOF)
		if batch.err != nil && !eof {
			return fmt.Errorf("read the command's input: %w", batch.err)
		}
		write := stdinRequest(path, batch.data, eof)
		write.retry = always
		switch err := c.do(ctx, write, nil); {
		case IsType(err, apiv1.ErrInvalidState):
			return nil // The command has ended or closed its stdin, which is its right.
		case err != nil:
			return fmt.Errorf("send the command's input: %w", err)
		case eof:
			return nil
		}
	}
}

func readAhead(ctx context.Context, r io.Reader, chunks chan<- chunk) {
	for {
		data := make([]byte, stdinChunkBytes)
		n, err := io.ReadAtLeast(r, data, 1)
		select {
		case chunks <- chunk{data[:n], err}:
		case <-ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

func stdinRequest(path string, data []byte, eof bool) request {
	return request{
		method: http.MethodPost, path: path + "/stdin", query: url.Values{"close": {fmt.Sprint(eof)}},
		data: data, contentType: apiv1.MediaRaw,
	}
}
