package api

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
)

// op describes an operation. route is a method and a path below /v1.
func op(id, route, summary string) huma.Operation {
	method, path, _ := strings.Cut(route, " ")
	tag, _, _ := strings.Cut(path[1:], "/")
	return huma.Operation{OperationID: id, Method: method, Path: "/v1" + path, Summary: summary, Tags: []string{tag}}
}

// bodyTimeout bounds the arrival of a JSON body.
const bodyTimeout = 5 * time.Minute

// reply is a JSON reply.
type reply[T any] struct {
	Status int
	Body   T
}

// handle registers an operation with any kind of reply, such as a huma.StreamResponse.
func handle[I, O any](d *door, o huma.Operation, f func(context.Context, control.Caller, *I) (*O, error)) {
	o.MaxBodyBytes = cmp.Or(o.MaxBodyBytes, maxBodyBytes)
	o.BodyReadTimeout = cmp.Or(o.BodyReadTimeout, bodyTimeout)
	if _, hasJSON := reflect.TypeFor[I]().FieldByName("Body"); hasJSON {
		o.Middlewares = append(o.Middlewares, func(ctx huma.Context, next func(huma.Context)) {
			r, _ := humago.Unwrap(ctx)
			r.Header.Set("Content-Type", apiv1.MediaJSON) // curl -d calls every body a form.
			body := d.m.Hold(r.Context(), callerOf(ctx.Context()), r.Body)
			defer body.Release()
			r.Body = body
			next(huma.WithValue(ctx, bodyKey{}, body))
		})
	}
	huma.Register(d.huma, o, func(ctx context.Context, in *I) (*O, error) {
		out, err := f(ctx, callerOf(ctx), in)
		if err != nil {
			return nil, d.public(err)
		}
		return out, nil
	})
	d.describeErrors(o)
}

// bodyKey is that of the *control.HeldBody in the context of a request with JSON.
type bodyKey struct{}

// handleStatus registers an operation whose JSON reply has one of several statuses, the usual one first.
func handleStatus[I, T any](d *door, o huma.Operation, statuses []int, f func(context.Context, control.Caller, *I) (T, int, error)) {
	o.DefaultStatus = statuses[0]
	handle(d, o, func(ctx context.Context, c control.Caller, in *I) (*reply[T], error) {
		body, status, err := f(ctx, c, in)
		return &reply[T]{Status: status, Body: body}, err
	})
	responses := d.registered(o).Responses
	for _, status := range statuses[1:] {
		responses[strconv.Itoa(status)] = &huma.Response{Description: http.StatusText(status), Content: responses[strconv.Itoa(statuses[0])].Content}
	}
}

// handleJSON registers an operation that answers with JSON and one status.
func handleJSON[I, T any](d *door, o huma.Operation, status int, f func(control.Caller, *I) (T, error)) {
	handleStatus(d, o, []int{status}, func(_ context.Context, c control.Caller, in *I) (T, int, error) {
		body, err := f(c, in)
		return body, status, err
	})
}

// handleID registers an operation that takes nothing but an id.
func handleID[T any](d *door, o huma.Operation, f func(control.Caller, string) (T, error)) {
	handleJSON(d, o, http.StatusOK, func(c control.Caller, in *ByID) (T, error) { return f(c, in.ID) })
}

// handleChange registers an operation that takes an id and a JSON body.
func handleChange[B, T any](d *door, o huma.Operation, status int, f func(control.Caller, string, B) (T, error)) {
	handleJSON(d, o, status, func(c control.Caller, in *struct {
		ByID
		Body B
	}) (T, error) {
		return f(c, in.ID, in.Body)
	})
}

// handleCreate registers an operation that makes a resource from a JSON body.
func handleCreate[B, T any](d *door, o huma.Operation, f func(control.Caller, B) (T, error)) {
	handleJSON(d, o, http.StatusCreated, func(c control.Caller, in *struct{ Body B }) (T, error) { return f(c, in.Body) })
}

// handleList registers a list with no filter.
func handleList[T any](d *door, o huma.Operation, f func(control.Caller, apiv1.Page) (apiv1.List[T], error)) {
	handleJSON(d, o, http.StatusOK, func(c control.Caller, in *apiv1.Page) (apiv1.List[T], error) { return f(c, *in) })
}

// ByID is the {id} of a path. It is exported because huma reads only such embedded fields.
type ByID struct {
	ID string `path:"id"`
}

// Idempotent lets a request be repeated safely.
type Idempotent struct {
	IdempotencyKey string `header:"Idempotency-Key" maxLength:"255" doc:"A repeat with this key returns the first result, with status 200."`
}

// createdStatus is the status of a request that makes something.
func createdStatus(replayed bool, status int) int {
	if replayed {
		return http.StatusOK
	}
	return status
}

// orZero stands in for a body that was left out.
func orZero[T any](body *T) T { return *cmp.Or(body, new(T)) }

func (d *door) registered(o huma.Operation) *huma.Operation {
	item := d.huma.OpenAPI().Paths[o.Path]
	return map[string]*huma.Operation{
		http.MethodGet: item.Get, http.MethodPost: item.Post, http.MethodPut: item.Put,
		http.MethodPatch: item.Patch, http.MethodDelete: item.Delete,
	}[o.Method]
}
