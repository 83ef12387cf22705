package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/testbed"
)

// A feature is work of some size in a new sandbox. It sets up, and returns the time of the work alone.
type feature func(a *amberbox, id string, size int) float64

// An amount is the usual size of a feature's work.
type amount struct {
	size int
	unit string
}

func (m amount) times(n int) string { return humanize.Comma(int64(n*m.size)) + " " + m.unit }

var (
	usualFiles = amount{1000, "files"}
	usualBytes = amount{10, "MiB"}
)

// tenfold compares ten times the usual work with the usual. The target leaves half for caches and noise.
func tenfold(name string, usual amount, work feature) row {
	at := func(factor int) sampler {
		return func(r *rig, _ func(func())) func() float64 {
			return func() float64 {
				a := r.amberbox()
				id := a.create("")
				defer a.remove(id)
				a.settle()
				return work(a, id, r.scale(factor*usual.size))
			}
		}
	}
	return row{name: name + ", " + usual.times(10), peerName: usual.times(1), target: faster(1.0 / 15)}.paired(3, at(10), at(1))
}

func featureRows() []row {
	return slices.Concat([]row{
		tenfold("API: list a folder", usualFiles, listFolder),
		tenfold("API: remove a folder", usualFiles, removeFolder),
		tenfold("API: watch new files", usualFiles, watchFolder),
		tenfold("API: diff", usualFiles, diff),
		tenfold("API: export", usualFiles, export),
		tenfold("API: import", usualFiles, importSnapshot),
		tenfold("API: load an image", usualFiles, loadImage),
		tenfold("API: stream stdout", usualBytes, stdoutBy(mib)),
		tenfold("API: stream stdout in writes of 4 KiB", usualBytes, stdoutBy(4<<10)),
		tenfold("API: stream stdin", usualBytes, stdin),
		tenfold("API: a terminal's output", amount{1, "MiB"}, terminalOutput),
		tenfold("API: download from a port's URL", usualBytes, fromPort),
		tenfold("API: list events", amount{100, "events"}, listEvents),
		tenfold("API: suspend", amount{100, "MiB"}, suspend),
		tenfold("MCP: write a file and read its end", amount{100, "KiB"}, mcpFile),
		tenfold("MCP: a command's output", usualBytes, mcpOutput),
		tenfold("CLI: build", amount{3, "steps"}, build),
	}, transferRows())
}

const treeFolder = "/workspace/tree"

func (a *amberbox) putFiles(id string, count int) {
	a.uploadTree(id, filepath.Dir(treeFolder), bytes.NewReader(smallFiles(count)))
	syscall.Sync()
}

// count returns how many items a list has.
func count[T any](list func(func(T, error) bool)) (n int) {
	for _, err := range list {
		check(err)
		n++
	}
	return n
}

func atLeast(got, want int) { expect(got >= want, "got %d of %d", got, want) }

func drain(content io.ReadCloser) int {
	defer content.Close()
	return int(must(io.Copy(io.Discard, content)))
}

func listFolder(a *amberbox, id string, files int) float64 {
	a.putFiles(id, files)
	return timed(func() { atLeast(len(must(a.ReadDir(a.ctx, id, treeFolder, true))), files) })
}

func removeFolder(a *amberbox, id string, files int) float64 {
	a.putFiles(id, files)
	return timed(func() { check(a.Remove(a.ctx, id, treeFolder, true)) })
}

func watchFolder(a *amberbox, id string, files int) float64 {
	script := fmt.Sprintf("for ((i = 0; i < %d; i++)); do : >/workspace/$i; done", files)
	return timed(func() {
		for event, err := range a.Watch(a.ctx, id, "/workspace", true) {
			check(err)
			expect(event.Type != apiv1.FileOverflow, "the watch overflowed")
			if event.Type == apiv1.FileReady {
				must(a.Exec(a.ctx, id, apiv1.Exec{Command: script, Background: true}))
			} else if filepath.Base(event.Path) == strconv.Itoa(files-1) {
				return
			}
		}
	})
}

func diff(a *amberbox, id string, files int) float64 {
	a.putFiles(id, files)
	return timed(func() { atLeast(count(a.DiffSandbox(a.ctx, id, "")), files) })
}

// exported returns the archive of a snapshot with some files, and how long it took to get.
func exported(a *amberbox, id string, files int) (archive []byte, took float64) {
	a.putFiles(id, files)
	snapshot := a.snapshot(id)
	defer a.removeSnapshot(snapshot)
	took = timed(func() {
		content := must(a.ExportSnapshot(a.ctx, snapshot))
		defer content.Close()
		archive = must(io.ReadAll(content))
	})
	return archive, took
}

func export(a *amberbox, id string, files int) float64 {
	_, took := exported(a, id, files)
	return took
}

func importSnapshot(a *amberbox, id string, files int) float64 {
	archive, _ := exported(a, id, files)
	var snapshot string
	defer func() { a.removeSnapshot(snapshot) }()
	return timed(func() { snapshot = must(a.ImportSnapshot(a.ctx, bytes.NewReader(archive), apiv1.ImportSnapshot{})).ID })
}

func loadImage(a *amberbox, _ string, files int) float64 {
	content, tag := smallFiles(files), must(name.NewTag("example.com/"+ids.New("img")))
	layer := must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }))
	image := must(mutate.AppendLayers(empty.Image, layer))
	config := must(image.ConfigFile())
	config.OS, config.Architecture, config.Author = "linux", runtime.GOARCH, tag.String() // so that no earlier sample has stored it
	var archive bytes.Buffer
	check(tarball.Write(tag, must(mutate.ConfigFile(image, config)), &archive))
	defer func() { check(a.DeleteImage(a.ctx, "loaded")) }()
	return timed(func() { must(a.LoadImage(a.ctx, "loaded", &archive)) })
}

// printing returns a command that prints some MiB of lines, a MiB at a time.
func printing(mebibytes int) string { return printingBy(mib, mebibytes) }

func printingBy(piece, mebibytes int) string {
	return fmt.Sprintf(`python3 -Sc 'import sys
lines = b"a line of a build log, not long\n" * (%d // 32)
for _ in range(%d): sys.stdout.buffer.write(lines); sys.stdout.flush()'`, piece, mebibytes*mib/piece)
}

// A counter counts what is written to it.
type counter int

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func stdoutBy(piece int) feature {
	return func(a *amberbox, id string, mebibytes int) float64 {
		var got counter
		defer func() { atLeast(int(got), mebibytes*mib) }()
		req := apiv1.Exec{Command: printingBy(piece, mebibytes)}
		return timed(func() { must(a.Run(a.ctx, id, req, client.Streams{Stdout: &got})) })
	}
}

func stdin(a *amberbox, id string, mebibytes int) float64 {
	var got strings.Builder
	streams := client.Streams{Stdin: io.LimitReader(new(noise), int64(mebibytes*mib)), Stdout: &got}
	defer func() { atLeast(must(strconv.Atoi(strings.TrimSpace(got.String()))), mebibytes*mib) }()
	return timed(func() { must(a.Run(a.ctx, id, apiv1.Exec{Command: "wc -c"}, streams)) })
}

func terminalOutput(a *amberbox, id string, mebibytes int) float64 {
	return timed(func() {
		atLeast(drain(must(a.StartTerminal(a.ctx, id, apiv1.Exec{Command: printing(mebibytes)}))), mebibytes*mib)
	})
}

func fromPort(a *amberbox, id string, mebibytes int) float64 {
	send(a, id, mebibytes*mib)
	must(a.Exec(a.ctx, id, apiv1.Exec{Command: "python3 -m http.server 8000", Cwd: filepath.Dir(bigFile), Background: true}))
	runOK(a, id, "sh", "-c", "until curl -so /dev/null localhost:8000; do sleep 0.05; done; echo ok")
	req := must(http.NewRequestWithContext(a.ctx, http.MethodGet, a.URL()+"/"+filepath.Base(bigFile), nil))
	req.Host = must(url.Parse(*must(a.ExposePort(a.ctx, id, 8000)).URL)).Host                     // which only a browser would resolve
	return timed(func() { atLeast(drain(must(http.DefaultClient.Do(req)).Body), mebibytes*mib) }) //nolint:bodyclose // drain does.
}

func listEvents(a *amberbox, id string, events int) float64 {
	for range events {
		must(a.Exec(a.ctx, id, apiv1.Exec{Argv: []string{"no such command"}}))
	}
	return timed(func() { atLeast(count(a.Events(a.ctx, id, apiv1.EventFilter{})), events) })
}

func suspend(a *amberbox, id string, mebibytes int) float64 {
	a.fillHeap(id, mebibytes)
	return timed(func() { must(a.Suspend(a.ctx, id)) })
}

func build(a *amberbox, _ string, steps int) float64 {
	dir, dockerfile := a.rig.folder("build"), "FROM base\n"
	for range steps {
		dockerfile += "RUN echo " + ids.New("step") + " >>/tmp/steps\n"
	}
	check(os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o600))
	cmd := clientCommand(a.rig, testbed.Binary(), "build", "--name", "built", dir)
	cmd.Stderr = nil // Output keeps it for the error.
	return timed(func() { must(cmd.Output()) })
}
