package test

import (
	"iter"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

// watch returns a function that reads up to an event, and returns those before it.
func (b box) watch(path string, recursive bool) (until func(event string) []string) {
	next, stop := iter.Pull2(b.api.Watch(b.t.Context(), b.ID, path, recursive))
	b.t.Cleanup(stop)
	until = func(wanted string) (before []string) {
		b.t.Helper()
		for {
			event, err, _ := next()
			require.NoError(b.t, err, "after %q", before)
			if event.Type+" "+event.Path == wanted {
				return before
			}
			before = append(before, event.Type+" "+event.Path)
		}
	}
	require.Empty(b.t, until("ready "+path))
	return until
}

func TestWatch(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.sh("echo one >/workspace/file")
	tree, folder, file := b.watch("/workspace", true), b.watch("/workspace", false), b.watch("/workspace/file", false)

	b.sh("mkdir -p /workspace/a/b && echo new >/workspace/a/b/c")
	assert.Contains(t, tree("create /workspace/a/b/c"), "create /workspace/a")
	b.sh("cd /workspace && chmod +x a/b/c && mv a/b/c a/d && rm a/d && echo two >>file")
	assert.Subset(t, tree("write /workspace/file"), []string{
		"chmod /workspace/a/b/c", "rename /workspace/a/b/c", "create /workspace/a/d", "remove /workspace/a/d",
	})
	assert.Equal(t, []string{"create /workspace/a"}, folder("write /workspace/file"))
	assert.Empty(t, file("write /workspace/file"))

	b.suspendNow()
	b.resumeNow()
	file("overflow /workspace/file")
	b.sh("cd /workspace && echo three >next && mv next file")
	assert.Empty(t, file("create /workspace/file"), "a watch outlasts its file's replacement")

	for _, err := range b.api.Watch(t.Context(), b.ID, "/missing", false) {
		requireRefusal(t, err, http.StatusNotFound, apiv1.ErrNotFound)
	}

	_, _, lines := cliAdmin(t, shared(t)).start("watch", "-r", b.ID+":/workspace")
	b.sh("mkdir /workspace/a/e")
	line, err := lines.ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "create   /workspace/a/e\n", line)
}
