package main

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/amberbox/amberbox/internal/testbed"
)

// A transfer copies a local file or folder into a sandbox and back to duplicate, or
// streams a command's output there, and returns how long that took.
type transfer func(r *rig, id, kind, source, duplicate string) float64

func transferRows() (rows []row) {
	for _, way := range []struct {
		name string
		by   transfer
	}{
		{"CLI", byCLI},
		{"TypeScript", byScript(typeScript("time-transfer.js"))},
		{"Python", byScript(python("time_transfer.py"))},
		{"E2B", byScript(e2bScript("e2b-transfer.ts"))},
	} {
		rows = append(rows,
			tenfold(way.name+": a file, in and out", usualBytes, way.by.of("file", localFile, mib)),
			tenfold(way.name+": a folder, in and out", usualFiles, way.by.of("folder", localFolder, smallFileBytes)),
			tenfold(way.name+": stream stdout", usualBytes, way.by.of("output", func(_ string, size int) string { return printing(size) }, mib)))
	}
	return rows
}

// of makes a feature of a transfer, whose source has some bytes for each unit of its size.
func (by transfer) of(kind string, source func(dir string, size int) string, bytesEach int) feature {
	return func(a *amberbox, id string, size int) float64 {
		dir := a.rig.folder("transfer")
		defer os.RemoveAll(dir)
		from, duplicate, got := source(dir, size), filepath.Join(dir, "copy"), 0
		syscall.Sync()
		took := by(a.rig, id, kind, from, duplicate)
		check(filepath.WalkDir(duplicate, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				got += int(must(entry.Info()).Size())
			}
			return err
		}))
		expect(got == size*bytesEach, "got %d of %d bytes", got, size*bytesEach)
		return took
	}
}

func localFile(dir string, mebibytes int) string {
	path := filepath.Join(dir, "file")
	check(os.WriteFile(path, must(io.ReadAll(io.LimitReader(new(noise), int64(mebibytes*mib)))), 0o600))
	return path
}

func localFolder(dir string, files int) string {
	untar := exec.Command("tar", "-xC", dir)
	untar.Stdin = bytes.NewReader(smallFiles(files))
	check(untar.Run())
	return filepath.Join(dir, filepath.Base(treeFolder))
}

func byCLI(r *rig, id, kind, source, duplicate string) float64 {
	if kind == "output" {
		cmd, file := clientCommand(r, testbed.Binary(), "exec", id, "--", "sh", "-c", source), must(os.Create(duplicate))
		defer file.Close()
		cmd.Stdout = file
		return timed(func() { check(cmd.Run()) })
	}
	inside := id + ":/workspace/sent"
	return timed(func() {
		check(clientCommand(r, testbed.Binary(), "cp", source, inside).Run())
		check(clientCommand(r, testbed.Binary(), "cp", inside, duplicate).Run())
	})
}

// byScript runs a script that times itself.
func byScript(s script) transfer {
	return func(r *rig, id, kind, source, duplicate string) float64 {
		return must(strconv.ParseFloat(strings.TrimSpace(string(must(s(r, id, kind, source, duplicate).Output()))), 64))
	}
}
