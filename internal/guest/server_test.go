package guest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/agent"
	"github.com/amberbox/amberbox/internal/wire"
)

func TestOnlyThePresentTokenIsAccepted(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	s := &server{tokenFile: filepath.Join(t.TempDir(), "token")}
	go s.serve(listener) //nolint:errcheck // It ends with the listener.
	ping := func(token string) error {
		dial := func(context.Context) (net.Conn, error) { return net.Dial("tcp", listener.Addr().String()) }
		return agent.New(dial, token, agent.Defaults{}).Ping(t.Context())
	}
	setToken := func(token string) { require.NoError(t, os.WriteFile(s.tokenFile, []byte(token), 0o600)) }

	require.Error(t, ping(""), "there is no token file")
	setToken("")
	require.Error(t, ping(""), "the token file is empty")
	setToken("first")
	require.NoError(t, ping("first"))
	require.Error(t, ping("firs"))
	require.Error(t, ping(strings.Repeat("x", maxToken+1)))
	setToken("restored")
	require.NoError(t, ping("restored"))
	require.Error(t, ping("first"))
}

func TestEndedExecutionsAreForgottenOldestFirst(t *testing.T) {
	for name, c := range map[string]struct{ count, output, kept int }{
		"by count": {wire.MaxFinished + 5, 0, wire.MaxFinished},
		"by bytes": {20, wire.OutputHead, maxKeptOutput / wire.OutputHead},
	} {
		t.Run(name, func(t *testing.T) {
			running := &execution{id: "running"}
			es := executions{all: []*execution{running}}
			for i := range c.count {
				e := &execution{id: fmt.Sprint(i), output: newOutput()}
				e.output.write(0, make([]byte, c.output))
				require.NoError(t, es.admit())
				es.all = append(es.all, e)
				es.retire(e)
			}
			list := es.newestFirst()
			require.Len(t, list, c.kept+1)
			require.Equal(t, fmt.Sprint(c.count-1), list[0].id)
			require.Same(t, running, list[c.kept])
		})
	}
}

func TestAFullDiskIsNamed(t *testing.T) {
	for _, errno := range []error{syscall.ENOSPC, syscall.EDQUOT} {
		f := failure(errors.Join(&os.PathError{Op: "write", Path: "/a", Err: errno}))
		require.Equal(t, apiv1.ErrDiskFull, f.Type)
	}
}

func TestHostsFileGainsOnlyWhatItLacks(t *testing.T) {
	hostname, err := os.Hostname()
	require.NoError(t, err)
	once := withOwnNames([]byte("192.0.2.1 db.test # localhost"))
	require.Contains(t, string(once), "# localhost\n127.0.0.1\tlocalhost\n")
	require.Contains(t, string(once), hostname)
	require.Equal(t, once, withOwnNames(once))
}

func FuzzHostsAndSignals(f *testing.F) {
	f.Add("192.0.2.1 db.test # localhost\r\n::1")
	f.Add("sigterm")
	f.Fuzz(func(t *testing.T, text string) {
		once := string(withOwnNames([]byte(text)))
		require.True(t, strings.HasPrefix(once, text))
		require.Equal(t, once, string(withOwnNames([]byte(once))))
		if sig, err := parseSignal(text); err == nil {
			require.True(t, sig >= 1 && sig <= lastSignal)
		}
	})
}

func TestLimitsOfCommandsAndWatches(t *testing.T) {
	var es executions
	for range 1024 {
		require.NoError(t, es.admit())
	}
	require.Equal(t, apiv1.ErrLimitExceeded, failure(es.admit()).Type)

	fd, err := syscall.InotifyInit()
	require.NoError(t, err)
	w := &watcher{inotify: os.NewFile(uintptr(fd), "inotify"), folders: map[int]string{}, events: make(chan apiv1.FileEvent, maxQueuedEvents)}
	defer w.inotify.Close()
	for i := range 8192 - 1 {
		w.folders[-i] = ""
	}
	require.NoError(t, w.add(t.TempDir(), false))
	require.Equal(t, apiv1.ErrLimitExceeded, failure(w.add(t.TempDir(), false)).Type)

	for queued := range 4096 + 1 {
		require.Equal(t, queued == 4096, w.overflowed.Load())
		w.emit(apiv1.FileWrite, "/a", false)
	}
	require.Len(t, w.events, 4096)
}

func TestLimitOfSymlinks(t *testing.T) {
	dir := t.TempDir()
	for i := 1; i <= 41; i++ {
		require.NoError(t, os.Symlink(fmt.Sprint(i-1), fmt.Sprint(dir, "/", i)))
		_, _, err := followSymlinks(fmt.Sprint(dir, "/", i))
		require.Equal(t, i > 40, errors.Is(err, syscall.ELOOP), "%d: %v", i, err)
	}
}
