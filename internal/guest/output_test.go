package guest

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/internal/wire"
)

func TestBufferKeepsHeadAndTail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := buffer{headSize: rapid.IntRange(1, 20).Draw(t, "head"), tailSize: rapid.IntRange(1, 20).Draw(t, "tail")}
		var all []byte
		for _, p := range rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "writes") {
			b.write(p)
			all = append(all, p...)
		}
		from := rapid.IntRange(0, len(all)+1).Draw(t, "from")
		want, got := map[int]byte{}, map[int]byte{}
		for i := from; i < len(all); i++ {
			if i < b.headSize || i >= len(all)-b.tailSize {
				want[i] = all[i]
			}
		}
		for start, run := b.from(int64(from)); len(run) > 0; start, run = b.from(start + int64(len(run))) {
			for i, c := range run {
				got[int(start)+i] = c
			}
		}
		require.Equal(t, want, got)
		require.LessOrEqual(t, b.size(), min(b.headSize+b.tailSize, 2*len(all)))
	})
}

func TestFollowerHoldsTheCommandBackUntilItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const total = 4 * (wire.OutputHead + wire.OutputTail)
		o := newOutput()
		release := o.hold(&cursor{})
		go func() {
			for range total / wire.MaxOutput {
				o.write(0, make([]byte, wire.MaxOutput))
			}
		}()
		synctest.Wait()
		require.LessOrEqual(t, o.streams[0].end, int64(wire.OutputTail-maxPipe))
		release()
		synctest.Wait()
		require.EqualValues(t, total, o.streams[0].end)
	})
}

func TestCaptureEndsWhileAChildHoldsThePipe(t *testing.T) {
	stdout, child, err := os.Pipe()
	require.NoError(t, err)
	defer child.Close()
	stderr, closed, err := os.Pipe()
	require.NoError(t, errors.Join(err, closed.Close()))

	o := newOutput()
	finish := o.capture([2]*os.File{stdout, stderr})
	_, err = child.WriteString("last words")
	require.NoError(t, err)
	finish()
	_, err = child.Write(bytes.Repeat([]byte("x"), 2*maxPipe))
	require.NoError(t, err, "the child can go on printing")

	_, kept := o.streams[0].from(0)
	require.Equal(t, "last words", string(kept))
}

func TestOutputGathersExceptInADialogue(t *testing.T) {
	for dialogue, want := range map[bool][]string{
		false: {"a at 0s", "bc at 10ms", "d at 14ms", "e at 14ms", "f at 16ms"},
		true:  {"a at 0s", "b at 1ms", "c at 2ms", "d at 13ms", "e at 14ms", "f at 15ms"},
	} {
		synctest.Test(t, func(t *testing.T) {
			guest, host := net.Pipe()
			o, began := newOutput(), time.Now()
			go func() {
				conn := wire.NewConn(guest)
				assert.NoError(t, errors.Join(o.follow(t.Context(), conn, &cursor{}, dialogue), conn.Flush(), guest.Close()))
			}()
			go func() {
				for i, then := range []struct{ stream, pause int }{{0, 1}, {0, 1}, {0, 11}, {0, 1}, {1, 1}, {0, 1}} {
					o.write(then.stream, []byte{'a' + byte(i)})
					time.Sleep(time.Duration(then.pause) * time.Millisecond)
				}
				o.seal()
			}()
			var got []string
			conn := wire.NewConn(host)
			for frame, err := conn.Next(); err == nil; frame, err = conn.Next() {
				piece, err := conn.Payload(nil, frame, wire.MaxOutput)
				require.NoError(t, err)
				got = append(got, fmt.Sprintf("%s at %s", piece, time.Since(began)))
			}
			require.Equal(t, want, got)
		})
	}
}
