package image

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	debianKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	systemPath    = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

	// progressInterval is the least time between two lines of progress.
	progressInterval = 3 * time.Second
	// failureLines is how much of mmdebstrap's output an error quotes.
	failureLines = 15
)

var (
	//go:embed base.sh
	baseScript string

	basePackages = []string{
		"ca-certificates", "curl", "git", "less", "netbase", "nodejs", "npm", "passwd", "procps",
		"python-is-python3", "python3", "python3-pip", "python3-venv", "sudo",
	}

	// baseDpkgOptions stay in the image, so they hold for later installs too.
	baseDpkgOptions = []string{
		"path-exclude=/usr/share/doc/*",
		"path-include=/usr/share/doc/*/copyright",
		"path-exclude=/usr/share/info/*",
		"path-exclude=/usr/share/locale/*/*",
		"path-exclude=/usr/share/man/*/*",
		"path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED",
	}

	baseConfig = v1.Config{
		User:       "user",
		WorkingDir: "/home/user",
		Env:        []string{"PATH=/home/user/.local/bin:" + systemPath, "LANG=C.UTF-8"},
		Cmd:        []string{"bash"},
	}
)

// Bootstrap builds the base image from Debian's archive and writes it to file,
// which appears only when whole. Both LoadFile and "docker load" read it. It
// needs root and takes a minute or more, writing a line to progress now and then.
func Bootstrap(ctx context.Context, file string, progress io.Writer, morePackages ...string) error {
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return errors.New("building the base image needs mmdebstrap: run apt-get install mmdebstrap debian-archive-keyring")
	}
	if _, err := os.Stat(debianKeyring); err != nil {
		return errors.New("building the base image needs Debian's signing keys: run apt-get install debian-archive-keyring")
	}
	if os.Geteuid() != 0 {
		return errors.New("building the base image needs root: run it with sudo")
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	// Not beside file: apt's own user must be able to reach the folder.
	work, err := os.MkdirTemp("/var/tmp", "amberbox-bootstrap-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := os.Chmod(work, 0o755); err != nil {
		return err
	}

	start := time.Now()
	report := func(step string) {
		fmt.Fprintf(progress, "%s (%s)\n", step, time.Since(start).Round(time.Second))
	}
	layer := filepath.Join(work, "layer.tar")
	if err := runBootstrap(ctx, work, bootstrapArgs(layer, morePackages), report); err != nil {
		return fmt.Errorf("build the base image: %w", err)
	}
	if err := writeArchive(file, layer, "amberbox/base:latest", baseConfig); err != nil {
		return fmt.Errorf("write the base image: %w", err)
	}
	report("done")
	return nil
}

// runBootstrap has mmdebstrap build the system in work.
func runBootstrap(ctx context.Context, work string, args []string, report func(step string)) error {
	cmd := exec.CommandContext(ctx, "mmdebstrap", args...)
	cmd.Env = []string{"PATH=" + systemPath, "TMPDIR=" + work, "BASE_SCRIPT=" + baseScript}
	for _, name := range []string{"http_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	// In namespaces of its own, its children and mounts end with it, however it
	// ends. Pdeathsig follows the thread that started it.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWPID,
		Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	tail := followBootstrap(output, report)
	if err := cmd.Wait(); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return fmt.Errorf("mmdebstrap: %w:\n%s", err, strings.Join(tail, "\n"))
	}
	return nil
}

func bootstrapArgs(layer string, morePackages []string) []string {
	args := []string{
		"--verbose", "--mode=root", "--variant=apt", "--format=tar",
		"--include=" + strings.Join(slices.Concat(basePackages, morePackages), ","),
		`--aptopt=Acquire::Languages "none"`,
		`--aptopt=Acquire::Retries "3"`,
		`--customize-hook=chroot "$1" sh -c "$BASE_SCRIPT"`,
	}
	for _, option := range baseDpkgOptions {
		args = append(args, "--dpkgopt="+option)
	}
	suite := debianSuite()
	source := "deb [signed-by=" + debianKeyring + "] http://deb.debian.org/%s %s main"
	return append(args, suite, layer,
		fmt.Sprintf(source, "debian", suite),
		fmt.Sprintf(source, "debian", suite+"-updates"),
		fmt.Sprintf(source, "debian-security", suite+"-security"))
}

// debianSuite returns the newest release that the host's keyring can verify.
// Each release is signed with its own keys and those of the one before.
func debianSuite() string {
	for _, signer := range []string{"trixie", "bookworm"} {
		if keys, _ := filepath.Glob("/usr/share/keyrings/debian-archive-" + signer + "-*"); len(keys) > 0 {
			return "trixie"
		}
	}
	return "bookworm"
}

// followBootstrap reports mmdebstrap's output as steps, and returns its last lines.
func followBootstrap(output io.Reader, report func(step string)) (tail []string) {
	steps := map[string]string{
		"Get:":                "downloading file %d",
		"Unpacking ":          "unpacking package %d",
		"Setting up ":         "setting up package %d",
		"I: creating tarball": "packing layer %d",
	}
	counts := map[string]int{}
	report("reading Debian's package lists")
	reported := time.Now()
	for lines := bufio.NewScanner(output); lines.Scan(); {
		tail = append(tail[max(0, len(tail)+1-failureLines):], lines.Text())
		for prefix, step := range steps {
			if !strings.HasPrefix(lines.Text(), prefix) {
				continue
			}
			counts[prefix]++
			if time.Since(reported) >= progressInterval {
				report(fmt.Sprintf(step, counts[prefix]))
				reported = time.Now()
			}
		}
	}
	_, _ = io.Copy(io.Discard, output) // An overlong line must not block the build.
	return tail
}
