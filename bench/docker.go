package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/amberbox/amberbox/internal/testbed"
)

// dockerScript hides the files of any Docker that the host runs, and starts ours.
const dockerScript = `set -e
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
[ ! -d /etc/docker ] || mount -t tmpfs tmpfs /etc/docker
exec dockerd --host "unix://$1/api.sock" --data-root "$1/root" --storage-driver overlay2 \
	--exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "/$2"`

// docker drives a private Docker daemon with runc over its Engine API.
type docker struct {
	ctx   context.Context
	http  *http.Client
	image string
}

func startDocker(r *rig) *docker {
	dir, cgroup := r.folder("docker"), filepath.Base(testbed.Scratch())
	log := must(os.Create(filepath.Join(dir, "log")))
	defer log.Close()
	must(exec.LookPath("dockerd"))
	daemon := exec.Command("sh", "-c", dockerScript, "sh", dir, cgroup)
	daemon.Stdout, daemon.Stderr = log, log
	// Its containers, mounts, bridge and firewall rules all end with it.
	daemon.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS,
		Setsid: true, Pdeathsig: syscall.SIGKILL,
	}
	check(daemon.Start())
	r.atExit(func() {
		check(daemon.Process.Kill())
		_ = daemon.Wait() // It reports the kill.
		removeCgroups(cgroup)
	})

	d := &docker{ctx: r.ctx, http: &http.Client{Transport: &http.Transport{
		DisableCompression: true, // Or Docker spends a download on gzip.
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, "api.sock"))
		},
	}}}
	var about struct{ Version string }
	r.await("dockerd", func() error {
		if err := try(func() { d.call("GET /version", nil, &about) }); err != nil {
			return fmt.Errorf("%w\n%s", err, must(os.ReadFile(log.Name())))
		}
		return nil
	})
	r.notes = append(r.notes, "Docker "+about.Version+" with runc and overlay2.")

	d.image = d.load(testbed.BaseImage())
	return d
}

// load returns the id of the image in an archive that bootstrap wrote.
func (d *docker) load(file string) string {
	archive := must(os.Open(file))
	defer archive.Close()
	loaded := d.stream("POST /images/load?quiet=1", archive)
	defer loaded.Close()
	reply := must(io.ReadAll(loaded))
	expect(bytes.Contains(reply, []byte("Loaded image")), "docker did not load %s: %s", file, reply)
	return d.add("GET /images/amberbox/base:latest/json", nil)
}

// removeCgroups removes the empty cgroup name and its children from every hierarchy.
func removeCgroups(name string) {
	for _, pattern := range []string{name + "/*", name, "*/" + name + "/*", "*/" + name} {
		for _, dir := range must(filepath.Glob("/sys/fs/cgroup/" + pattern)) {
			if err := syscall.Rmdir(dir); !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, fs.ErrNotExist) {
				check(err)
			}
		}
	}
}

// stream sends a request such as "GET /version" and returns the body of a good reply.
func (d *docker) stream(route string, body io.Reader) io.ReadCloser {
	method, target, _ := strings.Cut(route, " ")
	req := must(http.NewRequestWithContext(d.ctx, method, "http://docker"+target, body))
	if _, isJSON := body.(*bytes.Reader); isJSON {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := d.http.Do(req)
	check(err)
	if resp.StatusCode >= http.StatusBadRequest {
		defer resp.Body.Close()
		check(fmt.Errorf("docker: %s: %s", route, must(io.ReadAll(resp.Body))))
	}
	return resp.Body
}

// call is stream for JSON. In and out may be nil.
func (d *docker) call(route string, in object, out any) {
	var body io.Reader
	if in != nil {
		body = in.reader()
	}
	reply := d.stream(route, body)
	defer reply.Close()
	if data := must(io.ReadAll(reply)); out != nil {
		check(json.Unmarshal(data, out))
	}
}

// add is call for a route that answers with the id of what it made.
func (d *docker) add(route string, in object) string {
	var made struct{ ID string }
	d.call(route, in, &made)
	return made.ID
}

type object map[string]any

func (o object) reader() io.Reader { return bytes.NewReader(must(json.Marshal(o))) }

func (d *docker) settle() {}

func (d *docker) create(snapshot string) string {
	id := d.add("POST /containers/create", object{"Image": cmp.Or(snapshot, d.image), "Cmd": []string{"sleep", "infinity"}})
	d.call("POST /containers/"+id+"/start", nil, nil)
	return id
}

// run leaves out the third call that Docker needs to learn the exit code.
func (d *docker) run(id string, argv ...string) string {
	execution := d.add("POST /containers/"+id+"/exec", object{"Cmd": argv, "AttachStdout": true, "AttachStderr": true})
	reply := d.stream("POST /exec/"+execution+"/start", object{}.reader())
	defer reply.Close()
	var output strings.Builder
	for {
		var frame struct{ Stream, Size uint32 }
		err := binary.Read(reply, binary.BigEndian, &frame)
		if errors.Is(err, io.EOF) {
			return output.String()
		}
		check(err)
		must(io.CopyN(&output, reply, int64(frame.Size)))
	}
}

func (d *docker) remove(id string) { d.call("DELETE /containers/"+id+"?force=1", nil, nil) }

func (d *docker) snapshot(id string) string { return d.add("POST /commit?container="+id, object{}) }

func (d *docker) removeSnapshot(id string) { d.call("DELETE /images/"+id+"?noprune=1", nil, nil) }

func (d *docker) upload(id, file string, content io.Reader, size int64) {
	const blockBytes = 512
	var header bytes.Buffer
	trailer := bytes.NewReader(make([]byte, -size&(blockBytes-1)+2*blockBytes))
	check(tar.NewWriter(&header).WriteHeader(&tar.Header{Name: path.Base(file), Mode: 0o644, Size: size}))
	check(d.stream("PUT /containers/"+id+"/archive?path="+path.Dir(file), io.MultiReader(&header, content, trailer)).Close())
}

func (d *docker) download(id, file string) int64 {
	reply := d.stream("GET /containers/"+id+"/archive?path="+file, nil)
	defer reply.Close()
	archive := tar.NewReader(reply)
	must(archive.Next())
	return must(io.Copy(io.Discard, archive))
}

func (d *docker) uploadTree(id, folder string, archive io.Reader) {
	check(d.stream("PUT /containers/"+id+"/archive?path="+folder, io.MultiReader(archive)).Close())
}

func (d *docker) downloadTree(id, folder string) io.ReadCloser {
	return d.stream("GET /containers/"+id+"/archive?path="+folder, nil)
}
