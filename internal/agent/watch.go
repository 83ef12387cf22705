package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/wire"
)

var fileChanges = []string{apiv1.FileCreate, apiv1.FileWrite, apiv1.FileRemove, apiv1.FileRename, apiv1.FileChmod, apiv1.FileOverflow}

// Watch passes a ready event to handle, and then each change to a file or in a
// folder. It ends only with an error: that of handle, of ctx, or the guest's,
// such as a not-found fault once the folder is gone.
func (c *Client) Watch(ctx context.Context, path string, recursive bool, handle func(apiv1.FileEvent) error) error {
	if err := CheckPath(path); err != nil {
		return err
	}
	return c.do(ctx, wire.Request{Op: wire.OpWatch, Path: path, Recursive: recursive}, func(call *call) error {
		for expected := []string{apiv1.FileReady}; ; expected = fileChanges {
			var event apiv1.FileEvent
			if err := call.Receive(maxMessage, &event); err != nil {
				return err
			}
			if !slices.Contains(expected, event.Type) {
				return fmt.Errorf("%w: impossible type of a file event", wire.ErrProtocol)
			}
			if err := handle(event); err != nil {
				return err
			}
		}
	})
}
