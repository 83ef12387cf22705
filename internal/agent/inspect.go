package agent

import (
	"context"
	"io"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/wire"
)

// As returns a copy of c that acts for another user, if one is given.
func (c *Client) As(user string) *Client { return c.WithDefaults(apiv1.Defaults{User: user}) }

// IsNoSuchUser reports whether a call failed because the sandbox does not know its user.
func IsNoSuchUser(err error) bool {
	return fault.Is(err, apiv1.ErrInvalidRequest) && strings.HasPrefix(err.Error(), wire.NoSuchUser)
}

// StreamTagged is Stream for a command that Processes is to show with a tag.
func (c *Client) StreamTagged(ctx context.Context, id, tag string, req apiv1.Exec) (*Stream, error) {
	if len(tag) > wire.MaxTag {
		return nil, fault.Invalid("a tag can have %d bytes at most", wire.MaxTag)
	}
	request, err := c.execRequest(id, req)
	if err != nil {
		return nil, err
	}
	request.Command.Tag = tag
	return c.follow(ctx, request, req.Encoding)
}

// Processes returns the main processes of the running executions, oldest first.
func (c *Client) Processes(ctx context.Context) (list []wire.Process, err error) {
	err = c.do(ctx, wire.Request{Op: wire.OpProcesses}, func(call *call) (err error) {
		list, err = receiveSeries(call, wire.MaxRunning, func(p wire.Process) int { return len(p.Argv) })
		return err
	})
	return list, err
}

// Inspect describes a path, and does not follow a symlink at its end.
func (c *Client) Inspect(ctx context.Context, path string) (wire.Info, error) {
	return c.inspect(ctx, wire.Request{Op: wire.OpInspect, Path: path})
}

// InspectFolder describes what is in a folder down to a depth of at least 1,
// in order and each folder before its contents.
func (c *Client) InspectFolder(ctx context.Context, path string, depth int) (list []wire.Info, err error) {
	if err := CheckPath(path); err != nil {
		return nil, err
	}
	err = c.do(ctx, wire.Request{Op: wire.OpInspect, Path: path, Depth: max(depth, 1)}, func(call *call) (err error) {
		list, err = receiveSeries(call, wire.MaxEntries, func(info wire.Info) int { return len(info.Attributes) })
		return err
	})
	for i, info := range list {
		list[i] = checkInfo(info)
	}
	return list, err
}

// MakeDir makes a folder and its parents. If it exists, the error is a conflict.
func (c *Client) MakeDir(ctx context.Context, path string) (wire.Info, error) {
	return c.inspect(ctx, wire.Request{Op: wire.OpMakeDir, Path: path})
}

// Move renames a path, and makes the parents of the destination.
func (c *Client) Move(ctx context.Context, path, destination string) (wire.Info, error) {
	if err := CheckPath(destination); err != nil {
		return wire.Info{}, err
	}
	return c.inspect(ctx, wire.Request{Op: wire.OpMove, Path: path, Destination: destination})
}

// WriteFileWith is WriteFile for a file that has extended attributes.
func (c *Client) WriteFileWith(ctx context.Context, path string, attributes map[string]string, content io.Reader) (apiv1.File, error) {
	size := 0
	for name, value := range attributes {
		size += len(name) + 1 + len(value)
	}
	if size > wire.MaxAttributes {
		return apiv1.File{}, fault.Invalid("a file's metadata can have %d bytes at most", wire.MaxAttributes)
	}
	return c.put(ctx, wire.Request{Op: wire.OpWrite, Path: path, Attributes: attributes}, content)
}

func (c *Client) inspect(ctx context.Context, req wire.Request) (info wire.Info, err error) {
	if err := CheckPath(req.Path); err != nil {
		return info, err
	}
	err = c.do(ctx, req, func(call *call) error { return call.Receive(maxMessage, &info) })
	return checkInfo(info), err
}

func checkInfo(info wire.Info) wire.Info {
	info.Path, info.Entry = clip(info.Path, maxPath), checkEntry(info.Entry)
	info.Owner, info.Group = clip(info.Owner, maxText), clip(info.Group, maxText)
	if info.Resolved != nil {
		*info.Resolved = checkEntry(*info.Resolved)
	}
	return info
}
