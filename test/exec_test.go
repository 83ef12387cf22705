package test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// send makes a request below the path of a sandbox on the shared server. The
// headers are names and values in turn.
func (b box) send(method, path string, body io.Reader, headers ...string) *http.Response {
	b.t.Helper()
	req, err := http.NewRequestWithContext(b.t.Context(), method, b.api.URL()+"/v1/sandboxes/"+b.ID+path, body)
	require.NoError(b.t, err)
	req.Header.Set("Authorization", "Bearer "+shared(b.t).Key)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { resp.Body.Close() })
	return resp
}

// execEvents reads the server-sent events of an execution.
type execEvents struct {
	t     testing.TB
	id    string
	body  io.Closer
	lines *bufio.Reader
}

func (b box) openEvents(method, path string, body io.Reader) execEvents {
	b.t.Helper()
	resp := b.send(method, path, body, "Accept", apiv1.MediaEventStream) //nolint:bodyclose // send does.
	require.Equal(b.t, apiv1.MediaEventStream, resp.Header.Get("Content-Type"), resp.Status)
	return execEvents{b.t, resp.Header.Get(apiv1.HeaderExecutionID), resp.Body, bufio.NewReader(resp.Body)}
}

func (b box) execStream(req apiv1.Exec) execEvents {
	b.t.Helper()
	body, err := json.Marshal(req)
	require.NoError(b.t, err)
	return b.openEvents(http.MethodPost, "/exec", bytes.NewReader(body))
}

// next returns the next event; a comment has no name.
func (s execEvents) next() (name, data string) {
	s.t.Helper()
	for {
		line, err := s.lines.ReadString('\n')
		require.NoError(s.t, err)
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); {
		case line == "\n":
			return name, data
		case field == "event":
			name = value
		default:
			data = value
		}
	}
}

// expect reads the next event, which must have that name, into v.
func (s execEvents) expect(name string, v any) {
	s.t.Helper()
	got, data := s.next()
	require.Equal(s.t, name, got, data)
	require.NoError(s.t, json.Unmarshal([]byte(data), v))
}

// rest returns the remaining output, and the result with that output in it.
func (s execEvents) rest() (pieces []apiv1.Output, result apiv1.Execution) {
	s.t.Helper()
	output := map[string]*strings.Builder{apiv1.Stdout: {}, apiv1.Stderr: {}}
	for {
		switch name, data := s.next(); name {
		case "":
		case apiv1.SSEOutput:
			var piece apiv1.Output
			require.NoError(s.t, json.Unmarshal([]byte(data), &piece))
			pieces = append(pieces, piece)
			output[piece.Stream].WriteString(piece.Data)
		default:
			require.Equal(s.t, apiv1.SSEExit, name, data)
			require.NoError(s.t, json.Unmarshal([]byte(data), &result))
			result.Stdout, result.Stderr = output[apiv1.Stdout].String(), output[apiv1.Stderr].String()
			return pieces, result
		}
	}
}

func (b box) awaitExecution(id string) *apiv1.Execution {
	b.t.Helper()
	e, err := b.api.Execution(b.t.Context(), b.ID, id, apiv1.Attach{Wait: true})
	require.NoError(b.t, err)
	return e
}

// awaitShell waits until a script succeeds.
func (b box) awaitShell(script string) {
	b.t.Helper()
	eventually(b.t, script, func() bool { return *b.exec(apiv1.Exec{Command: script}).ExitCode == 0 })
}

func requireEnding(t testing.TB, e *apiv1.Execution, status string, exitCode int) {
	t.Helper()
	require.Equal(t, status, e.Status, e.Stderr)
	require.Equal(t, &exitCode, e.ExitCode, e.Stderr)
}

// inSandbox runs subtests in one sandbox.
func inSandbox(b box, name string, test func(*testing.T, box)) {
	b.t.(*testing.T).Run(name, func(t *testing.T) {
		b.t = t
		test(t, b)
	})
}

func TestExecOutput(t *testing.T) {
	b := newBox(t)
	inSandbox(b, "is exact", func(t *testing.T, b box) {
		req := apiv1.Exec{Command: `printf 'a\n\n\r\nb'; printf ' e ' >/dev/stderr; exit 7`}
		_, streamed := b.execStream(req).rest()
		for _, e := range []*apiv1.Execution{b.exec(req), &streamed} {
			requireEnding(t, e, apiv1.ExecCompleted, 7)
			require.Equal(t, []string{"a\n\n\r\nb", " e ", b.ID, req.Command}, []string{e.Stdout, e.Stderr, e.SandboxID, e.Command})
			require.False(t, e.Truncated)
		}
	})
	inSandbox(b, "is cut in the middle, unless it is streamed", func(t *testing.T, b box) {
		req := apiv1.Exec{Command: `echo first; head -c 20000000 /dev/zero | tr '\0' x; echo last; exit 3`}
		whole := "first\n" + strings.Repeat("x", 20_000_000) + "last\n"
		e := b.exec(req)
		requireEnding(t, e, apiv1.ExecCompleted, 3)
		require.True(t, e.Truncated)
		require.True(t, e.Stdout == whole[:2<<20]+whole[len(whole)-2<<20:])

		pieces, again := b.openEvents(http.MethodGet, "/executions/"+e.ID, nil).rest()
		require.True(t, again.Truncated && again.Stdout == e.Stdout)
		require.EqualValues(t, len(whole), pieces[len(pieces)-1].NextOffset, "the offsets show the gap")

		_, streamed := b.execStream(req).rest()
		requireEnding(t, &streamed, apiv1.ExecCompleted, 3)
		require.True(t, !streamed.Truncated && streamed.Stdout == whole)
	})
	inSandbox(b, "has every byte value", func(t *testing.T, b box) {
		all := make([]byte, 256)
		for i := range all {
			all[i] = byte(i)
		}
		encoded := base64.StdEncoding.EncodeToString(all)
		e := b.exec(apiv1.Exec{Command: "tee /dev/stderr", Stdin: encoded, Encoding: apiv1.EncodingBase64})
		require.Equal(t, []string{encoded, encoded}, []string{e.Stdout, e.Stderr})

		_, text := b.openEvents(http.MethodGet, "/executions/"+e.ID, nil).rest()
		for _, got := range []string{text.Stderr, b.awaitExecution(e.ID).Stdout} {
			require.Equal(t, string(all[:128])+"\uFFFD", got)
		}
	})
	inSandbox(b, "splits no character", func(t *testing.T, b box) {
		s := b.execStream(apiv1.Exec{Command: `printf 'a\xe2\x82'; read; printf '\xac'`, OpenStdin: true})
		var first apiv1.Output
		s.expect(apiv1.SSEOutput, &first)
		require.Equal(t, apiv1.Output{Stream: apiv1.Stdout, Data: "a", NextOffset: 1}, first)
		require.NoError(t, b.api.WriteStdin(t.Context(), b.ID, s.id, nil, true))
		_, e := s.rest()
		require.Equal(t, "€", e.Stdout)
	})
	inSandbox(b, "of parallel commands stays apart", func(t *testing.T, b box) {
		var all errgroup.Group
		for i := range 40 {
			all.Go(func() error {
				e, err := b.api.Exec(t.Context(), b.ID, apiv1.Exec{Command: fmt.Sprintf("printf %d; exit %[1]d", i)})
				if err == nil && (e.Stdout != strconv.Itoa(i) || *e.ExitCode != i) {
					return fmt.Errorf("command %d gave %+v", i, e)
				}
				return err
			})
		}
		require.NoError(t, all.Wait())
	})
}

func TestExecSilenceIsKeptAlive(t *testing.T) {
	t.Parallel()
	var req apiv1.CreateSandbox
	require.NoError(t, json.Unmarshal([]byte(`{"idle_timeout_seconds":1}`), &req))
	b := create(t, shared(t).Client, req)
	s := b.execStream(apiv1.Exec{Command: "cat", OpenStdin: true})
	name, comment := s.next()
	require.Equal(t, []string{"", "keep-alive"}, []string{name, comment})
	require.NoError(t, b.api.WriteStdin(t.Context(), b.ID, s.id, []byte("still here"), true))
	_, e := s.rest()
	require.Equal(t, "still here", e.Stdout)
}

func TestExecProcesses(t *testing.T) {
	b := newBox(t)
	inSandbox(b, "a child outlives its command and may print", func(t *testing.T, b box) {
		e := b.exec(apiv1.Exec{Command: `mkfifo go; (read <go; head -c 9000000 /dev/zero && touch printed; sleep 301) & echo ok`})
		require.Equal(t, "ok\n", e.Stdout)
		b.sh("echo >go")
		b.awaitShell("test -e printed")
		require.Equal(t, "ok\n", b.awaitExecution(e.ID).Stdout)

		requireRefusal(t, b.api.Signal(t.Context(), b.ID, e.ID, "TERM"), http.StatusConflict, apiv1.ErrInvalidState)
		require.NoError(t, b.api.Signal(t.Context(), b.ID, e.ID, "KILL"))
		b.awaitShell("! pgrep -x sleep")
	})
	inSandbox(b, "a timeout ends all that was started", func(t *testing.T, b box) {
		e := b.exec(apiv1.Exec{TimeoutMS: new(int64(1200)), Command: `echo so far; trap '' TERM; setsid sleep 302 & (sleep 303 &); sleep 304`})
		requireEnding(t, e, apiv1.ExecTimeout, 124)
		require.Equal(t, "so far\n", e.Stdout)
		b.awaitShell("! pgrep -x sleep")
	})
	inSandbox(b, "signals reach the group", func(t *testing.T, b box) {
		for signal, want := range map[string]struct {
			status string
			code   int
		}{"int": {apiv1.ExecKilled, 130}, "9": {apiv1.ExecKilled, 137}, "SIGUSR1": {apiv1.ExecCompleted, 5}} {
			e := b.exec(apiv1.Exec{Command: "trap 'exit 5' USR1; sleep 305; true", Background: true})
			require.Equal(t, apiv1.ExecRunning, e.Status)
			b.awaitShell("pgrep -x sleep")
			requireRefusal(t, b.api.Signal(t.Context(), b.ID, e.ID, "NOPE"), http.StatusBadRequest, apiv1.ErrInvalidRequest)
			require.NoError(t, b.api.Signal(t.Context(), b.ID, e.ID, signal))
			requireEnding(t, b.awaitExecution(e.ID), want.status, want.code)
			b.awaitShell("! pgrep -x sleep")
		}
	})
	inSandbox(b, "commands ignore and block no signal", func(t *testing.T, b box) {
		for signal := range strings.FieldsSeq("HUP INT QUIT PIPE TERM USR2") {
			require.Equal(t, apiv1.ExecKilled, b.exec(apiv1.Exec{Argv: []string{"sh", "-c", "kill -" + signal + " $$"}}).Status, signal)
		}
	})
	inSandbox(b, "no signal ends PID 1", func(t *testing.T, b box) {
		e := b.exec(apiv1.Exec{User: "root", Command: "for s in {1..64}; do kill -$s 1 && /bin/kill -q 0 -$s 1 || exit; done"})
		requireEnding(t, e, apiv1.ExecCompleted, 0)
		requireEnding(t, b.awaitExecution(e.ID), apiv1.ExecCompleted, 0)
	})
	inSandbox(b, "no zombie or cgroup is left", func(_ *testing.T, b box) {
		b.sh("for i in {1..20}; do (sleep 0.1 &); done")
		b.awaitShell(`! pgrep -r Z && test $(ls -d /sys/fs/cgroup/user/*/ | wc -l) = 1`)
	})
}

func TestExecStdin(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	require.Empty(t, b.sh("cat"))
	require.Equal(t, "3000000\n", b.exec(apiv1.Exec{Command: "wc -c </dev/stdin", Stdin: strings.Repeat("x", 3e6)}).Stdout)
	requireEnding(t, b.exec(apiv1.Exec{Command: "true", Stdin: strings.Repeat("x", 3e6)}), apiv1.ExecCompleted, 0)

	e := b.exec(apiv1.Exec{Command: "cat; exec sleep 300", Stdin: "one ", OpenStdin: true, Background: true})
	require.NoError(t, b.api.WriteStdin(ctx, b.ID, e.ID, []byte("two "), false))
	require.NoError(t, b.api.WriteStdin(ctx, b.ID, e.ID, []byte("three"), true))
	requireRefusal(t, b.api.WriteStdin(ctx, b.ID, e.ID, []byte("late"), false), http.StatusConflict, apiv1.ErrInvalidState)
	b.awaitShell("pgrep -x sleep")
	require.NoError(t, b.api.Signal(ctx, b.ID, e.ID, "TERM"))
	require.Equal(t, "one two three", b.awaitExecution(e.ID).Stdout)
	requireRefusal(t, b.api.WriteStdin(ctx, b.ID, e.ID, nil, true), http.StatusConflict, apiv1.ErrInvalidState)

	closed := b.exec(apiv1.Exec{Command: "sleep 300", Background: true})
	require.Contains(t, requireRefusal(t, b.api.WriteStdin(ctx, b.ID, closed.ID, []byte("x"), false), http.StatusConflict, apiv1.ErrInvalidState), "open_stdin")

	sent, echoed := bytes.Repeat([]byte("0123456789"), 2e6), new(bytes.Buffer)
	_, err := b.api.Run(ctx, b.ID, apiv1.Exec{Command: "cat"}, client.Streams{Stdin: bytes.NewReader(sent), Stdout: echoed})
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, echoed.Bytes()))
}

func TestExecUserFolderAndEnv(t *testing.T) {
	var req apiv1.CreateSandbox
	req.Env = map[string]string{"A": "sandbox", "B": "sandbox"}
	b := create(t, shared(t).Client, req)
	b.sh("mkdir sub; sudo groupadd -g 2000 extra; sudo useradd -m -u 2001 -G extra ann")
	const who = `echo $(id -u) $(id -G) $USER $HOME $PWD`
	for want, req := range map[string]apiv1.Exec{
		"0 0 root /root /tmp":               {Command: who, User: "root", Cwd: "/tmp"},
		"2001 2001 2000 ann /home/ann /tmp": {Command: who, User: "ann", Cwd: "/tmp"},
		"2001 2000 ann /home/ann /home/ann": {Command: who, User: "2001:extra", Cwd: "~"},
		"4000 4001 4000 / /":                {Command: who, User: "4000:4001", Cwd: "."},
		"user /home/user":                   {Command: "echo $USER $PWD"},
		"/home/user/sub":                    {Argv: []string{"pwd"}, Cwd: "sub"},
		"sandbox request /nowhere":          {Command: "echo $A $B $PATH", Env: map[string]string{"B": "request", "PATH": "/nowhere"}},
		"$A; *":                             {Argv: []string{"echo", "$A;", "*"}},
		"0 1 2 3":                           {Command: "echo $(ls /proc/self/fd)"},
	} {
		e := b.exec(req)
		require.Equal(t, want+"\n", e.Stdout, e.Stderr)
	}
	require.NotContains(t, b.sh("env; sudo cat /proc/1/environ"), "request")
}

func TestExecBadInput(t *testing.T) {
	b := newBox(t)
	for cause, req := range map[string]apiv1.Exec{
		"either command": {},
		"or argv":        {Command: "true", Argv: []string{"true"}},
		"NUL":            {Command: "a\x00b"},
		"env name":       {Command: "true", Env: map[string]string{"A=B": "c"}},
		"nobody-here":    {Command: "true", User: "nobody-here"},
		"no-group":       {Command: "true", User: "user:no-group"},
		"not exist":      {Command: "true", Cwd: "/missing"},
		"not a folder":   {Command: "true", Cwd: "/etc/passwd"},
		"may not enter":  {Command: "true", Cwd: "/root"},
		"base64":         {Command: "true", Stdin: "!", Encoding: apiv1.EncodingBase64},
		"timeout_ms":     {Command: "true", TimeoutMS: new(int64(-1))},
	} {
		_, err := b.api.Exec(t.Context(), b.ID, req)
		require.Contains(t, requireRefusal(t, err, http.StatusBadRequest, apiv1.ErrInvalidRequest), cause)
	}
	for _, req := range []apiv1.Exec{{Command: strings.Repeat(":", 3<<20)}, {Command: "true", Stdin: strings.Repeat("x", 9<<20)}} {
		_, err := b.api.Exec(t.Context(), b.ID, req)
		requireRefusal(t, err, http.StatusRequestEntityTooLarge, apiv1.ErrTooLarge)
	}
	for program, code := range map[string]int{"missing": 127, "./missing": 127, "/etc/passwd": 126, "/tmp": 126} {
		e := b.exec(apiv1.Exec{Argv: []string{program}})
		requireEnding(t, e, apiv1.ExecCompleted, code)
		require.Contains(t, e.Stderr, program)
	}
	_, err := b.api.Execution(t.Context(), b.ID, "exe_unknown", apiv1.Attach{})
	requireRefusal(t, err, http.StatusNotFound, apiv1.ErrNotFound)
}

func TestExecListAndReattach(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	s := b.execStream(apiv1.Exec{Command: "printf before; read; head -c 9000000 /dev/zero >&2; printf after", OpenStdin: true})
	var seen apiv1.Output
	s.expect(apiv1.SSEOutput, &seen)
	require.NoError(t, s.body.Close())
	newer := b.exec(apiv1.Exec{Command: "true"})

	var page apiv1.List[apiv1.Execution]
	require.NoError(t, b.api.Do(ctx, http.MethodGet, "/v1/sandboxes/"+b.ID+"/executions?limit=1", nil, &page))
	require.Equal(t, &newer.ID, page.NextCursor)
	require.NoError(t, b.api.Do(ctx, http.MethodGet, "/v1/sandboxes/"+b.ID+"/executions?limit=1&starting_after="+newer.ID, nil, &page))
	require.False(t, page.HasMore)
	require.Equal(t, []string{s.id, apiv1.ExecRunning}, []string{page.Data[0].ID, page.Data[0].Status})

	require.NoError(t, b.api.WriteStdin(ctx, b.ID, s.id, nil, true))
	requireEnding(t, b.awaitExecution(s.id), apiv1.ExecCompleted, 0)
	pieces, _ := b.openEvents(http.MethodGet, fmt.Sprintf("/executions/%s?stdout_offset=%d&stderr_offset=99999999", s.id, seen.NextOffset), nil).rest()
	require.Equal(t, []apiv1.Output{{Stream: apiv1.Stdout, Data: "after", Offset: 6, NextOffset: 11}}, pieces)
}

func TestExecOutlivesASuspension(t *testing.T) {
	t.Parallel()
	b, ctx := newBox(t), t.Context()
	s := b.execStream(apiv1.Exec{Command: "cat", OpenStdin: true, TimeoutMS: new(int64(5000))})
	_, err := b.api.Suspend(ctx, b.ID)
	require.NoError(t, err)
	var refusal apiv1.ErrorBody
	s.expect(apiv1.SSEError, &refusal)
	require.Equal(t, apiv1.ErrInvalidState, refusal.Error.Type)

	// Another sandbox's command marks that the timeout has passed on the clock.
	requireEnding(t, newBox(t).exec(apiv1.Exec{Command: "sleep 60", TimeoutMS: new(int64(5000))}), apiv1.ExecTimeout, 124)
	s = b.openEvents(http.MethodGet, "/executions/"+s.id, nil)
	require.NoError(t, b.api.WriteStdin(ctx, b.ID, s.id, []byte("awake"), true))
	_, e := s.rest()
	requireEnding(t, &e, apiv1.ExecCompleted, 0)
	require.Equal(t, "awake", e.Stdout)
}

func TestExecGoesOnInBothCopiesOfASnapshot(t *testing.T) {
	source := newBox(t)
	s := source.execStream(apiv1.Exec{Command: "cat", OpenStdin: true})
	restored := source.restore(source.snapshot("runtime"), apiv1.Overrides{})
	for b, s := range map[box]execEvents{source: s, restored: restored.openEvents(http.MethodGet, "/executions/"+s.id, nil)} {
		require.NoError(t, b.api.WriteStdin(t.Context(), b.ID, s.id, []byte(b.ID), true))
		_, e := s.rest()
		require.Equal(t, b.ID, e.Stdout)
	}
}

func TestExecIsLostWithItsSandbox(t *testing.T) {
	b := newBox(t)
	s := b.execStream(apiv1.Exec{Command: "sleep 300"})
	var buffered *apiv1.Execution
	var waiting errgroup.Group
	waiting.Go(func() (err error) {
		buffered, err = b.api.Exec(context.Background(), b.ID, apiv1.Exec{Command: "touch began; sleep 300"})
		return err
	})
	b.awaitShell("test -e began")
	_, err := b.api.DeleteSandbox(t.Context(), b.ID)
	require.NoError(t, err)
	_, streamed := s.rest()
	require.NoError(t, waiting.Wait())
	for _, e := range []*apiv1.Execution{buffered, &streamed} {
		require.Equal(t, apiv1.ExecLost, e.Status)
		require.Nil(t, e.ExitCode)
	}
}

func TestExecStaysWithinTheProcessCap(t *testing.T) {
	b := create(t, shared(t).Client, apiv1.CreateSandbox{Size: "tiny"})
	s := b.execStream(apiv1.Exec{Argv: []string{"perl", "-e", `
		$| = 1; $n = 1;
		while ($n < 200 and defined($pid = fork)) { $pid or sleep 300, exit; $n++ }
		print $n; sleep 300`}})
	var count apiv1.Output
	s.expect(apiv1.SSEOutput, &count)
	require.Equal(t, "64", count.Data)

	_, err := b.api.Exec(t.Context(), b.ID, apiv1.Exec{Command: "true"})
	requireRefusal(t, err, http.StatusTooManyRequests, apiv1.ErrLimitExceeded)
	require.NoError(t, b.api.WriteFile(t.Context(), b.ID, "file", nil), "the guest still serves")
	require.NoError(t, b.api.Signal(t.Context(), b.ID, s.id, "KILL"))
	_, e := s.rest()
	requireEnding(t, &e, apiv1.ExecKilled, 137)

	bomb := b.exec(apiv1.Exec{Argv: []string{"perl", "-e", "while (1) { fork; select undef, undef, undef, 0.02 }"}, TimeoutMS: new(int64(1000))})
	requireEnding(t, bomb, apiv1.ExecTimeout, 124)
	eventually(t, "the bomb is gone", func() bool {
		e, err := b.api.Exec(t.Context(), b.ID, apiv1.Exec{Argv: []string{"pgrep", "perl"}})
		return err == nil && *e.ExitCode == 1
	})
	require.Equal(t, "64\n", b.sh("cat /sys/fs/cgroup/user/pids.peak"))
}

func BenchmarkExec(b *testing.B) {
	sb := newBox(b)
	for name, req := range map[string]apiv1.Exec{"argv": {Argv: []string{"true"}}, "shell": {Command: "true"}, "missing": {Argv: []string{"missing"}}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				sb.exec(req)
			}
		})
	}
}
