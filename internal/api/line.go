package api

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/tunnel"
)

// onLine is like using, for a reply that lasts and lets the sandbox idle.
func (d *door) onLine(ctx context.Context, c control.Caller, id string, access control.Access, serve func(http.ResponseWriter, *control.Line) error) *huma.StreamResponse {
	return respond(func(w http.ResponseWriter) {
		line, err := d.m.OpenLine(ctx, c, id, access)
		if err == nil {
			defer line.Close()
			err = serve(w, line)
		}
		if err != nil {
			WriteError(w, d.public(err))
		}
	})
}

// interrupted reports whether a line ended because the client or the server is
// going away. With no last word, a client reconnects.
func interrupted(line *control.Line, err error) bool {
	return line.Context().Err() != nil || fault.Is(err, apiv1.ErrNoCapacity)
}

// needWebSocket refuses a plain request before anything is woken or started.
func (raw *Raw) needWebSocket() error {
	if !strings.EqualFold(raw.r.Header.Get("Upgrade"), "websocket") {
		return fault.Invalid("this route is a WebSocket; connect with a WebSocket client")
	}
	return nil
}

// accept upgrades a request, or else answers it with an error and returns nil.
// The WebSocket and the line end together.
func (raw *Raw) accept(w http.ResponseWriter, line *control.Line) *websocket.Conn {
	ws, err := websocket.Accept(w, raw.r, nil)
	if err != nil {
		return nil
	}
	ws.SetReadLimit(apiv1.MaxFrameBytes)
	go func() {
		defer line.Close()
		defer func() { _ = ws.CloseNow() }()
		// A ping would fail a peer that is only slow to read.
		for ctx := line.Context(); ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(keepAliveInterval):
			}
			if tunnel.Send(ctx, ws, apiv1.Control{Type: apiv1.ControlKeepAlive}) != nil {
				return
			}
		}
	}()
	return ws
}
