package client

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"sync"
)

// InProcess sends requests straight to a handler in this program. Replies
// stream as they do over a connection, but WebSockets do not work.
func InProcess(h http.Handler) Option { return WithTransport(inProcess{h}) }

type inProcess struct{ handler http.Handler }

func (t inProcess) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	served := req.Clone(ctx)
	if served.Body == nil {
		served.Body = http.NoBody
	}
	body, pipe := io.Pipe()
	context.AfterFunc(ctx, func() { _ = pipe.CloseWithError(ctx.Err()) })
	w := &pipedReply{PipeWriter: pipe, header: http.Header{}, begun: make(chan *http.Response, 1)}
	go func() {
		defer cancel()
		defer served.Body.Close()
		defer func() {
			if recover() != nil { // as a server does, it breaks off only this reply
				w.WriteHeader(http.StatusInternalServerError)
				_ = pipe.CloseWithError(io.ErrUnexpectedEOF)
			}
		}()
		t.handler.ServeHTTP(w, served)
		w.Flush()
		_ = pipe.Close()
	}()
	select {
	case resp := <-w.begun:
		resp.Request, resp.Body = req, pipedBody{body, cancel}
		return resp, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

// pipedReply is the handler's end of a reply.
type pipedReply struct {
	*io.PipeWriter
	header http.Header
	once   sync.Once
	begun  chan *http.Response
}

func (w *pipedReply) Header() http.Header { return w.header }

func (w *pipedReply) WriteHeader(status int) {
	w.once.Do(func() {
		w.begun <- &http.Response{StatusCode: status, Status: strconv.Itoa(status), Header: w.header.Clone(), ContentLength: -1}
	})
}

func (w *pipedReply) Flush() { w.WriteHeader(http.StatusOK) }

func (w *pipedReply) Write(p []byte) (int, error) {
	w.Flush()
	return w.PipeWriter.Write(p)
}

// pipedBody is the client's end. Closing it ends the request.
type pipedBody struct {
	io.Reader
	cancel context.CancelFunc
}

func (b pipedBody) Close() error {
	b.cancel()
	return nil
}
