package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jonboulle/clockwork"
	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/cluster"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
	"github.com/amberbox/amberbox/internal/testbed/services"
)

// hollow is a host on which every sandbox starts at once, and nothing runs.
type hollow struct {
	control.Node
	control.Shipper
}

func (hollow) Claim(node.Spec) node.Claim {
	return node.Claim{Machine: ids.New("mch"), Disk: ids.New("dsk")}
}
func (hollow) Start(context.Context, node.Claim, node.Spec, node.Tenant) error { return nil }
func (hollow) Sweep(context.Context, map[string]bool) error                    { return nil }
func (hollow) Prune(map[string]bool) error                                     { return nil }
func (hollow) Guard() error                                                    { return nil }
func (hollow) Shortage() node.Shortage                                         { return node.Shortage{} }
func (hollow) Volumes() ([]string, error)                                      { return nil, nil }
func (hollow) HasShared(string) bool                                           { return true }
func (hollow) Free() (memory, disk int64)                                      { return 256 * gib, 1024 * gib }

// simulation is a replica and many nodes in this process, on a real PostgreSQL. Each node
// has its own manager and lease. They share connections, as they would behind a pooler.
type simulation struct {
	*rig
	url       string
	directory *cluster.Directory
	replica   *control.Manager
	nodes     map[string]*control.Manager
	keys      []string // one for each account
}

// placeCreates measures how long 1,000 creates take, from placement to the record that says "running".
func placeCreates(outer *rig) samples {
	s := &simulation{rig: &rig{ctx: outer.ctx, quick: outer.quick}, nodes: map[string]*control.Manager{}}
	defer s.close()
	pg := must(services.StartPostgres(services.Options{}))
	s.atExit(func() { check(pg.Close()) })
	s.url = pg.URL
	s.startReplica()
	s.startNodes(s.scale(1000))
	s.seed(s.scale(100_000))
	outer.notes = append(outer.notes, "Placement has simulated nodes, no HTTP, and 1,000 accounts whose 100,000 sandboxes run unmetered.")

	var turn atomic.Int64
	return repeat(10, func() float64 {
		const callers = 32
		return timed(func() {
			inParallel(callers, s.scale(1000), func(int) { s.create(s.keys[int(turn.Add(1))%len(s.keys)]) })
		}) / float64(s.scale(1000))
	})
}

func inParallel(workers, n int, work func(i int)) {
	var group errgroup.Group
	group.SetLimit(workers)
	for i := range n {
		group.Go(func() error { return try(func() { work(i) }) })
	}
	check(group.Wait())
}

// create does what a replica's relay does, and then what the node's door does.
func (s *simulation) create(key string) string {
	var req apiv1.CreateSandbox
	m := s.nodes[must(s.directory.Place(s.replica.WishFor(must(s.replica.Identify(key)), req)))]
	sb, _, err := m.CreateSandbox(s.ctx, must(m.Authenticate(key)), req, rand.Text())
	check(err)
	expect(sb.Status == apiv1.Running, "the sandbox is %s", sb.Status)
	return sb.ID
}

func (s *simulation) connect(conns int, session string) *store.Store {
	db := must(store.Connect(s.ctx, store.Connection{URL: s.url, Conns: conns, Session: session}))
	s.atExit(func() { check(db.Close()) })
	return db
}

// untilClose returns a context that ends before the connections that have been made so far.
func (s *simulation) untilClose() context.Context {
	ctx, cancel := context.WithCancel(s.ctx)
	s.atExit(cancel)
	return ctx
}

var simulationLog = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

func (s *simulation) open(db *store.Store, host control.Node, c control.Cluster) *control.Manager {
	c.Peers = cluster.NewPeers(s.directory, nil)
	return must(control.Open(s.ctx, control.Config{
		Store: db, Node: host, Clock: clockwork.NewRealClock(), Log: simulationLog, SecretKey: make([]byte, 32),
		Sizes: control.BuiltinSizes(), Plans: control.BuiltinPlans(), Cluster: &c,
	}))
}

func (s *simulation) startReplica() {
	db, adminKey := s.connect(8, ""), control.NewKey()
	s.directory = cluster.NewDirectory(db, "")
	go s.directory.Watch(s.untilClose())
	s.replica = s.open(db, nil, control.Cluster{CollectEvery: time.Hour})
	s.atExit(s.replica.Close)
	check(s.replica.SetAdminKey(adminKey))
	check(db.Write(store.Scope{}, func(tx *store.Tx) error {
		return store.Images.Insert(tx, &store.Image{Row: store.Row{ID: ids.New("img")}, Name: apiv1.BaseImage, Digest: "sha256:0"})
	}))
	admin := must(s.replica.Identify(adminKey))
	for range s.scale(1000) {
		account := must(s.replica.CreateAccount(admin, apiv1.CreateAccount{Name: "customer"}))
		s.keys = append(s.keys, must(s.replica.CreateKey(must(s.replica.ActFor(admin, account.ID)), apiv1.CreateKey{})).Key)
	}
}

func (s *simulation) startNodes(n int) {
	const pools = 8
	leases, dbs := s.connect(4, ""), make([]*store.Store, pools)
	var keepers sync.WaitGroup
	s.atExit(keepers.Wait)
	keeping := s.untilClose()
	for i := range n {
		self := store.Node{Row: store.Row{ID: ids.New(fmt.Sprint("node", i))}, Session: rand.Text(), LeaseMicros: (30 * time.Second).Microseconds()}
		lease := must(cluster.Join(leases, self, simulationLog, func() { simulationLog.Error("a simulated node has lost its lease") }))
		keepers.Go(func() { lease.Keep(keeping) })
		if i < pools { // whose writes are all fenced by this node's session
			dbs[i] = s.connect(2, self.Session)
		}
		s.nodes[self.ID] = s.open(dbs[i%pools], hollow{}, control.Cluster{Self: self.ID, Shipper: hollow{}})
		lease.Serve(s.nodes[self.ID])
	}
	managers := slices.Collect(maps.Values(s.nodes))
	s.atExit(func() { inParallel(pools, n, func(i int) { managers[i].Close() }) })
}

// seed has each account create one sandbox, and copies those records across the nodes until there are n.
func (s *simulation) seed(n int) {
	db, nodes := s.connect(2, ""), slices.Collect(maps.Keys(s.nodes))
	inParallel(2, len(s.keys), func(i int) {
		record := must(store.Sandboxes.Get(db, s.create(s.keys[i])))
		check(db.Write(store.Within(record.AccountID), func(tx *store.Tx) (err error) {
			for j := 1; j < n/len(s.keys) && err == nil; j++ {
				record.ID, record.Seq, record.MeteredAt, record.Node = ids.New("sbx"), 0, 0, nodes[(i+j)%len(nodes)]
				err = store.Sandboxes.Insert(tx, &record)
			}
			return err
		}))
	})
	// A database that had grown over time would have done this by itself.
	conn := must(pgx.Connect(s.ctx, s.url))
	defer conn.Close(s.ctx)
	must(conn.Exec(s.ctx, "VACUUM ANALYZE"))
}
