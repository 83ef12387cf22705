package agent

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/wire"
)

var (
	running   = apiv1.Execution{Status: apiv1.ExecRunning}
	completed = apiv1.Execution{Status: apiv1.ExecCompleted, ExitCode: new(0)}
	anyExec   = apiv1.Exec{Command: "true"}
)

// scripted returns a client of a guest that answers with reply, and then hangs up.
func scripted(reply func(*wire.Conn, wire.Request) error) *Client {
	return New(func(context.Context) (net.Conn, error) {
		host, guest := net.Pipe()
		go func() {
			defer guest.Close()
			c := wire.NewConn(guest)
			hello, _ := c.Next()
			_, _ = c.Payload(nil, hello, wire.MaxFrame)
			var req wire.Request
			_ = errors.Join(c.Receive(wire.MaxFrame, &req), reply(c, req), c.Flush())
		}()
		return host, nil
	}, "token", Defaults{User: "user", Env: []string{"A=image"}})
}

// endless returns a client of a guest that repeats send for as long as it can.
func endless(send func(*wire.Conn) error) *Client {
	return scripted(func(c *wire.Conn, _ wire.Request) (err error) {
		for err == nil {
			err = send(c)
		}
		return err
	})
}

func TestGuestCannotSpeakForTheServer(t *testing.T) {
	for claimed, want := range map[string]string{
		apiv1.ErrDiskFull: apiv1.ErrDiskFull, apiv1.ErrUnauthorized: apiv1.ErrRuntime,
		apiv1.ErrNoCredit: apiv1.ErrRuntime, "": apiv1.ErrRuntime,
	} {
		err := scripted(func(c *wire.Conn, _ wire.Request) error {
			return c.SendJSON(wire.Error, wire.Failure{Type: claimed, Message: strings.Repeat("x", 10*maxText)})
		}).Ping(t.Context())
		require.True(t, fault.Is(err, want), "%q gave %v", claimed, err)
		require.Len(t, err.Error(), maxText)
	}

	forged := completed
	forged.ID, forged.SandboxID, forged.Stdout = "exe_other", "sbx_other", "forged"
	got, err := scripted(func(c *wire.Conn, _ wire.Request) error {
		return c.SendJSON(wire.Message, forged)
	}).Run(t.Context(), "exe_mine", anyExec)
	require.NoError(t, err)
	require.Equal(t, []string{"exe_mine", "", ""}, []string{got.ID, got.SandboxID, got.Stdout})
}

func TestEndlessRepliesAreRefused(t *testing.T) {
	_, err := endless(func(c *wire.Conn) error {
		return c.Send(wire.Stdout, 0, make([]byte, wire.MaxOutput))
	}).Run(t.Context(), "exe_1", anyExec)
	require.True(t, fault.Is(err, apiv1.ErrRuntime), err)

	_, err = endless(func(c *wire.Conn) error { return c.SendJSON(wire.Message, running) }).Executions(t.Context())
	require.True(t, fault.Is(err, apiv1.ErrTooLarge), err)

	_, err = endless(func(c *wire.Conn) error {
		return c.SendJSON(wire.Message, apiv1.Entry{Name: strings.Repeat("x", maxPath)})
	}).List(t.Context(), "/", true)
	require.True(t, fault.Is(err, apiv1.ErrTooLarge), err)
}

func TestCutDownloadIsNotWhole(t *testing.T) {
	download, err := scripted(func(c *wire.Conn, _ wire.Request) error {
		return errors.Join(c.SendJSON(wire.Message, apiv1.File{}), c.Send(wire.Data, 0, []byte("half")))
	}).ReadFile(t.Context(), "a")
	require.NoError(t, err)
	defer download.Close()
	_, err = io.ReadAll(download)
	require.ErrorIs(t, err, ErrDisconnected)
}

func TestOnlyAWholeDownloadLeavesItsConnection(t *testing.T) {
	for kept, read := range []func(io.Reader) ([]byte, error){func(io.Reader) ([]byte, error) { return nil, nil }, io.ReadAll} {
		c := scripted(func(c *wire.Conn, _ wire.Request) error {
			return errors.Join(c.SendJSON(wire.Message, apiv1.File{}), c.Send(wire.Data, 0, []byte("all")), c.SendEnd())
		})
		download, err := c.ReadFile(t.Context(), "a")
		require.NoError(t, err)
		_, err = read(download)
		require.NoError(t, errors.Join(err, download.Close(), download.Close()))
		require.Len(t, c.idle, kept)
	}
}

func TestFailedUploadIsNotWhole(t *testing.T) {
	received, cause := make(chan error, 1), errors.New("the client left")
	_, err := scripted(func(c *wire.Conn, _ wire.Request) error {
		_, err := io.ReadAll(c.BodyReader())
		received <- err
		return err
	}).WriteFile(t.Context(), "a", "", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(cause)))
	require.ErrorIs(t, err, cause)
	require.ErrorIs(t, <-received, wire.ErrBroken)
}

func TestEnvIsSentInOrderAndCopiesShareNone(t *testing.T) {
	sent := make(chan []string, 1)
	image := scripted(func(c *wire.Conn, req wire.Request) error {
		sent <- req.Command.Env
		return c.SendJSON(wire.Message, running)
	})
	sandbox := image.WithEnv(map[string]string{"A": "sandbox"})
	image.WithEnv(map[string]string{"A": "another"})
	_, err := sandbox.Start(t.Context(), "exe_1", apiv1.Exec{Command: "true", Env: map[string]string{"A": "request"}})
	require.NoError(t, err)
	require.Equal(t, []string{"A=image", "A=sandbox", "A=request"}, <-sent)
}

func TestStreamNeverSplitsACharacter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, size := rapid.String().Draw(t, "text"), rapid.IntRange(1, 5).Draw(t, "size")
		stream, err := scripted(func(c *wire.Conn, _ wire.Request) error {
			err := c.SendJSON(wire.Message, running)
			for i := 0; i < len(text); i += size {
				err = errors.Join(err, c.Send(wire.Stderr, int64(i), []byte(text[i:min(i+size, len(text))])))
			}
			return errors.Join(err, c.SendJSON(wire.Message, completed))
		}).Stream(t.Context(), "exe_1", anyExec)
		require.NoError(t, err)
		defer stream.Close()
		got := ""
		for piece, err := range stream.Output() {
			require.NoError(t, err)
			require.EqualValues(t, len(got), piece.Offset)
			got += piece.Data
			require.EqualValues(t, len(got), piece.NextOffset)
		}
		require.Equal(t, text, got)
		require.Equal(t, apiv1.ExecCompleted, stream.Execution.Status)
	})
}
