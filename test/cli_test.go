package test

import (
	"archive/tar"
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/testbed"
)

// cliUser runs the real binary in a home folder of its own.
type cliUser struct {
	t     *testing.T
	home  string
	env   []string
	stdin string
}

func newCLIUser(t *testing.T, env ...string) cliUser {
	home := t.TempDir()
	return cliUser{t: t, home: home, env: append([]string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}, env...)}
}

func cliAdmin(t *testing.T, s *testbed.Server) cliUser {
	return newCLIUser(t, client.EnvURL+"="+s.URL(), client.EnvAPIKey+"="+s.Key)
}

// cliTenant returns the user of a new account, whose lists hold only what its test made.
func cliTenant(t *testing.T) cliUser { return cliTenantOf(t, shared(t)) }

func cliTenantOf(t *testing.T, s *testbed.Server) cliUser {
	admin := cliAdmin(t, s)
	u := admin.with(client.EnvAPIKey + "=" + admin.ok("key", "create", "--account", admin.ok("account", "create", t.Name())))
	t.Cleanup(func() {
		if left := strings.Fields(u.ok("ls", "-q")); len(left) > 0 {
			u.ok(append([]string{"rm"}, left...)...)
		}
	})
	return u
}

func (u cliUser) with(env ...string) cliUser {
	u.env = slices.Concat(u.env, env)
	return u
}

func (u cliUser) piping(stdin string) cliUser {
	u.stdin = stdin
	return u
}

func (u cliUser) command(args ...string) *exec.Cmd {
	cmd := exec.Command(testbed.Binary(), args...)
	cmd.Dir, cmd.Env, cmd.Stdin = u.home, u.env, strings.NewReader(u.stdin)
	return cmd
}

type cliResult struct {
	stdout, stderr string
	code           int
}

func (u cliUser) run(args ...string) cliResult {
	var stdout, stderr strings.Builder
	cmd := u.command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		u.t.Error(err)
	}
	return cliResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// ok returns the trimmed output of a command that must succeed.
func (u cliUser) ok(args ...string) string {
	u.t.Helper()
	r := u.run(args...)
	require.Zero(u.t, r.code, "%q: %s", args, r.stderr)
	return strings.TrimSpace(r.stdout)
}

// fails checks a command's exit code and a part of its message.
func (u cliUser) fails(code int, message string, args ...string) {
	u.t.Helper()
	r := u.run(args...)
	assert.Equal(u.t, code, r.code, "%q: %s", args, r.stderr)
	assert.Contains(u.t, r.stderr, message, args)
}

// start returns a command once it has printed its first line, and the rest of its output.
func (u cliUser) start(args ...string) (*exec.Cmd, io.ReadCloser, *bufio.Reader) {
	u.t.Helper()
	cmd := u.command(args...)
	cmd.Stderr = u.t.Output()
	pipe, err := cmd.StdoutPipe()
	require.NoError(u.t, err)
	require.NoError(u.t, cmd.Start())
	u.t.Cleanup(func() { _ = cmd.Process.Kill() })
	lines := bufio.NewReader(pipe)
	_, err = lines.ReadString('\n')
	require.NoError(u.t, err)
	return cmd, pipe, lines
}

func cliWait(cmd *exec.Cmd) int {
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode()
}

func cliJSON[T any](u cliUser, args ...string) (value T) {
	u.t.Helper()
	require.NoError(u.t, json.Unmarshal([]byte(u.ok(append(args, "--json")...)), &value))
	return value
}

func (u cliUser) write(name, content string) {
	u.t.Helper()
	require.NoError(u.t, os.MkdirAll(filepath.Dir(filepath.Join(u.home, name)), 0o755))
	require.NoError(u.t, os.WriteFile(filepath.Join(u.home, name), []byte(content), 0o750))
}

func (u cliUser) read(name string) string {
	u.t.Helper()
	content, err := os.ReadFile(filepath.Join(u.home, name))
	require.NoError(u.t, err)
	return string(content)
}

func TestCLIRun(t *testing.T) {
	u := cliTenant(t)
	assert.Equal(t, cliResult{"hi\n", "oops\n", 3}, u.piping("hi\n").run("run", "--", "sh", "-c", "cat; echo oops >&2; exit 3"))

	u.write(".env", "\ufeff# note\r\nexport A='x # y'\r\n\r\nB=pa$WORD#1\r\nC=file\r\n")
	assert.Equal(t, "x # y\npa$WORD#1\nflag\nmine",
		u.with("D=mine").ok("run", "--env-file", ".env", "-e", "C=flag", "-e", "D", "printenv", "A", "B", "C", "D"))

	u.fails(124, "timed out", "run", "--timeout", "100ms", "sleep", "100")
	u.fails(125, "unknown flag", "run", "--netwrok", "deny_all", "true") //nolint:misspell // On purpose.
	u.fails(125, "nowhere", "run", "--from", "nowhere", "true")
	u.fails(125, "nobody-here", "run", "-u", "nobody-here", "true")
	u.fails(127, "no shell splits the command", "run", "echo hi")

	cmd, _, _ := u.start("run", "sh", "-c", "echo ready; exec sleep 100")
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	assert.Equal(t, 130, cliWait(cmd))

	cmd, pipe, _ := u.start("run", "yes")
	require.NoError(t, pipe.Close())
	assert.Equal(t, 141, cliWait(cmd))
	assert.Empty(t, u.ok("ls", "-q", "--status", "provisioning,running,suspended,failed"), "every run removes its sandbox")

	u.ok("run", "--keep", "--name", "kept", "touch", "here")
	u.ok("exec", "kept", "test", "-e", "here")
	assert.Contains(t, u.ok("executions", u.ok("run", "-d", "sleep", "100")), "running")
}

func TestCLIExec(t *testing.T) {
	u := cliTenant(t)
	u.ok("create", "--name", "dev")
	assert.Equal(t, "root /tmp 1", u.ok("exec", "-u", "root", "dev", "-w", "/tmp", "-e", "A=1", "--", "sh", "-c", "echo $(id -un) $PWD $A"))

	data := make([]byte, 8<<20)
	rand.Read(data)
	piped := u.piping(string(data))
	assert.True(t, piped.run("exec", "dev", "cat") == cliResult{stdout: string(data)}, "bytes pass through unchanged")
	assert.Equal(t, cliResult{stdout: string(data[:3])}, piped.run("exec", "dev", "head", "-c", "3"), "a command need not read all its input")
	assert.Empty(t, piped.ok("exec", "-n", "dev", "cat"))

	var execution apiv1.Execution
	require.NoError(t, json.Unmarshal([]byte(u.ok("exec", "--json", "dev", "echo", "é")), &execution))
	assert.Equal(t, "é\n", execution.Stdout)

	cmd, _, _ := u.start("exec", "dev", "sh", "-c", `trap "exit 7" TERM; echo ready; sleep 100 & wait`)
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	assert.Equal(t, 7, cliWait(cmd))

	cmd, _, lines := u.start("exec", "dev", "sh", "-c", `trap "echo no" INT; echo ready; while :; do (trap "" INT; exec sleep 100) & wait; done`)
	for range 3 {
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		_, _ = lines.ReadString('\n')
	}
	assert.Contains(t, []int{130, 137}, cliWait(cmd), "the third signal kills")

	id := u.ok("exec", "-d", "-i", "dev", "sh", "-c", "echo first; read x; echo $x; exit 5 # \x1b[2J")
	eventually(t, "the log has a line", func() bool { return u.ok("logs", "dev", id) == "first" })
	assert.Equal(t, cliResult{stdout: "first\nsecond\n", code: 5}, u.piping("second\n").run("attach", "-i", "dev", id))
	assert.Equal(t, "first\nsecond", u.ok("logs", "-f", "dev", id))
	assert.NotContains(t, u.ok("executions", "dev"), "\x1b")

	id = u.ok("exec", "-d", "dev", "sleep", "100")
	assert.Equal(t, id, u.ok("kill", "dev"))
	assert.Equal(t, 137, u.run("attach", "dev", id).code)

	cmd, _, _ = u.start("exec", "dev", "sh", "-c", "echo ready; sleep 100")
	u.ok("rm", "dev")
	assert.Equal(t, 125, cliWait(cmd))
	u.fails(125, "no sandbox has the name", "exec", "nothing", "true")
}

// The CLI sends stdin in many requests, and one may find the pipe just as the last one filled it.
func TestCLIStdinIntoAFullPipe(t *testing.T) {
	const pipeBytes = 64 << 10
	b := newBox(t)
	reader := b.exec(apiv1.Exec{Command: "until [ -e go ]; do sleep 0.05; done; wc -c", Background: true, OpenStdin: true})
	require.NoError(t, b.api.WriteStdin(t.Context(), b.ID, reader.ID, make([]byte, pipeBytes), false))
	require.NoError(t, b.api.WriteStdin(t.Context(), b.ID, reader.ID, nil, true))
	b.sh("touch go")
	u := cliAdmin(t, shared(t))
	assert.Equal(t, fmt.Sprint(pipeBytes), u.ok("logs", "-f", b.ID, reader.ID))
	assert.Equal(t, fmt.Sprint(32<<20), u.piping(strings.Repeat("x", 32<<20)).ok("exec", b.ID, "wc", "-c"))
}

func TestCLICopy(t *testing.T) {
	u := cliTenant(t)
	u.ok("create", "--name", "dev")
	sh := func(script string) string { return u.ok("exec", "dev", "sh", "-c", script) }
	u.write("app/sub/a b.txt", "one")
	then := time.Unix(1_000_000_000, 0)
	require.NoError(t, os.Chtimes(filepath.Join(u.home, "app/sub/a b.txt"), then, then))
	require.NoError(t, os.Symlink("nowhere", filepath.Join(u.home, "app/link")))

	u.ok("cp", "app", "dev:/workspace")
	u.ok("cp", "app", "dev:/workspace/renamed")
	u.ok("cp", "app/sub/.", "dev:/workspace")
	u.ok("cp", "app/sub/a b.txt", "dev:new/file")
	sh("ln -s /workspace/app shortcut")
	u.ok("cp", "app/sub/a b.txt", "dev:shortcut")
	assert.Equal(t, strings.Repeat("user 750 1000000000\n", 5)+"nowhere",
		sh(`stat -c '%U %a %Y' /workspace/app/sub/a* /workspace/renamed/sub/a* /workspace/a\ b.txt new/file /workspace/app/a*; readlink /workspace/app/link`))
	u.fails(1, "no folder", "cp", "app/sub/a b.txt", "dev:missing/")
	u.fails(1, "onto the file", "cp", "app", "dev:new/file")
	u.fails(1, "no such file", "cp", "missing", "dev:")

	sh("chmod 4755 new/file")
	u.ok("cp", "dev:new/file", ".")
	u.ok("cp", "dev:new", "back")
	u.ok("cp", "dev:shortcut", "back")
	for _, name := range []string{"file", "back/file"} {
		info, err := os.Stat(filepath.Join(u.home, name))
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o755), info.Mode(), "setuid is dropped")
		assert.True(t, then.Equal(info.ModTime()))
	}
	assert.Equal(t, "one", u.read("back/shortcut/sub/a b.txt"))
	u.fails(1, "missing", "cp", "dev:missing", ".")

	archive := u.run("cp", "dev:new/file", "-").stdout
	header, err := tar.NewReader(strings.NewReader(archive)).Next()
	require.NoError(t, err)
	assert.Equal(t, "file", header.Name)
	u.piping(archive).ok("cp", "-", "dev:unpacked")
	assert.Equal(t, "one", sh("cat unpacked/file"))

	outside := t.TempDir()
	sh("mkdir trap && ln -s " + outside + " trap/new")
	u.ok("cp", "dev:trap/.", ".")
	u.fails(1, "in the way", "cp", "dev:new", ".")
	assert.NoFileExists(t, filepath.Join(outside, "file"))
}

func TestCLISandboxesAndSnapshots(t *testing.T) {
	u := cliTenant(t)
	id := u.ok("create", "--name", "dev", "--size", "tiny", "-l", "job=1", "-l", "old=1", "-e", "A=1", "--allow", "a.test", "--allow", "203.0.113.0/24:22",
		"--timeout", "2h", "--on-timeout", "suspend", "--retention", "90d", "--start-command", "touch /tmp/booted")
	made := cliJSON[apiv1.Sandbox](u, "inspect", id[4:14])
	assert.Equal(t, apiv1.Settings{
		Size: "tiny", TimeoutSeconds: 7200, OnTimeout: "suspend", IdleTimeoutSeconds: 900, AutoResume: true, RetentionSeconds: 90 * 86400,
		StartCommand: new("touch /tmp/booted"), NetworkPolicy: made.NetworkPolicy,
	}, made.Settings)
	assert.Len(t, made.NetworkPolicy.Rules, 2)
	assert.EqualValues(t, 256<<20, cliJSON[apiv1.Metrics](u, "inspect", "--metrics", "dev").MemoryLimitBytes)
	assert.Regexp(t, id+` +dev +running +base +tiny +allow_list\(2\)`, u.ok("ls", "-l", "job=1"))
	assert.Equal(t, "[]", u.ok("ls", "-l", "job=2", "--json"))

	updated := cliJSON[apiv1.Sandbox](u, "update", "dev", "-l", "new=1", "--unset-label", "old", "-e", "B=2", "--unset-env", "A", "--idle-timeout", "0")
	assert.Equal(t, map[string]string{"job": "1", "new": "1"}, updated.Metadata)
	assert.Equal(t, []string{"B"}, updated.EnvKeys)
	assert.Equal(t, made.NetworkPolicy, updated.NetworkPolicy)
	assert.Zero(t, updated.IdleTimeoutSeconds)
	assert.Equal(t, time.Hour, cliJSON[apiv1.Sandbox](u, "extend", "dev", "1h").ExpiresAt.Sub(*updated.ExpiresAt))
	assert.Equal(t, apiv1.Suspended, cliJSON[apiv1.Sandbox](u, "suspend", "dev").Status)
	assert.Equal(t, apiv1.Running, cliJSON[apiv1.Sandbox](u, "resume", "dev").Status)

	u.ok("exec", "-d", "dev", "sleep", "1000")
	snapshot := u.ok("snapshot", "create", "dev", "--name", "ready", "--kind", "runtime", "--expires", "never")
	const report = `echo "$(pgrep -cx sleep) $B"`
	assert.Equal(t, "1", u.ok("run", "--from", "ready", "sh", "-c", report))
	assert.Equal(t, "0 2", u.ok("run", "--from", snapshot, "--no-processes", "--inherit-env", "sh", "-c", report))
	assert.Regexp(t, snapshot+` +ready +runtime +available .* never`, u.ok("snapshot", "ls", "dev"))
	u.ok("snapshot", "update", "ready", "--expires", "7d")
	assert.NotNil(t, cliJSON[apiv1.Snapshot](u, "snapshot", "inspect", "ready").ExpiresAt)

	assert.Equal(t, "dev\n:4", u.ok("__complete", "exec", "d"))
	assert.Equal(t, "ready\n:4", u.ok("__complete", "run", "--from", "r"))
	assert.Equal(t, "base\n:4", u.ok("__complete", "create", "--image", "b"))

	u.ok("snapshot", "rm", "ready")
	assert.Empty(t, u.ok("snapshot", "ls", "-q"))
	assert.Equal(t, snapshot, u.ok("snapshot", "ls", "-qa"))

	twin := u.ok("create", "--name", "dev")
	u.fails(1, "fits 2 sandboxes", "rm", "dev")
	removed := u.run("rm", id, "nothing", twin)
	assert.Equal(t, cliResult{id + "\n" + twin + "\n", removed.stderr, 1}, removed)
	assert.Contains(t, u.ok("ls", "-qa"), id)
}

func TestCLINetwork(t *testing.T) {
	u := cliTenant(t)
	u.piping("Bearer canary\n").ok("secret", "set", "api", "--host", "a.test")
	u.with("TOKEN=canary").ok("secret", "set", "git", "--host", "git.test", "--username", "me", "--from-env", "TOKEN")
	assert.Regexp(t, `git +git.test +Authorization +me`, u.ok("secret", "ls"))
	u.ok("secret", "rm", "git")
	assert.Equal(t, "api", u.ok("secret", "ls", "-q"))

	assert.Equal(t, []string{"api"}, cliJSON[apiv1.Sandbox](u, "create", "--name", "dev", "--allow", "a.test", "--secret", "api").Secrets)
	assert.NotZero(t, u.run("exec", "dev", "curl", "-s", "https://forbidden.test").code)
	eventually(t, "the refusal is logged", func() bool { return strings.Contains(u.ok("events", "dev", "--denied"), "forbidden.test") })
	assert.Equal(t, apiv1.EventCreated, cliJSON[[]apiv1.Event](u, "events", "dev")[0].Type)

	u.write("policy.json", u.ok("policy", "suggest", "dev"))
	updated := cliJSON[apiv1.Sandbox](u, "update", "dev", "--policy", "policy.json", "--no-secrets")
	assert.Contains(t, fmt.Sprint(updated.NetworkPolicy), "forbidden.test")
	assert.Empty(t, updated.Secrets)
	u.fails(1, "a.test", "create", "--allow", "a.test/path")
}

func TestCLIAccounts(t *testing.T) {
	admin := cliAdmin(t, shared(t))
	id := admin.ok("account", "create", "cli-"+rand.Text())
	admin.ok("account", "update", id, "--name", id+"-acme", "--plan", "metered")
	assert.Equal(t, "25.00", admin.ok("account", "credit", id+"-acme", "25"))
	assert.Equal(t, "22.50", admin.ok("account", "credit", id, "--", "-2.5"))
	assert.Regexp(t, id+`-acme +metered +22.50`, admin.ok("account", "ls"))

	u, url := newCLIUser(t), shared(t).URL()
	u.piping("abx_wrong").fails(1, "log in to "+url, "login", "--url", url)
	assert.NoFileExists(t, filepath.Join(u.home, ".config/amberbox/config.json"))
	u.piping(admin.ok("key", "create", "--account", id)+"\r\n").ok("login", "--url", url)
	assert.Regexp(t, `Plan +metered`, u.ok("account"))
	u.with(client.EnvURL+"="+strings.Replace(url, "127.0.0.1", "localhost", 1)).fails(1, "amberbox login --url", "ls")
	u.fails(1, "admin", "account", "ls")

	u.ok("group", "create", "evals", "--concurrency", "1", "--ceiling-allow", "a.test", "--default-network", "deny_all")
	assert.Regexp(t, `evals +1 +allow_list\(1\) +deny_all`, u.ok("group", "ls"))
	u.ok("group", "update", "evals", "--no-ceiling")
	group := cliJSON[apiv1.Group](u, "group", "inspect", "evals")
	assert.Nil(t, group.NetworkCeiling)
	assert.NotNil(t, group.DefaultNetworkPolicy)

	key := cliJSON[apiv1.Key](u, "key", "create", "--name", "ci", "--group", "evals")
	bound := u.with(client.EnvAPIKey + "=" + key.Key)
	u.piping("canary").ok("secret", "set", "api", "--host", "a.test", "--group", "evals")
	assert.Empty(t, u.ok("secret", "ls", "-q"))
	assert.Equal(t, "api", u.ok("secret", "ls", "-q", "--group", "evals"))
	bound.ok("run", "--secret", "api", "sleep", "1.1")
	eventually(t, "the run is metered", func() bool { return strings.Contains(u.ok("usage"), "sbx_") })
	assert.Regexp(t, key.ID+` +ci +`+key.Hint, u.ok("key", "ls"))
	u.ok("key", "rm", key.ID)
	bound.fails(1, "Check AMBERBOX_API_KEY", "ls")

	u.ok("group", "rm", u.ok("group", "create", "spare"))
	assert.NotContains(t, u.ok("group", "ls"), "spare")
	assert.Contains(t, u.ok("version"), "amberbox ")
}

func TestCLIImages(t *testing.T) {
	u := cliAdmin(t, shared(t))
	image := imagetest.Image(t, v1.Config{}, imagetest.Tar(t, imagetest.File("marker", "hello")))
	u.piping(string(imagetest.DockerArchive(t, image))).ok("image", "load", "--name", "cli/piped:1")
	u.ok("image", "load", "--name", "cli-layout", imagetest.Layout(t, mutate.Appendable(image)))
	id := u.ok("create", "--image", "cli/piped:1")
	u.ok("cp", id+":/marker", ".")
	assert.Equal(t, "hello", u.read("marker"))
	u.ok("rm", id)
	u.piping("junk").fails(1, "not a tar archive", "image", "load", "--name", "cli-junk")

	private := imagetest.Serve(t, imagetest.Registry())
	imagetest.Push(t, private+"/app:1", image)
	u.fails(1, private, "image", "pull", private+"/app:1")
	u.piping(imagetest.Password+"\n").ok("image", "pull", private+"/app:1", "--name", "cli-flags", "-u", imagetest.Username, "--password-stdin")
	u.write(".docker/config.json", fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, private, imagetest.Username, imagetest.Password))
	u.ok("image", "pull", private+"/app:1", "--name", "cli-docker")
	assert.Equal(t, cliJSON[apiv1.Image](u, "image", "inspect", "cli/piped:1").Digest, cliJSON[apiv1.Image](u, "image", "inspect", "cli-docker").Digest)

	assert.Contains(t, u.ok("image", "ls"), "cli-layout")
	u.ok("image", "rm", "cli/piped:1", "cli-layout", "cli-flags", "cli-docker")
	assert.NotContains(t, u.ok("image", "ls"), "cli-layout")
}

func TestCLIStartsItsOwnServer(t *testing.T) {
	s := newServer(t) // Never started: it lends its folder and port, and purges.
	u := newCLIUser(t, "AMBERBOX_DATA_DIR="+s.DataDir, "AMBERBOX_LISTEN="+s.Listen, "AMBERBOX_BASE_IMAGE="+testbed.BaseImage(), "AMBERBOX_POOL_SIZE=1")
	t.Cleanup(func() { u.ok("stop") })
	u.fails(1, "no server is running", "ls")
	u.with("AMBERBOX_LOG_FORMAT=xml").fails(125, "choose text or json", "run", "true")

	results := make(chan cliResult)
	for range 2 {
		go func() { results <- u.piping("hi").run("run", "--", "cat") }()
	}
	first, second := <-results, <-results
	require.Equal(t, []string{"hi", "hi"}, []string{first.stdout, second.stdout}, first.stderr+second.stderr)
	assert.Contains(t, first.stderr+second.stderr, "sudo amberbox stop --data-dir "+s.DataDir)

	configured := u
	configured.env = u.env[:2]
	assert.Contains(t, configured.ok("account"), s.Listen, "the config file alone is enough")
	assert.Contains(t, u.with("HOME="+t.TempDir()).ok("account"), s.Listen, "root needs no config file")

	// A command's output goes on across a restart of the server.
	cmd, _, lines := u.start("run", "--name", "long", "sh", "-c", "echo before; until [ -e go ]; do sleep 0.05; done; echo after")
	u.ok("stop")
	u.ok("run", "true")
	u.ok("exec", "long", "touch", "go")
	rest, err := io.ReadAll(lines)
	require.NoError(t, err)
	assert.Equal(t, "after\n", string(rest))
	assert.Zero(t, cliWait(cmd))
}
