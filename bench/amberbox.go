package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/server"
	"github.com/amberbox/amberbox/internal/store"
	"github.com/amberbox/amberbox/internal/testbed"
)

// amberbox drives a real server over HTTP.
type amberbox struct {
	*testbed.Server
	rig    *rig
	ctx    context.Context
	seeded []string // The ids of the sandboxes that seed stored.
}

// startAmberbox starts a server with default settings, but for the flags and
// for being let into the mock internet.
func startAmberbox(r *rig, flags ...string) *amberbox {
	return startAmberboxOn(r, testbed.BaseImage(), flags...)
}

func startAmberboxOn(r *rig, baseImage string, flags ...string) *amberbox {
	world := r.internet()
	flags = append(flags, "--base-image", baseImage)
	s := must(testbed.NewServer(append(flags, "--egress-resolver", world.Resolver.String(), "--egress-allow-cidr", world.Range.String())...))
	r.atExit(func() { check(s.Close()) })
	images := filepath.Join(s.DataDir, "images")
	check(errors.Join(os.MkdirAll(images, 0o700), os.WriteFile(filepath.Join(s.DataDir, "amberbox.lock"), nil, 0o600)))
	check(syscall.Mount(r.imageStore(baseImage), images, "", syscall.MS_BIND, ""))
	r.atExit(func() { check(syscall.Unmount(images, syscall.MNT_DETACH)) })
	check(s.Start())
	syscall.Sync()
	return &amberbox{Server: s, rig: r, ctx: r.ctx}
}

// seed stores n suspended sandboxes, as copies of a real one's record.
func (a *amberbox) seed(n int) *amberbox {
	original := a.create("")
	must(a.Suspend(a.ctx, original))
	a.Stop()
	db := must(store.Open(a.ctx, filepath.Join(a.DataDir, server.DatabaseFile)))
	record := must(store.Sandboxes.Get(db, original))
	a.seeded = []string{original}
	err := db.Write(store.Scope{}, func(tx *store.Tx) error {
		for range n - 1 {
			record.ID, record.Seq, record.Disk, record.Checkpoint = ids.New("sbx"), 0, ids.New("dsk"), ids.New("ckp")
			a.seeded = append(a.seeded, record.ID)
			if err := store.Sandboxes.Insert(tx, &record); err != nil {
				return err
			}
		}
		return nil
	})
	check(errors.Join(err, db.Close()))
	check(a.Start())
	return a
}

var poolGauges = regexp.MustCompile(`(?ms)^amberbox_pool_ready (\d+)$.*^amberbox_pool_wanted (\d+)$`)

// settle waits until the pool is full.
func (a *amberbox) settle() {
	a.rig.await("the pool", func() error {
		req := must(http.NewRequestWithContext(a.ctx, http.MethodGet, a.URL()+"/metrics", nil))
		req.Header.Set("Authorization", "Bearer "+a.Key)
		resp, err := http.DefaultClient.Do(req)
		check(err)
		defer resp.Body.Close()
		gauges := poolGauges.FindStringSubmatch(string(must(io.ReadAll(resp.Body))))
		expect(gauges != nil, "/metrics (%s) does not tell how full the pool is", resp.Status)
		if ready, wanted := gauges[1], gauges[2]; ready != wanted {
			return fmt.Errorf("%s of %s machines are ready", ready, wanted)
		}
		return nil
	})
}

func (a *amberbox) create(snapshot string) string {
	return must(a.CreateSandbox(a.ctx, apiv1.CreateSandbox{SnapshotID: snapshot})).ID
}

func (a *amberbox) run(id string, argv ...string) string {
	e := must(a.Exec(a.ctx, id, apiv1.Exec{Argv: argv}))
	expect(e.ExitCode != nil && *e.ExitCode == 0, "%.60q failed: %s", argv, e.Stderr)
	return e.Stdout
}

// remove waits for a teardown that goes on after the reply.
func (a *amberbox) remove(id string) {
	must(a.DeleteSandbox(a.ctx, id))
	a.rig.await("a deletion", func() error {
		if status := must(a.Sandbox(a.ctx, id)).Status; status != apiv1.Gone {
			return fmt.Errorf("the sandbox is %s", status)
		}
		return nil
	})
}

func (a *amberbox) capture(id, kind string) string {
	return must(a.CreateSnapshot(a.ctx, id, apiv1.CreateSnapshot{Kind: kind})).ID
}

func (a *amberbox) snapshot(id string) string { return a.capture(id, apiv1.KindFilesystem) }

func (a *amberbox) removeSnapshot(snapshot string) { must(a.DeleteSnapshot(a.ctx, snapshot)) }

func (a *amberbox) upload(id, file string, content io.Reader, _ int64) {
	must(a.Upload(a.ctx, id, file, content, 0))
}

func (a *amberbox) download(id, file string) int64 {
	content := must(a.Download(a.ctx, id, file))
	defer content.Close()
	return must(io.Copy(io.Discard, content))
}

func (a *amberbox) uploadTree(id, folder string, archive io.Reader) {
	must(a.UploadTar(a.ctx, id, folder, archive))
}

func (a *amberbox) downloadTree(id, folder string) io.ReadCloser {
	return must(a.DownloadTar(a.ctx, id, folder))
}

func (a *amberbox) process() procfs.Proc { return must(procfs.NewProc(a.PID())) }

// resetPeakMemory makes the server's present resident size its peak.
func (a *amberbox) resetPeakMemory() {
	check(os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", a.PID()), []byte("5"), 0))
}
