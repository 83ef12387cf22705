package wire

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// encodeBody returns the frames of a body that was written in the given pieces.
func encodeBody(t require.TestingT, pieces ...[]byte) []byte {
	var sent bytes.Buffer
	c := NewConn(&sent)
	for _, piece := range pieces {
		_, err := c.BodyWriter().Write(piece)
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(c.SendEnd(), c.Flush()))
	return sent.Bytes()
}

func TestBodyArrivesWholeOrFails(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var pieces [][]byte
		for i, size := range rapid.SliceOfN(rapid.IntRange(0, 3*flushAt), 0, 5).Draw(t, "sizes") {
			pieces = append(pieces, bytes.Repeat([]byte{byte(i)}, size))
		}
		sent := encodeBody(t, pieces...)
		got, err := io.ReadAll(NewConn(bytes.NewBuffer(sent)).BodyReader())
		require.NoError(t, err)
		require.True(t, bytes.Equal(bytes.Join(pieces, nil), got))

		cut := sent[:rapid.IntRange(0, len(sent)-1).Draw(t, "cut")]
		_, err = io.ReadAll(NewConn(bytes.NewBuffer(cut)).BodyReader())
		require.ErrorIs(t, err, ErrBroken)
		require.NotErrorIs(t, err, io.EOF)
	})
}

func TestWriteLargerThanAFrameIsSplit(t *testing.T) {
	n, err := io.Copy(io.Discard, NewConn(bytes.NewBuffer(encodeBody(t, make([]byte, MaxFrame+1)))).BodyReader())
	require.NoError(t, err)
	require.EqualValues(t, MaxFrame+1, n)
}

func TestMalformedMessageIsNotQuoted(t *testing.T) {
	c := NewConn(new(bytes.Buffer))
	require.NoError(t, errors.Join(c.Send(Message, 0, []byte(`{"offsets":["canary"]}`)), c.Flush()))
	err := c.Receive(MaxFrame, new(Request))
	require.ErrorIs(t, err, ErrProtocol)
	require.NotContains(t, err.Error(), "canary")
}

func FuzzConn(f *testing.F) {
	var seed bytes.Buffer
	c := NewConn(&seed)
	require.NoError(f, errors.Join(
		c.Send(Hello, Version, []byte("token")), c.SendJSON(Message, Request{Op: OpExec, Command: &Command{Script: "true"}}),
		c.Send(Stdout, 7, []byte("out")), c.SendJSON(Error, Failure{Type: "not_found"}), c.Flush(),
	))
	f.Add(seed.Bytes())
	f.Add(encodeBody(f, []byte("one"), []byte("two")))
	f.Add(bytes.Repeat([]byte{0xff}, 2*headerSize))

	f.Fuzz(func(t *testing.T, input []byte) {
		const limit = 1024
		requireKnown := func(err error) {
			_, failed := errors.AsType[*Failure](err)
			require.True(t, failed || errors.Is(err, ErrBroken) || errors.Is(err, ErrProtocol), "%v", err)
		}
		body, err := io.ReadAll(NewConn(bytes.NewBuffer(input)).BodyReader())
		require.LessOrEqual(t, len(body), len(input))
		if err != nil {
			requireKnown(err)
		}
		for c := NewConn(bytes.NewBuffer(input)); ; {
			frame, err := c.Next()
			if err == nil && frame.Kind == Message {
				err = c.Decode(frame, limit, new(Request))
			} else if err == nil {
				_, err = c.Payload(nil, frame, limit)
			}
			if err != nil {
				requireKnown(err)
				return
			}
			require.LessOrEqual(t, frame.Size, limit)
			require.GreaterOrEqual(t, frame.Offset, int64(0))
		}
	})
}
