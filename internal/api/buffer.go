package api

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/internal/control"
)

// A buffer is a request's leave to hold a file or a list in memory.
type buffer struct {
	ctx context.Context
	// enlarge waits for the account's turn to hold more than control.SmallBytes. Call it once at most.
	enlarge func() error
}

// buffering is like using, for a request that has bodyTimeout to be done with a buffer.
func (d *door) buffering(ctx context.Context, c control.Caller, id string, access control.Access, serve func(http.ResponseWriter, *control.Use, buffer) error) *huma.StreamResponse {
	return d.using(c, id, access, func(w http.ResponseWriter, use *control.Use) error {
		deadline, conn := time.Now().Add(bodyTimeout), http.NewResponseController(w)
		_, _ = conn.SetReadDeadline(deadline), conn.SetWriteDeadline(deadline) // A client in this process has none.
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		endTurn := func() {}
		defer func() { endTurn() }()
		return serve(w, use, buffer{ctx, func() error {
			end, err := d.m.AwaitBuffer(ctx, c)
			if err == nil {
				endTurn = end
			}
			return err
		}})
	})
}

// read returns up to limit bytes of r.
func (b buffer) read(r io.Reader, limit int64) ([]byte, error) {
	head, err := io.ReadAll(io.LimitReader(r, control.SmallBytes))
	if err != nil || len(head) < control.SmallBytes {
		return head, err
	}
	if err := b.enlarge(); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(head), r), limit))
}
