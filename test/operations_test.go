package test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/server"
	"github.com/amberbox/amberbox/internal/testbed"
)

func textOf(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	return string(text)
}

func putText(t *testing.T, file, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
}

// newLightServer is newServer with no pool and with busybox as its base, so that it starts quickly.
func newLightServer(t *testing.T, flags ...string) *testbed.Server {
	t.Helper()
	entries := []imagetest.Entry{imagetest.File("etc/motd", "from the image\n"), imagetest.Link("etc/motd.link", "etc/motd")}
	for applet := range strings.FieldsSeq("head tail rm sync seq mkdir ln cmp") {
		entries = append(entries, imagetest.Symlink("bin/"+applet, "/bin/busybox"))
	}
	base := filepath.Join(t.TempDir(), "base.tar")
	putText(t, base, string(imagetest.DockerArchive(t, busyboxImage(t, v1.Config{Env: []string{"PATH=/bin"}}, entries...))))
	return newServer(t, append([]string{"--base-image", base, "--pool-size", "0"}, flags...)...)
}

func btrfsMount(t *testing.T) string {
	t.Helper()
	return loopMount(t, "20G", "nosuid,nodev", "mkfs.btrfs", "--quiet")
}

// requireRefusedStart returns once a start of s has failed with the given words.
func requireRefusedStart(t *testing.T, s *testbed.Server, words string) {
	t.Helper()
	require.ErrorContains(t, s.Start(), words)
}

// requireDistinctFiles writes enough files for their inode numbers to meet the image's, and reads both back.
func requireDistinctFiles(b box) {
	b.t.Helper()
	require.Equal(b.t, "from the image\n", b.sh(`cat /etc/motd >/dev/null; mkdir /many && cd /many &&
		for i in $(seq 1000); do echo $i >$i; done && cat $(seq 1000) >/all && seq 1000 | cmp - /all && cat /etc/motd`))
}

func TestPrometheusMetrics(t *testing.T) {
	s := shared(t)
	newBox(t)
	key := func(req apiv1.CreateKey) string { return must(s.Keys().Create(t.Context(), req)).Key }
	for key, want := range map[string]int{
		"":                                       http.StatusUnauthorized,
		newCustomer(t, s, "").key:                http.StatusForbidden,
		key(apiv1.CreateKey{GroupID: "default"}): http.StatusForbidden,
	} {
		status, _, _ := callAs(t, s, key, "GET /metrics", "")
		require.Equal(t, want, status)
	}
	_, _, text := callAs(t, s, key(apiv1.CreateKey{ReadOnly: true}), "GET /metrics", "")
	for _, metric := range []string{
		`amberbox_sandboxes{status="running"}`, "amberbox_pool_wanted", `amberbox_host_free_bytes{resource="disk"}`,
		`amberbox_request_duration_seconds_count{route="POST /v1/sandboxes",status="201"}`,
	} {
		require.Regexp(t, `(?m)^\Q`+metric+`\E [1-9]`, text)
	}
}

// certify writes a new certificate for 127.0.0.1 and its key, and returns a client that trusts only it.
func certify(t *testing.T, s *testbed.Server, certFile, keyFile string) *client.Client {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	putText(t, certFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	putText(t, keyFile, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))})))
	roots := x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(der)))
	return must(client.New(client.Config{URL: "https://" + s.Listen, APIKey: s.Key},
		client.WithRetryFor(0), client.WithTransport(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true})))
}

func TestTLS(t *testing.T) {
	t.Parallel()
	s, ctx := newLightServer(t), t.Context()
	require.NoError(t, s.Start())
	s.Stop()
	cert, key := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	s.Flags = append(s.Flags, "--tls-cert", cert)
	requireRefusedStart(t, s, "give both tls-cert and tls-key")
	s.Flags = append(s.Flags, "--tls-key", key)
	requireRefusedStart(t, s, "cert.pem: no such file")

	first := certify(t, s, cert, key)
	serve := exec.Command(s.Program, append([]string{"serve"}, s.Args()...)...)
	require.NoError(t, serve.Start())
	t.Cleanup(func() {
		onHost(t, s.Program, "stop", "--data-dir", s.DataDir)
		require.NoError(t, serve.Wait())
	})
	eventually(t, "it serves HTTPS", func() bool { return first.Health(ctx) == nil })
	require.Equal(t, "ok\n", create(t, first, apiv1.CreateSandbox{}).sh("echo ok"))
	require.Error(t, s.Health(ctx), "plain HTTP")

	putText(t, cert, "half written")
	require.NoError(t, first.Health(ctx))
	renewed := certify(t, s, cert, key)
	require.NoError(t, renewed.Health(ctx))
	require.ErrorContains(t, first.Health(ctx), "certificate")
}

func TestDoctor(t *testing.T) {
	doctor := func(path string, flags ...string) (string, error) {
		cmd := exec.Command(testbed.Binary(), append([]string{"doctor", "--data-dir", filepath.Join(t.TempDir(), "new"), "--base-image", testbed.BaseImage()}, flags...)...)
		cmd.Env = []string{"PATH=" + path}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	out, err := doctor(os.Getenv("PATH"))
	require.NoError(t, err, out)
	out, err = doctor(t.TempDir(), "--runtime-dir", t.TempDir())
	require.Error(t, err)
	require.Regexp(t, `MISSING +mkfs.btrfs: .*\n +Fix: apt-get install btrfs-progs`, out)
	require.Regexp(t, `MISSING +gVisor and the guest: .*runsc.*\n +Fix: run 'make build'`, out)
}

func TestTwoServersAndPurge(t *testing.T) {
	t.Parallel()
	s, other := newLightServer(t, "--pool-size", "1"), newLightServer(t)
	require.NoError(t, s.Start())
	require.NoError(t, other.Start())
	b, neighbour := create(t, s.Client, apiv1.CreateSandbox{}), create(t, other.Client, apiv1.CreateSandbox{})
	requireAlive := neighbour.bystander()
	b.snapshot(apiv1.KindRuntime)

	for _, args := range [][]string{{"purge", "--yes", "--data-dir", s.DataDir}, append([]string{"serve"}, s.Args()...)} {
		out, err := exec.Command(s.Program, args...).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), "a server is running on "+s.DataDir)
	}
	b.sh("true")

	loopDevices := func() (files string) {
		for _, device := range must(filepath.Glob("/sys/block/loop*/loop/backing_file")) {
			file, _ := os.ReadFile(device) // another test may have freed it
			files += string(file)
		}
		return files
	}
	s.Kill()
	require.Contains(t, loopDevices(), s.DataDir)
	require.NotEmpty(t, machineProcesses(t, s))
	onHost(t, s.Program, "purge", "--yes", "--data-dir", s.DataDir)
	require.NoDirExists(t, s.DataDir)
	require.Empty(t, presentHoldings(t, s))
	require.Empty(t, append(namesIn("/sys/fs/cgroup", cgroupOf(s)), namesIn("/sys/fs/cgroup/*", cgroupOf(s))...))
	require.NotContains(t, textOf(t, "/proc/self/mounts"), s.DataDir)
	eventually(t, "the loop device is free", func() bool { return !strings.Contains(loopDevices(), s.DataDir) })
	requireAlive()
}

func TestDamagedDataFolder(t *testing.T) {
	t.Parallel()
	s := newLightServer(t, "--plans", "trial = {}")
	require.NoError(t, s.Start())
	requireAlive := create(t, newCustomer(t, s, "trial").Client, apiv1.CreateSandbox{}).bystander()
	s.Stop()

	for name, words := range map[string]string{server.DatabaseFile: "there is no", "secret.key": "is missing"} {
		file := filepath.Join(s.DataDir, name)
		require.NoError(t, os.Rename(file, file+".aside"))
		requireRefusedStart(t, s, words)
		require.NoError(t, os.Rename(file+".aside", file))
	}
	s.Flags = s.Flags[:len(s.Flags)-2]
	requireRefusedStart(t, s, `the plan "trial", which is not configured`)
	s.Flags = append(s.Flags, "--plans", "trial = {}")

	alter := func(statement string) {
		db := must(sql.Open("sqlite", filepath.Join(s.DataDir, server.DatabaseFile)))
		must(db.Exec(statement))
		require.NoError(t, db.Close())
	}
	alter("INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)")
	requireRefusedStart(t, s, "a newer Amberbox wrote it (schema 9999")
	alter("DELETE FROM goose_db_version WHERE version_id = 9999")

	oldKey := s.Key
	require.NoError(t, os.Remove(filepath.Join(s.DataDir, server.AdminKeyFile)))
	require.NoError(t, s.Start())
	status, _, _ := callAs(t, s, oldKey, "GET /v1/account", "")
	require.Equal(t, http.StatusUnauthorized, status)
	requireAlive()
}

func TestOperatorsPool(t *testing.T) {
	t.Parallel()
	pool := btrfsMount(t)
	s, other := newLightServer(t, "--pool-dir", pool), newLightServer(t, "--pool-dir", pool)
	elsewhere := other.DataDir
	other.DataDir = filepath.Join(pool, "data")
	requireRefusedStart(t, other, "same btrfs filesystem")
	require.NoFileExists(t, filepath.Join(other.DataDir, server.DatabaseFile))
	require.NoError(t, os.RemoveAll(other.DataDir))

	require.NoError(t, s.Start())
	b := create(t, s.Client, apiv1.CreateSandbox{Size: "tiny"})
	requireDistinctFiles(b)
	require.Contains(t, b.exec(apiv1.Exec{Command: "head -c 100m /dev/zero | cat >/big"}).Stderr, "quota exceeded")
	snapshot := b.snapshot(apiv1.KindRuntime)
	require.NoFileExists(t, filepath.Join(s.DataDir, "pool.img"))

	other.DataDir = elsewhere
	requireRefusedStart(t, other, "belongs to the data folder "+s.DataDir)
	onHost(t, s.Program, "purge", "--yes", "--data-dir", other.DataDir, "--pool-dir", pool)
	require.Equal(t, "7\n", b.restore(snapshot, apiv1.Overrides{}).sh("cat /many/7"))

	s.Stop()
	onHost(t, s.Program, "purge", "--yes", "--data-dir", s.DataDir)
	require.Empty(t, namesIn(pool, "*"))
}

func TestDataFolderOnBtrfs(t *testing.T) {
	t.Parallel()
	host := loopMount(t, "4G", "defaults", "mkfs.btrfs", "--quiet")
	s := newLightServer(t, "--min-free-disk", "200MiB")
	s.DataDir = filepath.Join(host, "data")
	require.NoError(t, s.Start())
	b := create(t, s.Client, apiv1.CreateSandbox{})
	requireDistinctFiles(b)
	require.Equal(t, "7\n", b.restore(b.snapshot(apiv1.KindRuntime), apiv1.Overrides{}).sh("cat /many/7"))

	// The pool follows the host's filesystem when that grows.
	poolBytes := func() uint64 {
		var st unix.Statfs_t
		require.NoError(t, unix.Statfs(filepath.Join(s.DataDir, "pool"), &st))
		return st.Blocks * uint64(st.Bsize)
	}
	require.EqualValues(t, 8<<30, poolBytes())
	onHost(t, "sh", "-ec", `truncate --size 8G $0.img; losetup --set-capacity $(findmnt -no SOURCE $0); btrfs filesystem resize max $0`, host)
	s.Stop()
	require.NoError(t, s.Start())
	require.EqualValues(t, 16<<30, poolBytes())
	b.sh("echo more >/more")
}

// TestBackup follows the recipe in docs/operations.md.
func TestBackup(t *testing.T) {
	t.Parallel()
	otherDisk := loopMount(t, "8G", "defaults", "mkfs.ext4", "-q")
	s, restored := newLightServer(t), newLightServer(t)
	require.NoError(t, s.Start())
	running := create(t, s.Client, apiv1.CreateSandbox{})
	asleep := create(t, s.Client, apiv1.CreateSandbox{Overrides: apiv1.Overrides{Env: map[string]string{"WORD": "sealed"}}})
	requireUndisturbed := running.bystander()
	running.sh("echo unsynced >/note")
	pid := asleep.sh("echo changed >>/etc/motd; sleep 1000 </etc/motd >/dev/null 2>&1 & echo $!")
	snapshot := asleep.snapshot(apiv1.KindRuntime)
	must(s.Suspend(t.Context(), asleep.ID))

	_, recipe, _ := strings.Cut(textOf(t, filepath.Join(testbed.Root(), "docs/operations.md")), "\n## Backup\n")
	_, recipe, _ = strings.Cut(recipe, "```sh\n")
	recipe, _, _ = strings.Cut(recipe, "```")
	restored.DataDir = filepath.Join(otherDisk, "copy")
	onHost(t, "sh", "-ec", strings.NewReplacer(
		"amberbox stop", s.Program+" stop", server.DefaultDataDir, s.DataDir, "/backup/amberbox", restored.DataDir).Replace(recipe))
	require.NoError(t, s.Start())
	require.NoError(t, restored.Start())

	requireUndisturbed()
	running.api, asleep.api = restored.Client, restored.Client
	require.Contains(t, *running.get().StatusReason, "its processes were lost")
	require.Equal(t, "unsynced\n", running.sh("cat /note"))
	for _, b := range []box{asleep, asleep.restore(snapshot, apiv1.Overrides{InheritEnv: new(true)})} {
		require.Equal(t, "sealed\nfrom the image\nchanged\n", b.sh("echo $WORD; cat /etc/motd; kill -0 "+pid))
	}
}
