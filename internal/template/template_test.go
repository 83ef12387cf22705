package template

import (
	"archive/tar"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/moby/patternmatcher"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/amberbox/amberbox/apiv1"
)

var testImage = apiv1.Defaults{User: "app", Cwd: "/srv", Env: map[string]string{"PATH": "/bin"}}

// folder returns a folder in which each file holds its own name.
func folder(t testing.TB, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		file := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o755))
		require.NoError(t, os.WriteFile(file, []byte(name), 0o644))
	}
	return dir
}

func open(t testing.TB, dir, ignore string) *Context {
	files, err := OpenContext(dir, ignore)
	require.NoError(t, err)
	t.Cleanup(func() { files.Close() })
	return files
}

func planText(t testing.TB, text string, files *Context, args variables) ([]step, *scope, error) {
	d, err := Parse(text)
	if err != nil {
		return nil, nil, err
	}
	s, from, err := begin(d, args)
	if err != nil {
		return nil, nil, err
	}
	s.image = testImage
	steps, err := plan(t.Context(), d.body, s, files, from)
	return steps, s, err
}

func keys(t *testing.T, text string, files *Context, args variables) (keys []string) {
	steps, _, err := planText(t, text, files, args)
	require.NoError(t, err)
	for _, s := range steps {
		keys = append(keys, s.key)
	}
	return keys
}

func TestParseNamesAllThatIsUnsupported(t *testing.T) {
	_, err := Parse("FROM --platform=linux/arm64 base\n\nRUN --mount=type=cache,target=/a true\ncmd serve\nCOPY --from=a b c\nRUNN true\nFROM other\nUSER\n")
	require.Error(t, err)
	assert.Equal(t, []string{
		"line 1: FROM --platform is not supported; remove it, as a template has its server's platform",
		"line 3: RUN --mount is not supported; give credentials with --env or --secret, and files with COPY",
		"line 4: CMD is not supported; pass the command as --start-command",
		"line 5: COPY --from is not supported; a template has one stage",
		"line 6: unknown instruction: RUNN (did you mean RUN?)",
		"line 7: a second FROM is not supported; a template has one stage, which may start from another template",
		"line 8: USER requires exactly one argument",
	}, strings.Split(err.Error(), "\n"))
}

func TestRefusals(t *testing.T) {
	dir := folder(t, "a", "secret")
	require.NoError(t, os.Symlink(folder(t, "host"), filepath.Join(dir, "out")))
	require.NoError(t, os.Symlink("secret", filepath.Join(dir, "alias")))
	for text, want := range map[string]string{
		"# nothing":                      "no instructions",
		"ARG A":                          "has no FROM",
		"RUN true":                       "line 1: RUN comes before FROM",
		"FROM $UNSET":                    "line 1: FROM names nothing",
		"FROM scratch":                   "FROM scratch is not supported",
		"FROM a\nRUN <<END\ntrue":        "line 2: unterminated heredoc; its end word",
		"# \xe9\nFROM a\nENV A=\xe9":     "line 3: the text is not UTF-8",
		"FROM a\nRUN":                    "line 2: RUN has no command",
		"FROM a\nUSER $UNSET":            "line 2: $UNSET is empty",
		"FROM a\nENV A=${B":              "line 2: failed to process",
		"FROM a\nCOPY missing /":         "line 2: missing is not in the build context",
		"FROM a\nCOPY $UNSET /":          "a path of COPY is empty",
		"FROM a\nCOPY ../a /":            "../a is outside the build context",
		"FROM a\nCOPY out/host /":        "out/host leads outside the build context",
		"FROM a\nCOPY o* /":              "out leads outside the build context",
		"FROM a\nCOPY secret /":          "secret is left out by .dockerignore",
		"FROM a\nCOPY alias /":           "secret is left out by .dockerignore",
		"FROM a\nCOPY --chmod=u+x a /":   "write the mode in octal",
		"FROM a\nCOPY --chmod=10000 a /": "write the mode in octal",
		"FROM a\nENV A=a\n" + strings.Repeat("ENV A=$A$A\n", 40): "expand to over 128 KiB",
		"FROM a\n" + strings.Repeat("USER a\n", maxInstructions): "the most is 1000",
	} {
		_, _, err := planText(t, text, open(t, dir, "secret"), nil)
		assert.ErrorContains(t, err, want, text)
	}
}

const sample = `ARG BASE=base
ARG LEVEL=1
FROM $BASE AS only
ARG LEVEL
ARG GIVEN=default SHADOWED=arg UNSET
ENV PATH=/opt/bin:$PATH SHADOWED=env \
    # A comment within.
    GREETING="hello ${UNSET:-world}" BEFORE=$GREETING
WORKDIR app/v$LEVEL
USER ${GIVEN}
RUN <<END
echo $GREETING
END
RUN ["echo", "$LEVEL"]
COPY --chown=7 <<END note
"$GREETING"
END
`

func TestPlan(t *testing.T) {
	steps, s, err := planText(t, sample, open(t, t.TempDir(), ""), variables{"GIVEN": "me", "EXTRA": "1"})
	require.NoError(t, err)
	assert.Equal(t, apiv1.Defaults{User: "me", Cwd: "/srv/app/v1", Env: variables{
		"PATH": "/opt/bin:/bin", "SHADOWED": "env", "GREETING": "hello world", "BEFORE": "",
	}}, s.defaults)
	assert.Equal(t, []string{"EXTRA"}, s.unused())

	require.Len(t, steps, 4)
	args := variables{"LEVEL": "1", "GIVEN": "me"}
	assert.Equal(t, &running{Argv: []string{"/bin/sh", "-c", "echo $GREETING\n"}, Cwd: "/srv/app/v1", Args: args}, steps[1].action)
	assert.Equal(t, []string{"echo", "$LEVEL"}, steps[2].action.(*running).Argv)
	assert.Equal(t, "7:7", steps[3].defaults.User)
	assert.Equal(t, inline("", "\"hello world\"\n").Entries[0].Sum, steps[3].action.(*copying).Sources[0].Entries[0].Sum)
}

func TestSpellingChangesNoKey(t *testing.T) {
	files := open(t, t.TempDir(), "")
	want := keys(t, sample, files, nil)
	for name, text := range map[string]string{
		"CRLF":        strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":          strings.ReplaceAll(sample, "\n", "\r"),
		"BOM":         "\ufeff" + sample,
		"no last end": strings.TrimSpace(sample),
		"lower case":  strings.NewReplacer("FROM", "from", "RUN", "run", "COPY", "Copy", "ARG", "\n  arg\t").Replace(sample),
	} {
		assert.Equal(t, want, keys(t, text, files, nil), name)
	}
}

func TestKeysFollowContent(t *testing.T) {
	const text = "FROM base\nRUN first\nARG A\nCOPY . /app\nRUN last"
	dir := folder(t, "src/main", "log")
	files, main := open(t, dir, "log"), filepath.Join(dir, "src/main")
	last := keys(t, text, files, nil)
	kept := func(text string, args variables) (same int) {
		next := keys(t, text, files, args)
		for same < len(next) && next[same] == last[same] {
			same++
		}
		last = next
		return same
	}
	require.NoError(t, os.Chtimes(main, time.Time{}, time.Unix(1, 0)))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "log"), nil, 0))
	assert.Equal(t, 3, kept(text, nil), "a time and an ignored file")
	require.NoError(t, os.Chmod(main, 0o755))
	assert.Equal(t, 1, kept(text, nil), "a mode")
	require.NoError(t, os.WriteFile(main, []byte("src/MAIN"), 0))
	assert.Equal(t, 1, kept(text, nil), "content")
	assert.Equal(t, 2, kept(text, variables{"A": "1"}), "an argument")
	assert.Equal(t, 1, kept(strings.Replace(text, "COPY", "COPY --chown=app", 1), nil), "an owner")
	assert.Equal(t, 0, kept(strings.Replace(text, "RUN", "USER root\nRUN", 1), nil), "the user")
	assert.Equal(t, 0, kept(strings.Replace(text, "base\n", "other\nUSER root\n", 1), nil), "the image")
}

func TestFileChangedAfterItsKey(t *testing.T) {
	dir := folder(t, "a")
	found, err := open(t, dir, "").sources(t.Context(), "a")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a"), []byte("b"), 0))
	assert.ErrorContains(t, pack(io.Discard, found[0].Entries), "a changed during the build")
}

func TestDestinations(t *testing.T) {
	dir := folder(t, "a.txt", "b.txt", ".env", "src/main", "src/sub/c.txt")
	require.NoError(t, os.Symlink("a.txt", filepath.Join(dir, "link")))
	for args, want := range map[string]string{
		"a.txt /new":           "/new",
		"a.txt /new/":          "/new/a.txt",
		"a.txt /there":         "/there/a.txt",
		"/a.txt ./b.txt .":     "/srv/a.txt /srv/b.txt",
		"*.txt ../up/":         "/up/a.txt /up/b.txt",
		"link none* /there":    "/there/link",
		"none* /new":           "",
		"src a.txt new":        "/srv/new/main /srv/new/sub /srv/new/sub/c.txt /srv/new/a.txt",
		"src/* /new":           "/new/main /new/c.txt",
		`["a.txt", "/a b"]`:    "/a b",
		"--chmod=600 . /there": "/there/a.txt /there/b.txt /there/link /there/src /there/src/main /there/src/sub /there/src/sub/c.txt",
		"*.txt /new":           "several files cannot all become /new; end it with / to make it a folder",
	} {
		steps, _, err := planText(t, "FROM base\nCOPY "+args, open(t, dir, ".*"), nil)
		require.NoError(t, err, args)
		c := steps[0].action.(*copying)
		into, entries, err := c.place(func() (bool, error) { return c.Dest == "/there", nil })
		var got []string
		for _, e := range entries {
			got = append(got, path.Join(into, e.Name))
		}
		if err != nil {
			got = []string{err.Error()}
		}
		assert.Equal(t, want, strings.Join(got, " "), args)
	}
}

func TestIgnoreAsItIsSaved(t *testing.T) {
	dir := folder(t, "a", "b", "c")
	for _, ignore := range []string{"a\nb", "\ufeffa\r\n\r\n b \r\n", "# \xe9\ra\rb"} {
		entries, err := open(t, dir, ignore).contents(t.Context(), ".")
		require.NoError(t, err)
		require.Len(t, entries, 1, ignore)
	}
	_, err := OpenContext(dir, "caf\xe9")
	require.ErrorIs(t, err, errNotUTF8)
}

func TestDockerfileLimits(t *testing.T) {
	files := open(t, t.TempDir(), "")
	for limit, body := range map[int]func(n int) string{
		1000:      func(n int) string { return strings.Repeat("USER a\n", n-1) },
		1<<16 - 1: func(n int) string { return fmt.Sprintf("RUN %*s\n", n-len("RUN "), "a") },
		128 << 10: func(n int) string {
			return "ARG A=" + strings.Repeat("a", 1<<10+2) + " B=" + strings.Repeat("b", n%(1<<10)+2) + "\nENV C=$B" + strings.Repeat("$A", n>>10)
		},
	} {
		_, _, err := planText(t, "FROM a\n"+body(limit), files, nil)
		assert.NoError(t, err, limit)
		_, _, err = planText(t, "FROM a\n"+body(limit+1), files, nil)
		assert.Error(t, err, limit)
	}
}

// A walk that skips ignored folders finds the files that asking about each one would.
func TestIgnoreSkipsNothingWanted(t *testing.T) {
	names := []string{"a/a/x", "a/b/y", "a/x", "b/a/y", "b/y", "x"}
	dir := folder(t, names...)
	rapid.Check(t, func(rt *rapid.T) {
		patterns := rapid.SliceOfN(rapid.StringMatching(`!?(a|b|x|\*|\*\*|\?)(/(a|b|x|y|\*|\*\*)){0,2}`), 0, 4).Draw(rt, "patterns")
		entries, err := open(t, dir, strings.Join(patterns, "\n")).contents(t.Context(), ".")
		require.NoError(rt, err)
		var got, want []string
		made := map[string]bool{".": true}
		for _, e := range entries {
			require.True(rt, made[path.Dir(e.Name)], "%s comes without its folder", e.Name)
			if made[e.Name] = true; e.Type == tar.TypeReg {
				got = append(got, e.Name)
			}
		}
		for _, name := range names {
			if ignored, _ := patternmatcher.MatchesOrParentMatches(name, patterns); !ignored {
				want = append(want, name)
			}
		}
		require.Equal(rt, want, got)
	})
}

func FuzzPlan(f *testing.F) {
	f.Add(sample)
	f.Add("# escape=`\nFROM a\nCOPY --chmod=755 *.txt a `\n /b/\nRUN <<A cat <<-B\n#!\nA\n\tB\n")
	files := open(f, folder(f, "a/b", "c.txt"), "")
	f.Fuzz(func(t *testing.T, text string) {
		steps, _, _ := planText(t, text, files, nil)
		for _, s := range steps {
			require.Len(t, s.key, 64)
		}
	})
}

func FuzzIgnore(f *testing.F) {
	f.Add("# note\r\n**/*.txt\n/a\n!a/[b-c]\n")
	dir := folder(f, "a/b", "a/d/e", "c.txt")
	f.Fuzz(func(t *testing.T, ignore string) {
		files, err := OpenContext(dir, ignore)
		var entries []entry
		if err == nil {
			defer files.Close()
			entries, err = files.contents(t.Context(), ".")
		}
		if err != nil {
			require.ErrorContains(t, err, ".dockerignore")
		}
		require.LessOrEqual(t, len(entries), 5)
	})
}
