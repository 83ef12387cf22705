package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed/testhost"
	"github.com/amberbox/amberbox/internal/wire"
)

type faultKind string

const (
	serverKill  faultKind = "server kill"
	serverStop  faultKind = "server stop"
	machineKill faultKind = "machine kill"
	shortOfDisk faultKind = "short of disk"
	powerCut    faultKind = "power cut"
)

// fault is a stretch of time in which the server may fall short.
type fault struct {
	kind     faultKind
	sandbox  string    // that a killed machine ran, if any
	from, to time.Time // to is zero while it lasts
}

func (f fault) String() string {
	return fmt.Sprintf("%s to %s %s %s", f.from.Format(clock), f.to.Format(clock), f.kind, f.sandbox)
}

const clock = "15:04:05.000"

// faults is the record of them all.
type faults struct {
	mu  sync.Mutex
	all []*fault
}

// begin records a fault, before it is caused.
func (fs *faults) begin(kind faultKind, sandbox string) (end func()) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := &fault{kind: kind, sandbox: sandbox, from: time.Now()}
	fs.all = append(fs.all, f)
	return func() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		f.to = time.Now()
	}
}

// since returns the faults that were not over at a moment.
func (fs *faults) since(moment time.Time) (found []fault) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.all {
		if f.to.IsZero() || f.to.After(moment) {
			found = append(found, *f)
		}
	}
	return found
}

func (fs *faults) String() string {
	var text strings.Builder
	for _, f := range last(fs.since(time.Time{})) {
		fmt.Fprintln(&text, f)
	}
	return text.String()
}

// wreak spreads the faults over the operations, and returns when both are done.
// One server with no pool serves the last tenth, so that what it leaks shows.
func (s *soak) wreak(r *rand.Rand) {
	var plan []func(*rand.Rand)
	for i := range *kills {
		plan = append(plan, []func(*rand.Rand){s.killServer, s.killSentry, s.killGofer}[i%3])
	}
	for range max(*kills/60, 1) {
		plan = append(plan, s.fillPool, s.fillHost, s.cutPower, s.fillHostAndCutPower)
	}
	r.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	gap := *operations * 9 / 10 / int64(len(plan)+1)
	for i, harm := range plan {
		if s.awaitOperations(max(gap*int64(i+1), s.succeeded.Load()+gap/2)); s.ctx.Err() != nil {
			return
		}
		s.accounts[i%2].topUp(s, r.Int64N(1000))
		harm(r)
	}
	s.awaitOperations(*operations * 9 / 10)
	end := s.faults.begin(serverStop, "")
	s.server.Stop()
	s.start("0")
	end()
	s.awaitOperations(max(*operations, s.succeeded.Load()+*operations/10))
}

func (s *soak) awaitOperations(count int64) {
	for done := s.succeeded.Load(); done < count && s.ctx.Err() == nil; done = s.succeeded.Load() {
		s.await("an operation succeeds", func() bool { return s.succeeded.Load() > done })
	}
}

func (s *soak) killServer(*rand.Rand) {
	defer s.faults.begin(serverKill, "")()
	s.server.Kill()
	s.harms.add("server killed")
	require.NoError(s.t, s.server.Start())
}

func (s *soak) killSentry(r *rand.Rand) { s.killMachine(r, "sentry", "boot") }
func (s *soak) killGofer(r *rand.Rand)  { s.killMachine(r, "gofer", "gofer") }

// killMachine kills one process of any machine: a pooled one, one that starts or
// stops, or one at work. The server must then clear its sandbox's machine away.
func (s *soak) killMachine(r *rand.Rand, process, verb string) {
	s.await("a "+process+" is killed", func() bool {
		all := testhost.MachineProcesses(s.t, s.server)
		if len(all) == 0 {
			return false
		}
		machine := oneOf(r, slices.Sorted(maps.Keys(all)))
		owner := func() string {
			id, _ := os.ReadFile(filepath.Join(s.server.DataDir, "machines", machine, "share", wire.IDFile))
			return strings.TrimSpace(string(id))
		}
		known := owner()
		end := s.faults.begin(machineKill, known)
		defer func() { end() }()
		if !testhost.KillVerb(all[machine], verb) {
			return false
		}
		s.harms.add(process + " killed")
		s.await(machine+" is cleared away", func() bool {
			id := owner()
			if known == "" && id != "" { // It was handed out as it was killed.
				endPooled := end
				known, end = id, s.faults.begin(machineKill, id)
				endPooled()
			}
			return id == "" && len(testhost.MachineProcesses(s.t, s.server)[machine]) == 0
		})
		return true
	})
}

// fillPool has a guest write until it is refused, with little room left on the host.
func (s *soak) fillPool(*rand.Rand) {
	s.runShort("pool filled", func(hog string) {
		s.volume.leave(s.t, minFreeDisk/2+32<<20)
		s.await("the guest's writes are refused", func() bool { return s.writes(hog, "dd if=/dev/zero bs=1M count=8 >>/hog") != nil })
	})
}

// fillHost takes half of the server's reserve, as another program might.
func (s *soak) fillHost(*rand.Rand) {
	s.runShort("host filled", func(hog string) {
		s.await("the guest's writes are refused", func() bool {
			s.volume.leave(s.t, minFreeDisk/4)
			return s.writes(hog, "seq 9999 >/hog") != nil
		})
	})
}

// runShort keeps the host short of disk for some operations after fill has made it so.
func (s *soak) runShort(name string, fill func(hog string)) {
	defer s.faults.begin(shortOfDisk, "")()
	hog, err := s.server.CreateSandbox(s.ctx, apiv1.CreateSandbox{})
	require.NoError(s.t, err)
	fill(hog.ID)
	_, err = s.server.CreateSandbox(s.ctx, apiv1.CreateSandbox{})
	require.True(s.t, client.IsType(err, apiv1.ErrDiskFull), "a create on a full host: %v", err)
	s.awaitOperations(s.succeeded.Load() + int64(2**clients))
	s.harms.add(name)

	s.volume.free(s.t)
	// It asks for more than the server sets aside for resumes.
	s.await("guests can write again", func() bool { return s.writes(hog.ID, "fallocate -l 200M /room") == nil })
	_, err = s.server.DeleteSandbox(s.ctx, hog.ID)
	require.NoError(s.t, err)
}

func (s *soak) writes(sandbox, script string) error {
	_, err := output(s.server.Exec(s.ctx, sandbox, apiv1.Exec{Command: script}))
	return err
}

func (s *soak) cutPower(*rand.Rand) {
	defer s.faults.begin(powerCut, "")()
	s.startFromCopy()
	s.harms.add("power cut")
}

// fillHostAndCutPower leaves the host no byte. The pool then fails, as
// docs/operations.md warns, but all that was synced must outlast the restart.
func (s *soak) fillHostAndCutPower(*rand.Rand) {
	defer s.faults.begin(powerCut, "")()
	before := s.cutShort.Load()
	s.await("operations fail", func() bool {
		s.volume.leave(s.t, 0)
		return s.cutShort.Load() > before+int64(*clients)
	})
	s.startFromCopy()
	s.harms.add("host filled to the last byte and power cut")
}

func (s *soak) startFromCopy() {
	s.server.Kill()
	s.volume.cutAndCopy(s.t, func() { testhost.Halt(s.t, s.server) })
	s.volume.free(s.t)
	testhost.Reboot(s.t, s.server)
	require.NoError(s.t, s.server.Start())
}
