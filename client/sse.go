package client

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"

	"github.com/amberbox/amberbox/apiv1"
)

// maxEventBytes is far above the size of any event that a server sends.
const maxEventBytes = 16 << 20

// errStreamBroken marks a stream that ended before its last event.
var errStreamBroken = errors.New("the connection to the server broke")

// readEvents reads server-sent events until the one named last, which it
// decodes into a T. Those named each are decoded and passed to handle, an error
// event is returned as an error, and others are skipped.
func readEvents[T, E any](r io.Reader, each string, handle func(E) error, last string) (*T, error) {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxEventBytes)
	var buffer []byte
	for {
		name, data, err := nextEvent(lines, buffer[:0])
		buffer = data
		if err != nil {
			return nil, err
		}
		switch name {
		case each:
			event, err := decodeEvent[E](name, data)
			if err != nil {
				return nil, err
			}
			if err := handle(*event); err != nil {
				return nil, err
			}
		case last:
			return decodeEvent[T](name, data)
		case apiv1.SSEError:
			return nil, decodeError(data)
		}
	}
}

// decodeError returns the error that an error event holds.
func decodeError(data []byte) error {
	body, err := decodeEvent[apiv1.ErrorBody](apiv1.SSEError, data)
	if err != nil {
		return err
	}
	return cmp.Or(body.Error, &apiv1.Error{Type: apiv1.ErrInternal, Message: "the server ended the stream and gave no reason"})
}

// nextEvent returns the next event that was received whole, with its data appended to data.
func nextEvent(lines *bufio.Scanner, data []byte) (name string, _ []byte, err error) {
	for lines.Scan() {
		if len(lines.Bytes()) == 0 {
			return name, data, nil
		}
		field, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(field) {
		case "event":
			name = string(value)
		case "data":
			data = append(append(data, value...), '\n')
		}
		if len(data) > maxEventBytes {
			break
		}
	}
	if len(data) > maxEventBytes || errors.Is(lines.Err(), bufio.ErrTooLong) {
		return "", nil, fmt.Errorf("the server sent an event of more than %d bytes", maxEventBytes)
	}
	return "", nil, fmt.Errorf("%w: %w", errStreamBroken, cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
}

func decodeEvent[T any](name string, data []byte) (*T, error) {
	event := new(T)
	if err := json.Unmarshal(data, event); err != nil {
		return nil, fmt.Errorf("decode the server's %s event: %w", name, err)
	}
	return event, nil
}
