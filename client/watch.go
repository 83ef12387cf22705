package client

import (
	"bufio"
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"

	"github.com/amberbox/amberbox/apiv1"
)

// Watch yields a ready event, and then the changes to a file or in a folder
// until an error ends it, such as that of ctx. It reconnects by itself, and
// yields an overflow event wherever changes may have been missed.
func (c *Client) Watch(ctx context.Context, sandboxID, path string, recursive bool) iter.Seq2[apiv1.FileEvent, error] {
	return func(yield func(apiv1.FileEvent, error) bool) {
		r := request{
			method: http.MethodGet, path: route("/v1/sandboxes/%s/files/watch", sandboxID), accept: apiv1.MediaEventStream,
			query: url.Values{"path": {path}, "recursive": {strconv.FormatBool(recursive)}},
		}
		pace, wasReady := backoff{limit: c.retryFor}, false
		handle := func(event apiv1.FileEvent) bool {
			if event.Type == apiv1.FileReady {
				if wasReady {
					event.Type = apiv1.FileOverflow
				}
				pace, wasReady = backoff{limit: c.retryFor}, true
			}
			return yield(event, nil)
		}
		for ; ; r.retry = always {
			resp, err := c.send(ctx, r)
			if err == nil {
				err = readChanges(resp.Body, handle)
				_ = resp.Body.Close()
			}
			if errors.Is(err, errStreamBroken) && pace.wait(ctx, 0) {
				continue
			}
			if err != nil {
				yield(apiv1.FileEvent{}, err)
			}
			return
		}
	}
}

// readChanges returns nil only if handle has returned false.
func readChanges(r io.Reader, handle func(apiv1.FileEvent) bool) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxEventBytes)
	for {
		name, data, err := nextEvent(lines, nil)
		switch {
		case err != nil:
			return err
		case name == apiv1.SSEError:
			return decodeError(data)
		case name != "":
			if event, err := decodeEvent[apiv1.FileEvent](name, data); err != nil || !handle(*event) {
				return err
			}
		}
	}
}
