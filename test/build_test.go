package test

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
)

// writing puts files into the user's home folder, which is the context of its builds.
func (u cliUser) writing(contents map[string]string) cliUser {
	for name, text := range contents {
		file := filepath.Join(u.home, name)
		require.NoError(u.t, os.MkdirAll(filepath.Dir(file), 0o755))
		require.NoError(u.t, os.WriteFile(file, []byte(text), 0o644))
	}
	return u
}

// build returns the progress of a build that must succeed and leave no sandbox.
func (u cliUser) build(dockerfile string, flags ...string) string {
	u.t.Helper()
	r := u.piping(dockerfile).run(append([]string{"build", "-f", "-"}, flags...)...)
	require.Zero(u.t, r.code, r.stderr)
	require.Empty(u.t, u.ok("ls", "-q"))
	return r.stderr
}

func (u cliUser) snapshotNamed(name string) apiv1.Snapshot {
	return cliJSON[apiv1.Snapshot](u, "snapshot", "inspect", name)
}

func TestDefaults(t *testing.T) {
	const report = `echo "$(id -un) $PWD $LANG $A $B"`
	api := shared(t).Client
	defaults := apiv1.Defaults{User: "root", Cwd: "/etc", Env: map[string]string{"A": "default", "B": "default"}}
	b := create(t, api, apiv1.CreateSandbox{Overrides: apiv1.Overrides{Defaults: &defaults, Env: map[string]string{"B": "env"}}})
	assert.Equal(t, "root /etc C.UTF-8 default env\n", b.sh(report))

	restored := b.restore(b.snapshot(apiv1.KindFilesystem), apiv1.Overrides{})
	assert.Equal(t, "root /etc C.UTF-8 default default\n", restored.sh(report))
	assert.Contains(t, restored.Inherited, "defaults")

	updated, err := api.UpdateSandbox(t.Context(), restored.ID, apiv1.UpdateSandbox{Defaults: &apiv1.Defaults{Env: map[string]string{"LANG": "C"}}})
	require.NoError(t, err)
	assert.Equal(t, "user /home/user C  \n", restored.sh(report))
	assert.NotContains(t, updated.Inherited, "defaults")

	_, err = api.UpdateSandbox(t.Context(), b.ID, apiv1.UpdateSandbox{Defaults: &apiv1.Defaults{Cwd: "etc"}})
	assert.Contains(t, requireRefusal(t, err, http.StatusBadRequest, apiv1.ErrInvalidRequest), "absolute path")
}

func TestBuild(t *testing.T) {
	const dockerfile = `FROM base
ARG VERSION=1
ENV PATH=/app/bin:$PATH MODE=v$VERSION
WORKDIR /app
RUN echo "step by $(id -un)" && head -c9 /dev/urandom | base64 > first && echo old > a.txt && ln -s /tmp shared
COPY . .
COPY --chown=user --chmod=750 tool bin/
USER root
RUN <<END
#!/usr/bin/env python3
open("by-python", "w").write("python\n")
END
`
	u := cliTenant(t).writing(map[string]string{"a.txt": "one\n", "tool": "#!/bin/sh\necho tool $MODE", "keys/id": "", "shared/deep/b": "linked\n", ".dockerignore": "keys\r\n"})
	require.NoError(t, os.Symlink("/etc/hostname", filepath.Join(u.home, "link")))
	progress := u.build(dockerfile, "--name", "app", "--build-arg", "VERSION=2", "--network", "deny_all", "--idle-timeout", "2m", "--size", "tiny")
	assert.Contains(t, progress, "step by user\n")
	assert.Equal(t, "root /app\ntool v2\none\nlinked\npython\n/etc/hostname\n. user 755\na.txt root 644\nbin/tool user 750",
		u.ok("run", "--from", "app", "sh", "-ec", `echo "$(id -un) $PWD$VERSION"; tool; cat a.txt /tmp/deep/b by-python; readlink link; [ ! -e keys ]; stat -c '%n %U %a' . a.txt bin/tool`))
	first := u.snapshotNamed("app")
	assert.Nil(t, first.ExpiresAt)
	assert.Equal(t, "filesystem tiny deny_all 86400 120 2592000",
		fmt.Sprint(first.Kind, " ", first.Size, " ", first.NetworkPolicy.Type, " ", first.TimeoutSeconds, first.IdleTimeoutSeconds, first.RetentionSeconds))
	assert.Equal(t, first.ID, u.ok("snapshot", "ls", "-q"), "the cache is not listed")
	for _, s := range cliJSON[[]apiv1.Snapshot](u, "snapshot", "ls", "-a")[1:] {
		assert.NotNil(t, s.ExpiresAt, "the cache expires")
	}

	u.writing(map[string]string{"a.txt": "two\n"})
	assert.Equal(t, 2, strings.Count(u.build(dockerfile, "--name", "app", "--build-arg", "VERSION=2", "--network", "deny_all"), "(cached)"))
	random := u.ok("run", "--from", first.ID, "cat", "first")
	assert.Equal(t, random+"\ntwo", u.ok("run", "--from", "app", "cat", "first", "a.txt"))
	second := u.snapshotNamed("app")
	assert.Equal(t, "small 900", fmt.Sprint(second.Size, " ", second.IdleTimeoutSeconds), "the cache brings no settings")
	assert.NotNil(t, u.snapshotNamed(first.ID).ExpiresAt, "superseded")

	const child = "FROM app\nENV PATH=$PATH:/more\nRUN tool > made"
	u.build(child, "--name", "child")
	assert.Contains(t, u.build(child, "--name", "child", "--no-cache"), "> made\n")
	assert.Regexp(t, "^tool v2\n/app/bin:/home/user/.local/bin:.*:/more$", u.ok("run", "--from", "child", "sh", "-c", "cat made; echo $PATH"))
	assert.Equal(t, apiv1.DenyAll, u.snapshotNamed("child").NetworkPolicy.Type, "restrictions follow the state")
}

func TestBuildFailures(t *testing.T) {
	u := cliTenant(t)
	build := []string{"build", "--name", "app", "-f", "-"}
	u.piping("FROM base\nRUN true\nCMD serve").fails(1, "line 3: CMD is not supported; pass the command as --start-command", build...)
	u.piping("FROM base\nRUN true\nCOPY missing .").fails(1, "line 3: missing is not in the build context", build...)
	u.piping("FROM base\nRUN true").fails(1, `there is no size "huge"`, append(build, "--size", "huge")...)
	u.piping("FROM base\nUSER nemo").fails(1, `no user "nemo"`, build...)
	assert.Empty(t, u.ok("snapshot", "ls", "-qa"), "no step ran")

	const start = "FROM base\nRUN true\n"
	u.piping(start+"RUN echo why >&2; exit 7").fails(1, "why\namberbox: line 3: the command ended with exit code 7", build...)
	u.piping(start).fails(1, "why\namberbox: the start command ended with exit code 3", append(build, "--start-command", "echo why; exit 3", "--ready-command", "false")...)
	u.piping(start).fails(1, "the ready command did not succeed within 1s", append(build, "--start-command", "sleep 99", "--ready-command", "sleep 99", "--ready-timeout", "1s")...)

	cmd := u.piping(start + "RUN echo begun; sleep 600").command(build...)
	progress, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var seen string
	for lines := bufio.NewScanner(progress); lines.Scan(); seen += lines.Text() {
		if lines.Text() == "begun" {
			require.NoError(t, cmd.Process.Signal(syscall.SIGINT))
		}
	}
	assert.Equal(t, 130, cliWait(cmd))
	assert.Contains(t, seen, "RUN true (cached)")
	assert.Empty(t, u.ok("ls", "-q"))
	assert.Empty(t, u.ok("snapshot", "ls", "-q"))
}

func TestBuildConcurrently(t *testing.T) {
	u := cliTenant(t).writing(map[string]string{"Dockerfile": "FROM base\nRUN echo a > a\nRUN cat a a > b"})
	box := u.ok("create")
	own := u.ok("snapshot", "create", box, "--name", "app", "--expires", "never")
	var builds sync.WaitGroup
	for range 3 {
		builds.Go(func() { u.fails(0, "", "build", "--name", "app") })
	}
	builds.Wait()
	assert.Equal(t, "a\na", u.ok("run", "--from", "app", "cat", "b"))
	var lasting []string
	for _, s := range cliJSON[[]apiv1.Snapshot](u, "snapshot", "ls") {
		if s.ExpiresAt == nil {
			lasting = append(lasting, s.ID)
		}
	}
	assert.Equal(t, []string{u.snapshotNamed("app").ID, own}, lasting, "the newest template, and what is no template")
}

func TestBuildOnASmallPlan(t *testing.T) {
	s := shared(t)
	account, err := s.Admin().CreateAccount(t.Context(), apiv1.CreateAccount{Name: t.Name()})
	require.NoError(t, err)
	_, err = s.Admin().AddCredit(t.Context(), account.ID, 1e9)
	require.NoError(t, err)
	admin := cliAdmin(t, s)
	owner := admin.with(client.EnvAPIKey + "=" + admin.ok("key", "create", "--account", account.ID))
	u := admin.with(client.EnvAPIKey + "=" + owner.ok("key", "create", "--group", owner.ok("group", "create", "ci")))

	u.build("FROM base", "--name", "other")
	u.build("FROM base\nRUN true", "--name", "app")
	_, err = s.Admin().UpdateAccount(t.Context(), account.ID, apiv1.UpdateAccount{Plan: new("metered")})
	require.NoError(t, err)
	// All three snapshots are taken. The cached step makes way, and its place has to do.
	progress := u.build("FROM base\nRUN echo a > a\nRUN cat a a > b", "--name", "app")
	assert.Contains(t, progress, "the steps are not cached")
	assert.Contains(t, progress, "The plan keeps the template only until")
	assert.Equal(t, "a\na", u.ok("run", "--from", "app", "cat", "b"))
	assert.Len(t, strings.Fields(u.ok("snapshot", "ls", "-q")), 2)
}

func TestBuildNetworkAndCredentials(t *testing.T) {
	n := newInternet(t)
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "[%s]", r.Header.Get("Authorization")) })
	index, service := n.host(t, "index", echo).Name, n.host(t, "service", echo).Name
	u := cliAdmin(t, n.Server)
	u.piping("key").ok("secret", "set", "index", "--host", index)
	fetch := func(host string) string { return fmt.Sprintf("{ curl -sk https://%s || echo -n refused; }", host) }

	dockerfile := "FROM base\nRUN " + fetch(index) + " > built; " + fetch(service) + " >> built; echo -n ${#TOKEN} >> built; sleep 600 &\n"
	u.build(dockerfile, "--name", "web", "--build-allow", index, "--secret", "index", "-e", "TOKEN=canary", "--allow", service,
		"--start-command", "("+fetch(index)+"; "+fetch(service)+") > started; exec python3 -m http.server 8000", "--ready-command", "curl -f localhost:8000")
	assert.Equal(t, "[key]refused6 refused[]", u.ok("run", "--from", "web", "--inherit-env", "sh", "-c",
		`curl -s localhost:8000/built; echo -n " "; cat started; grep -las 'TOKEN=can[a]ry' /proc/[0-9]*/environ; pgrep sleep; true`))
	web := u.snapshotNamed("web")
	assert.Equal(t, apiv1.KindRuntime, web.Kind)
	assert.Equal(t, service, web.NetworkPolicy.Rules[0].Host)

	// The cached step had the index open, and the next one has only what this build asks for.
	next := u.piping(dockerfile + "RUN curl -sk https://" + index)
	refusal := "The network refused " + index + "; --build-allow opens a host"
	next.fails(1, refusal, "build", "--name", "web", "-f", "-", "--build-allow", service)
	_, err := n.UpdateGroup(t.Context(), web.GroupID, apiv1.GroupFields{DefaultNetworkPolicy: apiv1.PolicyField{Set: true, Policy: &apiv1.NetworkPolicy{Type: apiv1.DenyAll}}})
	require.NoError(t, err)
	next.fails(1, refusal, "build", "--name", "web", "-f", "-")
}
