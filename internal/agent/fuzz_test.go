package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/tree"
	"github.com/amberbox/amberbox/internal/wire"
)

// cannedConn is a guest that says the same whatever it is asked.
type cannedConn struct {
	net.Conn
	reply io.Reader
}

func (c cannedConn) Read(p []byte) (int, error) { return c.reply.Read(p) }
func (cannedConn) Write(p []byte) (int, error)  { return len(p), nil }
func (cannedConn) Close() error                 { return nil }

// folderDisk is a Disk on which only trees take the shortcut.
type folderDisk struct{ root tree.Confined }

func (folderDisk) Context() context.Context { return context.Background() }
func (folderDisk) OpenFile(string, int, int64) (io.ReadWriteCloser, int64, error) {
	return nil, 0, fs.ErrPermission
}
func (d folderDisk) OpenFolder(path string) (tree.Confined, error) {
	return d.root.OpenRoot("." + path)
}

// frames makes a frame of each line, whose first byte gives the kind and the offset.
func frames(script string) []byte {
	var out bytes.Buffer
	c := wire.NewConn(&out)
	for line := range strings.FieldsFuncSeq(script, func(r rune) bool { return r == '\n' }) {
		_ = c.Send(wire.Kind(line[0]%8), int64(line[0]/64), []byte(line[1:]))
	}
	_ = c.Flush()
	return out.Bytes()
}

// canned returns a client of a guest that replies with the frames of a script.
func canned(script string) *Client {
	return New(func(context.Context) (net.Conn, error) {
		return cannedConn{reply: bytes.NewReader(frames(script))}, nil
	}, "token", Defaults{})
}

func errorOf[T any](_ T, err error) error { return err }

func drain(d *Download, err error) error {
	if err != nil {
		return err
	}
	defer d.Close()
	return errorOf(d.WriteTo(io.Discard))
}

// Whatever a guest replies, a call ends in a way that its callers are promised,
// and nothing outside the guest's disk is written.
func FuzzReplies(f *testing.F) {
	ctx, source := f.Context(), f.TempDir()
	var packed bytes.Buffer
	require.NoError(f, errors.Join(os.WriteFile(source+"/file", make([]byte, shortcutTreeBytes), 0o600), tree.Pack(&packed, source)))
	const file, done = `2{"path":"/a","type":"file","mode":"644","size_bytes":2,"disk_path":"/in"}` + "\n", `2{"status":"completed","exit_code":0}`
	calls := []struct {
		seed string
		make func(*Client) error
	}{
		{`3{"type":"not_found","message":"no"}`, func(c *Client) error { return errorOf(c.KillLargest(ctx)) }},
		{"6out\n7err\n" + done, func(c *Client) error { return errorOf(c.Run(ctx, "exe_1", anyExec)) }},
		{done + "\n5", func(c *Client) error { return errorOf(c.Executions(ctx)) }},
		{`2{"argv":["a"],"offsets":[1,2]}` + "\n5", func(c *Client) error { return errorOf(c.Processes(ctx)) }},
		{file + file + "5", func(c *Client) error { return errorOf(c.List(ctx, "/", true)) }},
		{`2{"attributes":{"a":"b"},"resolved":{}}` + "\n5", func(c *Client) error { return errorOf(c.InspectFolder(ctx, "/", 1)) }},
		{file + "4hi\n5", func(c *Client) error { return drain(c.ReadFile(ctx, "/a")) }},
		{file + "4hi\n5", func(c *Client) error { return drain(c.ReadTree(ctx, "/a")) }},
		{`2"/draft"` + "\n" + file, func(c *Client) error { return errorOf(c.WriteFile(ctx, "/a", "", strings.NewReader("hi"))) }},
		{`2{"disk_path":"/in/../out/stage","destination":"/in"}` + "\n" + file, func(c *Client) error {
			return errorOf(c.WriteTree(ctx, "/a", bytes.NewReader(packed.Bytes())))
		}},
		{`2{"type":"ready"}` + "\n" + `2{"type":"write","path":"/a"}`, func(c *Client) error {
			return c.Watch(ctx, "/", true, func(apiv1.FileEvent) error { return nil })
		}},
		{`2{"status":"running"}` + "\n6\xc3\nv\xa9\n" + done, func(c *Client) error {
			stream, err := c.Stream(ctx, "exe_1", anyExec)
			if err == nil {
				defer stream.Close()
				for _, failed := range stream.Output() {
					err = failed
				}
			}
			return err
		}},
	}
	for i, call := range calls {
		f.Add(uint8(i), call.seed)
	}
	top := f.TempDir()
	require.NoError(f, errors.Join(os.MkdirAll(top+"/disk/in", 0o700), os.Symlink("..", top+"/disk/out")))
	root, err := tree.Confine(top + "/disk")
	require.NoError(f, err)
	defer root.Close()

	f.Fuzz(func(t *testing.T, which uint8, script string) {
		err := calls[int(which)%len(calls)].make(canned(script).WithDisk(folderDisk{root}))
		require.True(t, err == nil || errors.Is(err, ErrDisconnected) || fault.Public(err) != nil, "%v", err)
		beside, _ := filepath.Glob(top + "/*")
		require.Equal(t, []string{top + "/disk"}, beside)
	})
}
