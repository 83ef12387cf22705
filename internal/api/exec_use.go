package api

import (
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

// using returns a reply that serve writes while it holds a running sandbox.
// Serve may return an error only if it has written nothing.
func (d *door) using(c control.Caller, id string, access control.Access, serve func(http.ResponseWriter, *control.Use) error) *huma.StreamResponse {
	return respond(func(w http.ResponseWriter) {
		use, err := d.m.Use(c, id, access)
		if err == nil {
			defer use.Done()
			err = explainDisconnect(use, serve(w, use))
		}
		if err != nil {
			WriteError(w, d.public(err))
		}
	})
}

// explainDisconnect says why a call's connection to the guest broke, if it did.
func explainDisconnect(use *control.Use, err error) error {
	if !errors.Is(err, agent.ErrDisconnected) {
		return err
	}
	if err := use.Suspended(); err != nil {
		return err
	}
	return fault.New(apiv1.ErrRuntime, "sandbox %s stopped during the call; get it to see why", use.SandboxID)
}

// answer writes v, unless there is an error to return instead.
func answer(w http.ResponseWriter, v any, err error) error {
	if err == nil {
		writeJSON(w, http.StatusOK, v)
	}
	return err
}

// confirm answers with no content, unless there is an error to return instead.
func confirm(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// answers documents the reply of an operation that writes its own.
func answers(o huma.Operation, status int, body map[string]*huma.MediaType) huma.Operation {
	o.DefaultStatus = status
	o.Responses = map[string]*huma.Response{strconv.Itoa(status): {Description: http.StatusText(status), Content: body}}
	return o
}

// requestBody blames the client for the errors of a body that is streamed.
type requestBody struct{ r io.Reader }

func (b requestBody) Read(p []byte) (int, error) {
	n, err := b.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, fault.Invalid("the request's body was cut short")
	}
	return n, err
}
