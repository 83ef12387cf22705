package test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"io"
	"iter"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/archive"
	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/testbed"
)

const (
	travelBundle = "/etc/ssl/certs/ca-certificates.crt"
	travelCanary = "canary-env-5e1d"
	// travelWork changes the image in each way that an overlay records differently.
	travelWork = `mv /lib /moved; rm /gone; rm -r /emptied; mkdir /emptied; echo more >>/one
		echo mine >/new; busybox chown 7:8 /new; busybox chmod 4750 /new; ln /new /twin; ln -s /etc /link
		busybox touch -d '2001-02-03 04:05:06' /new
		echo odd >"$(printf '/odd\377')"; busybox truncate -s 1G /sparse; echo end >>/sparse`
	// travelSurvey prints all that travelWork touched.
	travelSurvey = `cd /; busybox find moved emptied lib gone one other new twin link odd* sparse 2>/dev/null | busybox sort |
		busybox xargs busybox stat -c '%N %F %a %u:%g' | busybox base64
		busybox stat -c '%n %h %s' one other/two new sparse; busybox stat -c %y new
		cat moved/file other/two twin odd*; tail -c 4 sparse`
)

// journey is two servers, and a runtime snapshot on the first.
type journey struct {
	home, abroad *testbed.Server
	source       box
	snapshot     *apiv1.Snapshot
	archive      []byte
	survey       string
}

func TestExportAndImport(t *testing.T) {
	j := journey{home: newLightServer(t), abroad: newLightServer(t, "--plans", "cramped = {stored-bytes = 20000000}")}
	var starts errgroup.Group
	starts.Go(j.home.Start)
	starts.Go(j.abroad.Start)
	require.NoError(t, starts.Wait())
	loadImage(t, j.home.Client, "app", imagetest.DockerArchive(t, busyboxImage(t, v1.Config{Env: []string{"PATH=/bin", "FROM=the image"}},
		imagetest.File(travelBundle, "# public roots\n"), imagetest.File("lib/file", "library\n"), imagetest.File("gone", ""),
		imagetest.File("emptied/file", ""), imagetest.File("one", "linked\n"), imagetest.Link("other/two", "one"),
		imagetest.Symlink("bin/rm", "busybox"), imagetest.Symlink("bin/mv", "busybox"), imagetest.Symlink("bin/ln", "busybox"),
		imagetest.Symlink("bin/mkdir", "busybox"), imagetest.Symlink("bin/tail", "busybox"))))

	req := apiv1.CreateSandbox{Image: "app", Size: "tiny"}
	req.Env, req.Defaults = map[string]string{"TOKEN": travelCanary}, &apiv1.Defaults{Env: map[string]string{"MODE": "test"}}
	req.NetworkPolicy = &apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: []apiv1.Rule{{Host: "a.test"}}}
	req.TimeoutSeconds, req.IdleTimeoutSeconds = new(int64(4321)), new(int64(0))
	j.source = create(t, j.home.Client, req)
	j.source.sh(travelWork)
	j.survey = j.source.sh(travelSurvey)
	// It holds a value in memory, and open files of the image, the disk and neither.
	j.source.sh(`busybox mkfifo /ask /answer; echo unlinked >/tmp/x
		(kept=remembered; exec 3</moved/file 4</other/two 5</tmp/x; rm /tmp/x; : >/tmp/ready
		 until [ -e /go ]; do sleep 0.05; done; { echo $kept; cat <&3; cat <&4; cat <&5; } >/answer) >/dev/null 2>&1 &
		until [ -e /tmp/ready ]; do sleep 0.01; done`)
	j.snapshot = j.source.snapshot(apiv1.KindRuntime)
	j.archive = exported(t, j.home.Client, j.snapshot.ID)

	t.Run("refusals", j.testRefusals) // first, while no image is waiting to be removed
	t.Run("processes", j.testProcesses)
	t.Run("disk", j.testDisk)
	t.Run("policy", j.testPolicy)
	t.Run("ingress", j.testIngress)
	t.Run("images", j.testImages)
	t.Run("killed", j.testKilled)
	t.Run("diff", j.testDiff)
	t.Run("cli", j.testCLI)
	requireNoLeaks(t, j.home)
	requireNoLeaks(t, j.abroad)
}

func exported(t *testing.T, api *client.Client, id string) []byte {
	t.Helper()
	stream, err := api.ExportSnapshot(t.Context(), id)
	require.NoError(t, err)
	defer stream.Close()
	data, err := io.ReadAll(stream)
	require.NoError(t, err)
	return data
}

var diskOnly = apiv1.ImportSnapshot{Processes: "false"}

func imported(t *testing.T, api *client.Client, data []byte, req apiv1.ImportSnapshot) *apiv1.Snapshot {
	t.Helper()
	s, err := api.ImportSnapshot(t.Context(), bytes.NewReader(data), req)
	require.NoError(t, err)
	return s
}

// opened returns an archive's first line, and the rest uncompressed.
func opened(t *testing.T, data []byte) (line, plain []byte) {
	n := bytes.IndexByte(data, '\n') + 1
	plain, err := zstd.DecodeTo(nil, data[n:])
	require.NoError(t, err)
	return slices.Clone(data[:n]), plain
}

// forged returns the archive with another manifest, and a right checksum.
func (j journey) forged(t *testing.T, change func(*archive.Manifest)) []byte {
	line, plain := opened(t, j.archive)
	end := 4 + binary.BigEndian.Uint32(plain)
	var m archive.Manifest
	require.NoError(t, json.Unmarshal(plain[4:end], &m))
	change(&m)
	manifest := must(json.Marshal(m))
	plain = slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(manifest))), manifest, plain[end:len(plain)-sha256.Size])
	sum := sha256.Sum256(plain)
	return zstd.EncodeTo(line, append(plain, sum[:]...))
}

// requireArrived checks a sandbox that came of the archive.
func (j journey) requireArrived(b box) {
	require.Equal(b.t, j.survey, b.sh(travelSurvey))
	require.Equal(b.t, j.snapshot.Settings, b.Settings)
	require.Equal(b.t, "the image/test/\n", b.sh(`echo "$FROM/$MODE/$TOKEN"`))
	require.Equal(b.t, "linked\nmore\nagain\n", b.sh(`echo again >>/other/two; cat /one`))
	ca := b.sh("cat /run/amberbox/ca.crt")
	require.NotContains(b.t, j.source.sh("cat "+travelBundle), ca)
	require.Equal(b.t, "# public roots\n"+ca, b.sh("cat "+travelBundle))
}

func (j journey) testProcesses(t *testing.T) {
	s := imported(t, j.abroad.Client, j.archive, apiv1.ImportSnapshot{Name: "arrived"})
	require.Equal(t, []string{apiv1.KindRuntime, apiv1.SnapshotAvailable, "app (imported)"}, []string{s.Kind, s.Status, s.Image})
	b := create(t, j.abroad.Client, apiv1.CreateSandbox{SnapshotID: "arrived", Overrides: apiv1.Overrides{InheritEnv: new(true)}})
	require.Equal(t, "remembered\nlibrary\nlinked\nmore\nunlinked\n", b.sh(": >/go; cat /answer"))
	j.requireArrived(b)

	// It can travel on, and back.
	back := imported(t, j.home.Client, exported(t, j.abroad.Client, b.snapshot(apiv1.KindRuntime).ID), apiv1.ImportSnapshot{})
	require.Equal(t, "linked\nmore\nagain\n", j.source.restore(back, apiv1.Overrides{}).sh("cat /one"))
}

func (j journey) testDisk(t *testing.T) {
	c := newCustomer(t, j.abroad, "")
	_, err := c.ImportSnapshot(t.Context(), bytes.NewReader(j.archive), apiv1.ImportSnapshot{})
	require.Contains(t, requireRefusal(t, err, http.StatusForbidden, apiv1.ErrForbidden), "processes=false")
	s := imported(t, c.Client, j.archive, diskOnly)
	require.Equal(t, apiv1.KindFilesystem, s.Kind)
	j.requireArrived(create(t, c.Client, apiv1.CreateSandbox{SnapshotID: s.ID}))

	data := exported(t, j.home.Client, j.source.snapshot(apiv1.KindFilesystem).ID)
	_, plain := opened(t, data)
	require.NotContains(t, string(plain), travelCanary)
	require.Less(t, len(plain), 8<<20, "holes are not in it")
}

func (j journey) testPolicy(t *testing.T) {
	c := newCustomer(t, j.abroad, "")
	group := c.group(t, "guarded", 0)
	s := imported(t, c.Client, j.archive, apiv1.ImportSnapshot{GroupID: "guarded", Processes: "false"})
	require.Equal(t, group, s.GroupID)
	deny := apiv1.NetworkPolicy{Type: apiv1.DenyAll}
	must(c.UpdateGroup(t.Context(), group, apiv1.GroupFields{DefaultNetworkPolicy: apiv1.PolicyField{Set: true, Policy: &deny}}))

	b := create(t, c.Client, apiv1.CreateSandbox{SnapshotID: s.ID})
	require.Equal(t, s.NetworkPolicy, b.NetworkPolicy)
	require.Equal(t, []apiv1.NetworkPolicy{deny}, b.NetworkBounds)
	require.Equal(t, b.NetworkBounds, b.snapshot(apiv1.KindFilesystem).NetworkBounds)
	require.Empty(t, b.restore(s, apiv1.Overrides{Restrictions: apiv1.Restrictions{NetworkPolicy: &s.NetworkPolicy}}).NetworkBounds)
}

func (j journey) testIngress(t *testing.T) {
	want := archive.Ingress{Private: true, Host: "example.com:${PORT}", TLSPorts: []int{8443}}
	s := imported(t, j.abroad.Client, j.forged(t, func(m *archive.Manifest) { m.Ingress = want }), diskOnly)
	b := create(t, j.abroad.Client, apiv1.CreateSandbox{SnapshotID: s.ID})
	r := must(archive.NewReader(bytes.NewReader(exported(t, j.abroad.Client, b.snapshot(apiv1.KindFilesystem).ID))))
	defer r.Close()
	require.Equal(t, want, r.Manifest.Ingress)
}

// stored names the snapshots of a server, and its images and their drafts.
func stored(t *testing.T, s *testbed.Server, api *client.Client) (names []string) {
	for snapshot, err := range api.Snapshots(t.Context(), apiv1.SnapshotFilter{}) {
		require.NoError(t, err)
		names = append(names, snapshot.ID)
	}
	return append(names, namesIn(s.DataDir, "images", "*", "*")...)
}

// craft returns an archive whose image has one file, and whose disk has one of that size.
func (j journey) craft(t *testing.T, digest, content string, diskBytes int) []byte {
	tree := func(e *archive.Encoder, name string, data []byte) error {
		require.NoError(t, e.Entry(archive.Entry{Type: archive.Folder, Mode: 0o755}))
		require.NoError(t, e.Entry(archive.Entry{Type: archive.File, Name: []byte(name), Mode: 0o644, Size: int64(len(data))}))
		for offset := 0; offset < len(data); offset += archive.MaxPieceBytes {
			require.NoError(t, e.Piece(int64(offset), data[offset:min(offset+archive.MaxPieceBytes, len(data))]))
		}
		require.NoError(t, e.Piece(0, nil))
		return e.Entry(archive.Entry{Type: archive.End})
	}
	image := func(e *archive.Encoder) error { return tree(e, "crafted", []byte(content)) }
	var m archive.Manifest
	j.forged(t, func(original *archive.Manifest) { m = *original })
	m.Recipe, m.Image.Digest, m.Image.Fingerprint = nil, digest, must(archive.Fingerprint(m.Image.Config, image))
	var data bytes.Buffer
	require.NoError(t, archive.Write(&data, m, func(e *archive.Encoder) error {
		require.NoError(t, image(e))
		return tree(e, "zeros", make([]byte, diskBytes))
	}))
	return data.Bytes()
}

func (j journey) testRefusals(t *testing.T) {
	recipe := func(old, changed string) []byte {
		return j.forged(t, func(m *archive.Manifest) {
			require.Contains(t, string(m.Recipe), old)
			m.Recipe = []byte(strings.Replace(string(m.Recipe), old, changed, 1))
		})
	}
	settings := func(change func(*apiv1.Settings)) []byte {
		return j.forged(t, func(m *archive.Manifest) { change(&m.Settings) })
	}
	flipped, novel := slices.Clone(j.archive), j.craft(t, "", "never stored", 1)
	flipped[len(flipped)-100] ^= 1
	otherRuntime := recipe(`"runtime":"`, `"runtime":"0`)

	before := stored(t, j.abroad, j.abroad.Client)
	for _, c := range []struct {
		data   []byte
		status int
		words  string
	}{
		{nil, http.StatusBadRequest, "not an exported snapshot"},
		{j.archive[:len(j.archive)/2], http.StatusBadRequest, "truncated"},
		{novel[:len(novel)-1], http.StatusBadRequest, "truncated"},
		{flipped, http.StatusBadRequest, "the archive"},
		{j.craft(t, "", "too large", 65<<20), http.StatusRequestEntityTooLarge, "64 MiB"},
		{otherRuntime, http.StatusConflict, "processes=false"},
		{recipe(`"flags":[`, `"flags":["--debug",`), http.StatusConflict, "flags"},
		{recipe(`"source":"share"`, `"source":"state"`), http.StatusConflict, "OCI spec"},
		{recipe(`"cpus":1`, `"cpus":64`), http.StatusConflict, "limits"},
		{recipe(`"cpu_features":[`, `"cpu_features":["warp",`), http.StatusConflict, "warp"},
		{settings(func(s *apiv1.Settings) { s.NetworkPolicy.Type = "" }), http.StatusBadRequest, "network policy"},
		{settings(func(s *apiv1.Settings) { s.TimeoutSeconds = -1 }), http.StatusBadRequest, "timeout"},
		{settings(func(s *apiv1.Settings) { s.Size = "huge" }), http.StatusBadRequest, "no size"},
		{j.forged(t, func(m *archive.Manifest) { m.Ingress.Host = "a b" }), http.StatusBadRequest, "not a host"},
	} {
		_, err := j.abroad.ImportSnapshot(t.Context(), bytes.NewReader(c.data), apiv1.ImportSnapshot{})
		var refusal *apiv1.Error
		require.ErrorAs(t, err, &refusal, c.words)
		require.Contains(t, refusal.Message, c.words)
		require.Equal(t, c.status, refusal.Status, refusal.Message)
	}
	cramped := newCustomer(t, j.abroad, "cramped")
	_, err := cramped.ImportSnapshot(t.Context(), bytes.NewReader(j.craft(t, "", "over the plan", 40<<20)), apiv1.ImportSnapshot{})
	requireRefusal(t, err, http.StatusInsufficientStorage, apiv1.ErrDiskFull)
	require.Equal(t, before, stored(t, j.abroad, j.abroad.Client))
	requireNoLeaks(t, j.abroad)

	imported(t, j.abroad.Client, otherRuntime, diskOnly)
	_, err = cramped.ExportSnapshot(t.Context(), imported(t, j.abroad.Client, novel, diskOnly).ID)
	requireRefusal(t, err, http.StatusNotFound, apiv1.ErrNotFound)
}

// An archive that claims an image's digest neither gets that image nor replaces it.
func (j journey) testImages(t *testing.T) {
	digest, stranger := must(j.home.Image(t.Context(), "app")).Digest, newCustomer(t, j.home, "")
	for _, api := range []*client.Client{stranger.Client, j.home.Client} {
		s := imported(t, api, j.craft(t, digest, "poison", 1), diskOnly)
		b := create(t, api, apiv1.CreateSandbox{SnapshotID: s.ID})
		require.Equal(t, "poison", string(must(api.ReadFile(t.Context(), b.ID, "/crafted"))))
		_, err := api.ReadFile(t.Context(), b.ID, "/lib/file")
		requireRefusal(t, err, http.StatusNotFound, apiv1.ErrNotFound)
	}
	create(t, j.home.Client, apiv1.CreateSandbox{Image: "app"}).sh("[ -e /lib/file -a ! -e /crafted ]")

	_, err := stranger.ImportSnapshot(t.Context(), bytes.NewReader(j.forged(t, func(m *archive.Manifest) { m.Image.Fingerprint = digest })), diskOnly)
	require.Contains(t, requireRefusal(t, err, http.StatusBadRequest, apiv1.ErrInvalidRequest), "not the one that it names")

	// The true image is known, so its snapshots are related, and nothing is stored twice.
	same := imported(t, j.home.Client, j.archive, diskOnly)
	require.Equal(t, "app", same.Image)
	require.Empty(t, changeLines(t, j.home.DiffSnapshot(t.Context(), same.ID, j.snapshot.ID)))
}

func (j journey) testKilled(t *testing.T) {
	before := stored(t, j.abroad, j.abroad.Client)
	upload, feed := io.Pipe()
	var importing errgroup.Group
	importing.Go(func() error {
		_, err := j.abroad.ImportSnapshot(t.Context(), upload, apiv1.ImportSnapshot{})
		return err
	})
	must(feed.Write(j.archive[:len(j.archive)-64]))
	eventually(t, "the import is writing its checkpoint", func() bool {
		pending := must(client.Collect(j.abroad.Snapshots(t.Context(), apiv1.SnapshotFilter{Status: []string{apiv1.SnapshotPending}})))
		return len(pending) == 1 && len(must(filepath.Glob(filepath.Join(j.abroad.DataDir, "checkpoints", pending[0].ID, "*.img")))) > 0
	})
	j.abroad.Kill()
	require.NoError(t, feed.Close())
	require.Error(t, importing.Wait())
	require.NoError(t, j.abroad.Start())
	require.Equal(t, before, stored(t, j.abroad, j.abroad.Client))
	requireNoLeaks(t, j.abroad)
}

func changeLines(t *testing.T, changes iter.Seq2[apiv1.Change, error]) (lines []string) {
	t.Helper()
	for c, err := range changes {
		require.NoError(t, err)
		lines = append(lines, c.Change+" "+c.ExactPath())
	}
	return lines
}

func (j journey) testDiff(t *testing.T) {
	api, ctx := j.home.Client, t.Context()
	b := create(t, api, apiv1.CreateSandbox{Image: "app"})
	require.Contains(t, changeLines(t, api.DiffSandbox(ctx, b.ID, "")), "added /etc/hosts", "against the image")
	first := b.snapshot(apiv1.KindFilesystem)
	require.Empty(t, changeLines(t, api.DiffSandbox(ctx, b.ID, "")))

	b.sh(travelWork)
	must(api.Suspend(ctx, b.ID))
	want := []string{
		"removed /emptied/file", "removed /gone", "removed /lib", "removed /lib/file", "added /link", "added /moved", "added /moved/file",
		"added /new", "added /odd\xff", "changed /one", "changed /other/two", "added /sparse", "added /twin",
	}
	require.Equal(t, want, changeLines(t, api.DiffSandbox(ctx, b.ID, "")))
	require.Contains(t, changeLines(t, api.DiffSnapshot(ctx, first.ID, b.ID)), "added /gone")
	require.Equal(t, apiv1.Suspended, b.get().Status)

	second := b.snapshot(apiv1.KindFilesystem)
	var paged []string
	for cursor := new(""); cursor != nil; {
		var page apiv1.Diff
		require.NoError(t, api.Do(ctx, http.MethodGet, "/v1/snapshots/"+second.ID+"/diff?limit=3&starting_after="+*cursor, nil, &page))
		require.Equal(t, first.ID, page.Against)
		for _, c := range page.Data {
			paged = append(paged, c.Change+" "+c.ExactPath())
		}
		cursor = page.NextCursor
	}
	require.Equal(t, want, paged)

	_, err := client.Collect(api.DiffSnapshot(ctx, second.ID, create(t, api, apiv1.CreateSandbox{}).ID))
	require.Contains(t, requireRefusal(t, err, http.StatusConflict, apiv1.ErrConflict), "different images")
	stranger := newCustomer(t, j.home, "")
	_, err = client.Collect(stranger.DiffSandbox(ctx, create(t, stranger.Client, apiv1.CreateSandbox{}).ID, second.ID))
	requireRefusal(t, err, http.StatusNotFound, apiv1.ErrNotFound)
	must(api.DeleteSnapshot(ctx, first.ID))
	_, err = client.Collect(api.DiffSnapshot(ctx, second.ID, ""))
	require.Contains(t, requireRefusal(t, err, http.StatusConflict, apiv1.ErrInvalidState), "is gone")
	require.Contains(t, changeLines(t, api.DiffSnapshot(ctx, second.ID, apiv1.AgainstImage)), "removed /gone")
}

func (j journey) testCLI(t *testing.T) {
	u := cliAdmin(t, j.home).with(client.EnvAPIKey + "=" + newCustomer(t, j.home, "").key)
	u.ok("create", "--name", "dev")
	root := u.ok("snapshot", "create", "dev", "--name", "root")
	u.ok("exec", "dev", "--", "sh", "-c", `mkdir /d; echo >"$(printf '/d/\033')"; echo >>/etc/motd; rm /bin/id`)
	const changes = "D /bin/id\nA /d/\nA \"/d/\\x1b\"\nC /etc/motd\nC /etc/motd.link"
	require.Equal(t, changes, u.ok("diff", "dev"))
	left, leaf := u.ok("snapshot", "create", "dev"), u.ok("snapshot", "create", "dev", "--name", "leaf")
	require.Equal(t, changes, u.ok("diff", "root", "leaf"))
	require.Len(t, cliJSON[[]apiv1.Change](u, "diff", left), 5)
	u.fails(1, "no snapshot has the name", "diff", "nothing")

	right := u.ok("snapshot", "create", u.ok("create", "--from", "root"))
	u.ok("snapshot", "rm", root, u.ok("snapshot", "create", "dev"))
	require.Regexp(t, `^ID .*\n\* `+root+` .* deleted .*\n├─\* `+left+` .*\n│ \* `+leaf+` +leaf .*\n└─\* `+right+` .*$`, u.ok("snapshot", "tree"))
	require.Len(t, cliJSON[[]map[string]any](u, "snapshot", "tree", "leaf", "--all"), 5)

	u.fails(1, "was deleted", "snapshot", "export", root, "-o", "leaf.amber")
	require.Empty(t, must(os.ReadDir(u.home)))
	u.ok("snapshot", "export", "leaf", "-o", "leaf.amber")
	abroad := cliAdmin(t, j.abroad).piping(u.read("leaf.amber"))
	abroad.ok("snapshot", "import", "--name", "leaf", "--size", "tiny")
	require.Equal(t, "from the image", abroad.piping("").ok("run", "--from", "leaf", "--", "cat", "/etc/motd.link"))
}
