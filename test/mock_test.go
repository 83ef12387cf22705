package test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testnet"
)

// internet is a server whose sandboxes can reach a mock world, and nothing else.
type internet struct {
	*testbed.Server
	world *testnet.World
}

func newInternet(t *testing.T) internet {
	world, err := testnet.New()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, world.Close()) })
	roots := filepath.Join(t.TempDir(), "roots.pem")
	require.NoError(t, os.WriteFile(roots, world.CA.PEM, 0o600))

	s := newServer(t, "--egress-resolver", world.Resolver.String(), "--egress-allow-cidr", world.Range.String())
	s.Env = append(s.Env, "SSL_CERT_FILE="+roots)
	require.NoError(t, s.Start())
	return internet{s, world}
}

// host starts a host under a domain of the test's own.
func (n internet) host(t *testing.T, label string, handler http.Handler) *testnet.Host {
	domain := strings.ToLower(filepath.Base(t.Name()))
	h, err := n.world.Host(label+"."+domain+".test", handler)
	require.NoError(t, err)
	return h
}

// mockCA is where a sandbox finds the mock world's authority.
const mockCA = "/tmp/mock-ca.pem"

// sandbox returns a sandbox that trusts the mock hosts as it would public ones.
func (n internet) sandbox(t *testing.T, req apiv1.CreateSandbox) box {
	b := create(t, n.Client, req)
	require.NoError(t, n.WriteFile(t.Context(), b.ID, mockCA, n.world.CA.PEM))
	require.Equal(t, new(0), b.exec(apiv1.Exec{Command: "cat " + mockCA + ` >> "$SSL_CERT_FILE"`, User: "root"}).ExitCode)
	return b
}

// cli returns what the command line prints.
func (n internet) cli(t *testing.T, args ...string) string {
	cmd := exec.CommandContext(t.Context(), testbed.Binary(), args...)
	cmd.Env = append(os.Environ(), "AMBERBOX_URL="+n.URL(), "AMBERBOX_API_KEY="+n.Key)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(out)
}

// gitServer serves repo.git, whose README says "from git", to those who pass allow.
func gitServer(t *testing.T, allow func(*http.Request) bool) http.Handler {
	root := t.TempDir()
	setUp := exec.Command("sh", "-ec", `git init -q -b main work; cd work; echo from git > README; git add README
		git -c user.name=a -c user.email=a@example.com commit -qm first
		git clone -q --bare . ../repo.git; git -C ../repo.git config http.receivepack true`)
	setUp.Dir = root
	out, err := setUp.CombinedOutput()
	require.NoError(t, err, string(out))
	git, err := exec.LookPath("git")
	require.NoError(t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !allow(r) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		backend.ServeHTTP(w, r)
	})
}

func files(contents map[string]string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for name, text := range contents {
		fsys[name] = &fstest.MapFile{Data: []byte(text), Mode: 0o644}
	}
	return fsys
}

// packageFiles serves the package "greet" for Python and for Node.
func packageFiles(t *testing.T) http.Handler {
	var wheel, tarball bytes.Buffer
	zipper := zip.NewWriter(&wheel)
	require.NoError(t, zipper.AddFS(files(map[string]string{
		"greet.py":                     `print("from pip")`,
		"greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
		"greet-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greet-1.0.dist-info/RECORD":   "",
	})))
	require.NoError(t, zipper.Close())

	compressor := gzip.NewWriter(&tarball)
	archiver := tar.NewWriter(compressor)
	require.NoError(t, archiver.AddFS(files(map[string]string{
		"package/package.json": `{"name":"greet","version":"1.0.0"}`,
		"package/index.js":     `console.log("from npm")`,
	})))
	require.NoError(t, archiver.Close())
	require.NoError(t, compressor.Close())
	return http.FileServerFS(files(map[string]string{"greet-1.0-py3-none-any.whl": wheel.String(), "greet-1.0.0.tgz": tarball.String()}))
}

// packageIndex tells pip and npm that "greet" is on another host.
func packageIndex(store *testnet.Host) http.Handler {
	return http.FileServerFS(files(map[string]string{
		"simple/greet/index.html": fmt.Sprintf(`<!DOCTYPE html><a href="https://%s/greet-1.0-py3-none-any.whl">greet</a>`, store.Name),
		"greet": fmt.Sprintf(`{"name":"greet","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":
			{"name":"greet","version":"1.0.0","dist":{"tarball":"https://%s/greet-1.0.0.tgz"}}}}`, store.Name),
	}))
}

// dialer is a program that tries one host in a tight loop, in every way, and
// after each round fetches /ID from another, where ID is its sandbox's.
const dialer = `
import socket, ssl, sys, time

name, address, beacon = sys.argv[1:]
tls = ssl.create_default_context(cafile="` + mockCA + `")

def tcp(port):
    with socket.create_connection((address, port), 2) as s:
        s.sendall(b"GET / HTTP/1.0\r\nHost: %s\r\n\r\n" % name.encode())
        s.recv(1)

def udp():
    with socket.socket(type=socket.SOCK_DGRAM) as s:
        s.sendto(b"out", (address, 7))

def https(at, host, path):
    with tls.wrap_socket(socket.create_connection((at, 443), 2), server_hostname=host) as s:
        s.sendall(f"GET /{path} HTTP/1.0\r\nHost: {host}\r\n\r\n".encode())
        s.recv(1)

tries = [lambda: tcp(7), lambda: tcp(80), udp, lambda: https(address, name, ""), lambda: socket.gethostbyname(name)]
report = lambda: https(beacon, beacon, open("/run/amberbox/id").read().strip())
end = time.time() + 600
while time.time() < end:
    for attempt in tries + [report]:
        try:
            attempt()
        except OSError:
            pass
`
