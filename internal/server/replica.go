package server

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/amberbox/amberbox/internal/cluster"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/store"
)

const (
	replicaConns = 8
	// replicaPatience is how long a request waits for a database that is away.
	replicaPatience = 10 * time.Second
)

func (c *Config) inCluster() bool { return c.DatabaseURL+c.ObjectStore+c.ClusterDir != "" }

func (c *Config) checkCluster() error {
	switch {
	case c.DatabaseURL == "" || c.ObjectStore == "" || c.ClusterDir == "":
		return errors.New("a cluster needs all of database-url, object-store and cluster-dir; 'amberbox cluster init' makes the last")
	case c.CollectEvery < time.Second:
		return errors.New("collect-every must be a second or more")
	}
	return nil
}

// runReplica serves the API of a cluster, and keeps nothing itself.
func (p *parts) runReplica(ctx context.Context) error {
	if err := p.checkCluster(); err != nil {
		return err
	}
	listener, err := p.listen(p.log)
	if err != nil {
		return err
	}
	return p.serve(ctx, listener, p.front, p.openReplica, nil)
}

func (p *parts) openReplica(ctx context.Context) error {
	members, tlsErr := p.memberTLS(p.log)
	secretKey, secretErr := p.clusterFile(secretKeyFile)
	adminKey, err := p.clusterFile(AdminKeyFile)
	if err := cmp.Or(tlsErr, secretErr, err); err != nil {
		return err
	}
	db, err := store.Connect(ctx, store.Connection{URL: p.DatabaseURL, Conns: replicaConns, Patience: replicaPatience})
	if err != nil {
		return err
	}
	defer p.closeLater(func() { _ = db.Close() })
	id, err := cluster.Identify(db, secretKey)
	if err != nil {
		return err
	}
	objects, err := depot.Open(p.ObjectStore, id, secretKey)
	if err != nil {
		return err
	}
	peers := cluster.NewPeers(cluster.NewDirectory(db, ""), members)
	m, err := control.Open(ctx, control.Config{
		Store: db, Clock: cmp.Or(p.opts.Clock, clockwork.NewRealClock()), Log: p.log, SecretKey: secretKey, Sizes: p.Sizes, Plans: p.Plans,
		Cluster: &control.Cluster{Peers: peers, Objects: objects, CollectEvery: p.CollectEvery},
	})
	if err != nil {
		return err
	}
	p.closeLater(m.Close) // after the database, for which it might wait
	if err := m.SetAdminKey(strings.TrimSpace(string(adminKey))); err != nil {
		return errors.Join(errors.New(AdminKeyFile+" in cluster-dir"), err)
	}
	watching, stop := context.WithCancel(context.Background())
	p.closeLater(stop)
	go peers.Watch(watching)
	p.front.healthy = peers.Fresh
	p.front.handler.Store(new(p.doors(m, cluster.NewRelay(m, peers, p.log), p.newMetrics(m, nil))))
	return nil
}
