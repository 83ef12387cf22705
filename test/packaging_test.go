package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/testbed"
)

// TestPackages installs what "make build" wrote in each way, below a folder of its own.
func TestPackages(t *testing.T) {
	t.Parallel()
	s := newServer(t) // Never started: it lends its folder and port, and purges.
	s.Args()          // takes spare images
	dir := filepath.Dir(s.DataDir)
	u := newCLIUser(t, "AMBERBOX_DATA_DIR="+s.DataDir, "AMBERBOX_LISTEN="+s.Listen, "AMBERBOX_BASE_IMAGE="+testbed.BaseImage(), "AMBERBOX_POOL_SIZE=0",
		"CHECKOUT="+testbed.Root(), "ARCH="+runtime.GOARCH, "DPKG_DEB_COMPRESSOR_TYPE=none", "GZIP=-1")
	t.Cleanup(func() { u.ok("stop") })
	// sh runs a script with the amberbox of a prefix.
	sh := func(prefix, script string) string {
		t.Helper()
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Dir, cmd.Stderr = dir, &stderr
		cmd.Env = u.with("PATH=" + filepath.Join(dir, prefix, "bin") + ":" + os.Getenv("PATH") + ":/usr/sbin:/sbin").env
		out, err := cmd.Output()
		require.NoError(t, err, "%s\n%s%s", script, out, &stderr)
		return string(out)
	}
	manual := textOf(t, filepath.Join(testbed.Root(), "docs/install.md"))
	example := func(start string) string {
		_, rest, found := strings.Cut(manual, "```sh\n"+start)
		require.True(t, found, start)
		rest, _, _ = strings.Cut(rest, "\n")
		return start + rest
	}
	const (
		dpkg    = `dpkg --root="$PWD/root" --log=/dev/null --force-script-chrootless --force-depends `
		enabled = "root/etc/systemd/system/multi-user.target.wants/amberbox.service"
	)

	sh("", `"$CHECKOUT/packaging/pack" "$CHECKOUT/bin" 1.0 linux $ARCH dist; mkdir -p root/var/lib/dpkg; `+dpkg+"-i dist/*.deb; test -L "+enabled)
	assert.Equal(t, "1\n", sh("root/usr", example("amberbox run")))
	notices := textOf(t, filepath.Join(dir, "root/usr/share/doc/amberbox/NOTICES"))
	for _, part := range []string{"= Go =", "gvisor.dev/gvisor@", "modernc.org/sqlite@", "= xterm.js ="} {
		assert.True(t, strings.Contains(notices, part), "NOTICES lacks %s", part)
	}
	sh("", "grep -q xterm-helper-textarea root/usr/lib/amberbox/amberbox") // the console's terminal

	// An upgrade keeps the operator's choices, and a sandbox outlives the package.
	sh("root/usr", "amberbox create --name kept; amberbox exec -d kept -- sleep 1000")
	sh("", "rm "+enabled+"; echo A=1 >root/etc/default/amberbox; "+dpkg+"-i dist/*.deb; test ! -L "+enabled+"; grep A=1 root/etc/default/amberbox")
	sh("root/usr", "amberbox stop; "+dpkg+"--purge amberbox; test ! -e root/usr/lib/amberbox")
	untar := strings.NewReplacer("sudo ", "", "amd64", runtime.GOARCH, "/usr/local", "unpacked").Replace(example("sudo tar"))
	assert.Equal(t, "1\n1\n", sh("unpacked", "mkdir unpacked; "+untar+"; "+example("amberbox run")+"; amberbox exec kept -- pgrep -c sleep"))

	const asBuilt = ` -s -C "$CHECKOUT" -o build -o notices -o host-packages PREFIX="$PWD/made"`
	sh("made", example("make install")+asBuilt+"; amberbox doctor")
	assert.NotContains(t, sh("", "systemd-analyze verify made/lib/systemd/system/amberbox.service 2>&1"), "amberbox")
	assert.Empty(t, sh("", "make uninstall"+asBuilt+"; find made ! -type d"))
}

// Containers each have their own data folder, all at one path.
func TestPoolsAtOnePathStayApart(t *testing.T) {
	t.Parallel()
	c := disk.Config{DataDir: must(os.MkdirTemp(testbed.Scratch(), "pool-"))}
	for range 2 {
		require.NoError(t, unix.Mount(must(os.MkdirTemp(testbed.Scratch(), "volume-")), c.DataDir, "", unix.MS_BIND, ""))
		t.Cleanup(func() {
			assert.NoError(t, disk.Purge(c))
			assert.NoError(t, unix.Unmount(c.DataDir, unix.MNT_DETACH))
		})
		must(disk.Open(c))
		require.NoError(t, os.Mkdir(filepath.Join(c.DataDir, "pool", "mine"), 0o700))
	}
}
