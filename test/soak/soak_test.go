// Package soak has clients do random work through every front door while their
// server and its host fail, and holds each answer against a model. The seed
// fixes what is drawn, but not how the clients interleave.
package soak

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/internal/image/imagetest"
	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testnet"
)

var (
	seed       = flag.Uint64("seed", 1, "of all random choices")
	clients    = flag.Int("clients", 8, "how many clients work at once")
	operations = flag.Int64("operations", 300, "how many operations must succeed")
	kills      = flag.Int("kills", 3, "how often the server, a sentry or a gofer is killed")
)

func TestMain(m *testing.M) {
	testbed.Isolate()
	os.Exit(m.Run())
}

// soak is one run.
type soak struct {
	t *testing.T
	// ctx ends at the first broken promise.
	ctx    context.Context
	giveUp func()

	server *testbed.Server
	volume volume
	world  *testnet.World
	// Some sandboxes may reach allowed, and none forbidden.
	allowed, forbidden *testnet.Host

	accounts [2]*account
	users    []*user
	faults   faults

	succeeded, cutShort   atomic.Int64
	byKind, byDoor, harms tally
}

func TestSoak(t *testing.T) {
	s := newSoak(t)
	// With no pool, what an idle server holds is always the same.
	s.start("0")
	idle := s.descriptors()
	s.enrol()
	s.server.Stop()
	s.start("2")

	began := time.Now()
	var over atomic.Bool
	var working sync.WaitGroup
	defer working.Wait()
	defer s.giveUp()
	for _, u := range s.users {
		working.Go(func() {
			for s.ctx.Err() == nil && !over.Load() {
				u.step()
			}
		})
	}
	s.wreak(rand.New(rand.NewPCG(*seed, 0)))
	over.Store(true)
	working.Wait()
	t.Logf("seed %d: %d operations succeeded and %d were cut short in %v\nkinds: %s\ndoors: %s\nfaults: %s",
		*seed, s.succeeded.Load(), s.cutShort.Load(), time.Since(began).Round(time.Second), &s.byKind, &s.byDoor, &s.harms)
	require.NoError(t, s.ctx.Err(), "the run ended early")
	s.audit(idle)
}

func newSoak(t *testing.T) *soak {
	s := &soak{t: t, volume: newVolume(t)}
	// Only its own cleanup can purge a server on a volume, so neither a signal nor go test's timeout may end it.
	s.ctx, s.giveUp = signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	if deadline, ok := t.Deadline(); ok {
		timer := time.AfterFunc(time.Until(deadline)*4/5, func() { s.fail("the run is out of time") })
		t.Cleanup(func() { timer.Stop() })
	}
	var err error
	s.world, err = testnet.New()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.world.Close()) })
	s.forbidden, err = s.world.Host("forbidden.test", nil)
	require.NoError(t, err)
	s.allowed, err = s.world.Host("allowed.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/true" {
			s.fail("a sandbox with no network sent " + r.URL.String())
		}
		fmt.Fprint(w, "reached")
	}))
	require.NoError(t, err)

	s.server, err = testbed.NewServer("--base-image", guestImage(t), "--min-free-disk", fmt.Sprintf("%dMiB", minFreeDisk>>20),
		"--egress-resolver", s.world.Resolver.String(), "--egress-allow-cidr", s.world.Range.String(),
		"--plans", fmt.Sprintf("prepaid = {prepaid = true, price-micros = {small = %d}}\nbilled = {price-micros = {small = %[1]d}}", priceMicros))
	require.NoError(t, err)
	s.server.Program, s.server.DataDir = testbed.Binary(), filepath.Join(s.volume.dir, "data")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("the server's last complaints:\n" + s.logged("level=WARN", "level=ERROR"))
		}
		assert.NoError(t, s.server.Close())
	})
	return s
}

// guestImage returns the archive of a base that is quick to unpack and to run.
func guestImage(t *testing.T) string {
	entries := []imagetest.Entry{imagetest.Dir(workDir)}
	for applet := range strings.FieldsSeq("dd fallocate httpd md5sum mv pidof seq setsid sync timeout wget") {
		entries = append(entries, imagetest.Symlink("bin/"+applet, "/bin/busybox"))
	}
	archive := filepath.Join(t.TempDir(), "base.tar")
	image := imagetest.Busybox(t, v1.Config{Env: []string{"PATH=/bin"}}, entries...)
	require.NoError(t, os.WriteFile(archive, imagetest.DockerArchive(t, image), 0o600))
	return archive
}

func (s *soak) start(poolSize string) {
	s.server.Env = []string{"AMBERBOX_POOL_SIZE=" + poolSize}
	require.NoError(s.t, s.server.Start())
}

// fail reports a broken promise, and ends the run.
func (s *soak) fail(report string) {
	if s.ctx.Err() == nil {
		s.giveUp()
		s.t.Errorf("%s\nthe last faults:\n%s", report, &s.faults)
	}
}

// await returns once a condition holds, or the run has ended.
func (s *soak) await(what string, condition func() bool) {
	for deadline := time.Now().Add(patience); s.ctx.Err() == nil && !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.fail("gave up waiting until " + what)
		}
	}
}

// logged returns the server's last lines that have any of the words.
func (s *soak) logged(words ...string) string {
	lines := slices.DeleteFunc(strings.Split(s.server.Log(), "\n"), func(line string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return strings.Contains(line, word) })
	})
	return strings.Join(last(lines), "\n")
}

// last returns as many of the last items as a report has room for.
func last[T any](items []T) []T { return items[max(0, len(items)-20):] }

// tally counts by name.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[name]++
}

func (t *tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	names := slices.SortedFunc(maps.Keys(t.counts), func(a, b string) int { return cmp.Compare(t.counts[b], t.counts[a]) })
	for i, name := range names {
		names[i] = fmt.Sprint(name, " ", t.counts[name])
	}
	return strings.Join(names, ", ")
}
