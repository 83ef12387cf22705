package api

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
)

// keepAliveInterval is well below the idle timeouts of common proxies.
const keepAliveInterval = 15 * time.Second

// relay answers with an execution's events, and closes the stream.
func (d *door) relay(ctx context.Context, w http.ResponseWriter, use *control.Use, stream *agent.Stream) {
	defer stream.Close()
	events := openEvents(w)
	defer events.close()
	var err error
	for output, failure := range stream.Output() {
		if err = failure; err != nil {
			break
		}
		if events.send(apiv1.SSEOutput, output) != nil {
			return
		}
	}
	result := stream.Execution
	result.SandboxID = use.SandboxID
	switch {
	case err == nil:
		_ = events.send(apiv1.SSEExit, result)
	case ctx.Err() != nil:
		// The server is stopping. A stream with no last event has clients reattach.
	case isLost(use, err):
		_ = events.send(apiv1.SSEExit, lost(result))
	default:
		_ = events.send(apiv1.SSEError, d.public(explainDisconnect(use, err)))
	}
}

// eventStream is a reply of server-sent events that sends comments while it is silent.
type eventStream struct {
	mu sync.Mutex
	// w is nil once the stream is closed.
	w         http.ResponseWriter
	keepAlive *time.Timer
}

func openEvents(w http.ResponseWriter) *eventStream {
	beginEvents(w)
	s := &eventStream{w: w}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keepAlive = time.AfterFunc(keepAliveInterval, s.comment)
	return s
}

func (s *eventStream) comment() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w != nil {
		_, _ = io.WriteString(s.w, ": keep-alive\n\n")
		_ = http.NewResponseController(s.w).Flush()
		s.keepAlive.Reset(keepAliveInterval)
	}
}

func (s *eventStream) send(name string, data any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keepAlive.Reset(keepAliveInterval)
	return sendEvent(s.w, name, data)
}

func (s *eventStream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.w = nil
	s.keepAlive.Stop()
}
