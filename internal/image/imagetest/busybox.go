package imagetest

import (
	"os"
	"os/exec"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
)

// HostFile returns a file of the host as an entry of a layer.
func HostFile(t testing.TB, name, from string) Entry {
	t.Helper()
	content, err := os.ReadFile(from)
	require.NoError(t, err)
	return File(name, string(content))
}

// Busybox returns an image with no bash and no glibc: busybox, from the
// package busybox-static, under a layer of the given entries.
func Busybox(t testing.TB, config v1.Config, entries ...Entry) v1.Image {
	t.Helper()
	busybox, err := exec.LookPath("busybox")
	require.NoError(t, err, "install busybox-static")
	system := []Entry{HostFile(t, "bin/busybox", busybox), File("removed", "")}
	for _, applet := range []string{"sh", "cat", "id", "sleep"} {
		system = append(system, Symlink("bin/"+applet, "/bin/busybox"))
	}
	return Image(t, config, Tar(t, system...), Tar(t, append(entries, File(".wh.removed", ""))...))
}
