package client

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"sync"

	"github.com/amberbox/amberbox/apiv1"
)

const (
	// maxErrorBytes is how much of a failed request's reply is read.
	maxErrorBytes = 1 << 20
	pageSize      = 200
	bulkBytes     = 256 << 10
)

// request is one call of the API. It has at most one of json, data and stream.
type request struct {
	method string
	path   string
	query  url.Values
	accept string

	json        any
	data        []byte
	stream      io.Reader // Can be read only once, so the request is never repeated.
	contentType string    // Of data or stream.

	idempotencyKey string
	retry          retryRule
}

// route fills the %s of a path with escaped ids or names.
func route(format string, ids ...string) string {
	args := make([]any, len(ids))
	for i, id := range ids {
		args[i] = url.PathEscape(id)
	}
	return fmt.Sprintf(format, args...)
}

// queryOf encodes the fields of a struct that are not zero, by their query tags.
func queryOf(filter any) url.Values {
	query := url.Values{}
	for field, value := range reflect.ValueOf(filter).Fields() {
		name, explode := strings.CutSuffix(field.Tag.Get("query"), ",explode")
		list, isList := reflect.TypeAssert[[]string](value)
		switch {
		case value.IsZero(), isList && len(list) == 0:
		case explode:
			query[name] = list
		case isList:
			query.Set(name, strings.Join(list, ","))
		default:
			query.Set(name, fmt.Sprint(value))
		}
	}
	return query
}

// send returns the reply to a request that succeeded. The caller closes its body.
func (c *Client) send(ctx context.Context, r request) (*http.Response, error) {
	if r.json != nil {
		// Unlike encoding/json, this refuses a string that is not UTF-8 instead of altering it.
		data, err := json.Marshal(r.json, json.Deterministic(true))
		if err != nil {
			return nil, fmt.Errorf("encode the request: %w", err)
		}
		r.data, r.contentType = data, apiv1.MediaJSON
	}
	retries := newRetrier(r, c.retryFor)
	for {
		req, err := c.newRequest(ctx, r)
		if err != nil {
			return nil, err
		}
		resp, err := c.http.Do(req)
		if err == nil {
			if resp.StatusCode < http.StatusMultipleChoices {
				return resp, nil
			}
			err = readError(resp)
		}
		if !retries.again(ctx, resp, err) {
			return nil, err
		}
	}
}

func (c *Client) newRequest(ctx context.Context, r request) (*http.Request, error) {
	target := c.url + r.path
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	var body io.Reader = bytes.NewReader(r.data)
	if r.stream != nil {
		body = io.NopCloser(bulk{r.stream})
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target, body)
	if err != nil {
		return nil, err
	}
	set := func(name, value string) {
		if value != "" {
			req.Header.Set(name, value)
		}
	}
	set("User-Agent", "amberbox-go")
	set("Accept", r.accept)
	set("Content-Type", r.contentType)
	set("Idempotency-Key", r.idempotencyKey)
	if c.key != "" {
		set("Authorization", "Bearer "+c.key)
	}
	return req, nil
}

// bulk has a stream sent in larger pieces than net/http's, each of which costs both ends several system calls.
type bulk struct{ io.Reader }

var bulkBuffers = sync.Pool{New: func() any { return new([bulkBytes]byte) }}

func (b bulk) WriteTo(w io.Writer) (int64, error) {
	buf := bulkBuffers.Get().(*[bulkBytes]byte)
	defer bulkBuffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{b.Reader}, buf[:])
}

// readError consumes a failed request's reply. One that is not Amberbox's, such
// as a proxy's, gives an error with no type.
func readError(resp *http.Response) error {
	defer resp.Body.Close()
	var body apiv1.ErrorBody
	if json.UnmarshalRead(io.LimitReader(resp.Body, maxErrorBytes), &body) != nil || body.Error == nil {
		body.Error = &apiv1.Error{Message: fmt.Sprintf("%s answered %s, and not as an Amberbox server does", resp.Request.URL.Host, resp.Status)}
	}
	body.Error.Status = resp.StatusCode
	return body.Error
}

// do sends a request and decodes its reply into out, unless that is nil.
func (c *Client) do(ctx context.Context, r request, out any) error {
	r.accept = apiv1.MediaJSON
	resp, err := c.send(ctx, r)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if out == nil {
		_, err = io.Copy(io.Discard, resp.Body)
	} else {
		err = json.UnmarshalRead(resp.Body, out)
	}
	if err != nil {
		return fmt.Errorf("read the reply to %s %s: %w", r.method, r.path, err)
	}
	return nil
}

// fetch sends a request and returns the resource in its reply.
func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	out := new(T)
	if err := c.do(ctx, r, out); err != nil {
		return nil, err
	}
	return out, nil
}

// call is fetch for a request with no query and a JSON body or none.
func call[T any](ctx context.Context, c *Client, method, path string, in any) (*T, error) {
	return fetch[T](ctx, c, request{method: method, path: path, json: in})
}

// noFilter selects a whole list.
type noFilter struct{}

// list yields a list's items, fetching pages as they are needed. An error ends it.
func list[T any](ctx context.Context, c *Client, path string, filter any) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		query := queryOf(filter)
		query.Set("limit", fmt.Sprint(pageSize))
		for {
			page, err := fetch[apiv1.List[T]](ctx, c, request{method: http.MethodGet, path: path, query: query})
			if err != nil {
				var none T
				yield(none, err)
				return
			}
			for _, item := range page.Data {
				if !yield(item, nil) {
					return
				}
			}
			if !page.HasMore || page.NextCursor == nil {
				return
			}
			query.Set("starting_after", *page.NextCursor)
		}
	}
}

// Collect reads a list to its end.
func Collect[T any](items iter.Seq2[T, error]) ([]T, error) {
	all := []T{}
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}
