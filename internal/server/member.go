package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/amberbox/amberbox/internal/cluster"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/depot"
	"github.com/amberbox/amberbox/internal/durable"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// nodeConns is small, since a cluster may have many nodes.
const nodeConns = 4

// membership is what a node has, and a single host has not.
type membership struct {
	identity
	secretKey []byte
	tls       *tls.Config
	db        *store.Store
	lease     *cluster.Lease
	objects   *depot.Store
}

// identity is the content of nodeFile.
type identity struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster"`
	Node    string `json:"node"`
}

const identityFormat = 1

var nodeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)

// RunNode runs sandboxes for a cluster until ctx ends. If its lease runs out, it
// replaces the process with a new one.
func RunNode(ctx context.Context, c Config, opts Options) error {
	reapInherited()
	p, err := newParts(c, opts)
	if err != nil {
		return err
	}
	defer p.close()
	if err := p.prepareNode(); err != nil {
		return err
	}
	if exists(p.path(DatabaseFile)) {
		return fmt.Errorf("%s is a single host's data folder; run 'amberbox cluster move' with the same flags, or give another", p.DataDir)
	}
	listener, err := bind(p.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	var m *control.Manager
	var joined atomic.Bool
	serves := func(node string) bool { return joined.Load() && node == p.member.Node && p.member.lease.Serving() }
	open := func(ctx context.Context) (err error) {
		p.front.doing.Store("waiting for its lease")
		if err := p.join(ctx, nil); err != nil {
			return err
		}
		p.front.healthy = p.member.lease.Serving
		p.front.doing.Store("opening its data")
		joined.Store(true)
		// A request that is sent to the last session is cut once its sender sees this one, so none may be taken.
		known := time.After(cluster.ListLife)
		if m, err = p.open(ctx); err == nil {
			<-known
			p.member.lease.Serve(m)
		}
		return err
	}
	return p.serve(ctx, tls.NewListener(listener, p.member.tls), cluster.Admit(serves, p.front), open, func() {
		if p.DrainOnStop {
			p.log.Info("draining")
			if err := m.Leave(); err != nil {
				p.log.Error("the drain has left sandboxes here", "error", err)
			}
		}
		p.member.lease.Serve(nil)
	})
}

// prepareNode checks a node's settings, and claims its data folder.
func (p *parts) prepareNode() (err error) {
	if err := p.checkCluster(); err != nil {
		return err
	}
	host, _ := os.Hostname()
	_, port, _ := net.SplitHostPort(p.Listen)
	p.Advertise = cmp.Or(p.Advertise, net.JoinHostPort(host, port))
	switch advertised, advertisedPort, _ := net.SplitHostPort(p.Advertise); {
	case advertised == "" || advertisedPort == "" || net.ParseIP(advertised).IsUnspecified():
		return fmt.Errorf("advertise is %q; give the host and port by which replicas reach this node, such as 10.0.0.5:7341", p.Advertise)
	case p.Name != "" && !nodeName.MatchString(p.Name):
		return fmt.Errorf("name is %q; use letters, digits, dots, hyphens and underscores", p.Name)
	case p.Lease < time.Second:
		return errors.New("lease must be a second or more")
	case p.TLSCert != "" || p.TLSKey != "":
		return errors.New("a node uses the certificate in cluster-dir; leave tls-cert and tls-key out")
	}
	p.member = &membership{}
	var secretErr, gatewayErr error
	p.member.tls, err = p.memberTLS(p.log)
	p.member.secretKey, secretErr = p.clusterFile(secretKeyFile)
	_, gatewayErr = p.clusterFile(egress.CAFile)
	if err := cmp.Or(err, secretErr, gatewayErr); err != nil {
		return err
	}
	return p.claimHost()
}

// join takes this node's lease, and keeps it until the parts are closed. It waits
// for a database that is away. If there is a first, it comes before the node's record.
func (p *parts) join(ctx context.Context, first func(db *store.Store, node string) error) error {
	for {
		err := p.tryJoin(ctx, first)
		if !errors.Is(err, store.ErrUnreachable) || ctx.Err() != nil {
			return err
		}
		p.log.Warn("waiting for the database", "error", err)
	}
}

func (p *parts) tryJoin(ctx context.Context, first func(*store.Store, string) error) (err error) {
	me := p.member
	leases, err := store.Connect(ctx, store.Connection{URL: p.DatabaseURL, Conns: 1, Patience: max(p.Lease/4, time.Second)})
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = leases.Close()
		}
	}()
	id, err := cluster.Identify(leases, me.secretKey)
	if err != nil {
		return err
	}
	if me.objects, err = depot.Open(p.ObjectStore, id, me.secretKey); err != nil {
		return err
	}
	// A store that is merely away must not cost the node its sandboxes.
	if err := me.objects.Check(ctx); errors.Is(err, depot.ErrUnavailable) {
		p.log.Warn("the object store does not answer", "error", err)
	} else if err != nil {
		return err
	}
	if me.identity, err = p.identify(id); err != nil {
		return err
	}
	if first != nil {
		if err := first(leases, me.Node); err != nil {
			return err
		}
	}
	self := store.Node{
		Row: store.Row{ID: me.Node, CreatedAt: store.At(time.Now())}, Address: p.Advertise, Session: rand.Text(),
		CPUFeatures: strings.Join(node.CPUFeatures(), " "), LeaseMicros: p.Lease.Microseconds(),
	}
	if me.lease, err = cluster.Join(leases, self, p.log, func() { fence(ctx, p.log) }); err != nil {
		return err
	}
	keeping, stop := context.WithCancel(context.Background())
	go me.lease.Keep(keeping)
	p.closeLater(func() { stop(); _ = leases.Close() })
	// It waits out any absence of the database, since the lease bounds that.
	if me.db, err = store.Connect(ctx, store.Connection{URL: p.DatabaseURL, Conns: nodeConns, Session: self.Session}); err == nil {
		p.closeLater(func() { _ = me.db.Close() })
	}
	return err
}

// identify returns who this data folder is, which its first start decides.
func (p *parts) identify(clusterID string) (me identity, _ error) {
	content, err := os.ReadFile(p.path(nodeFile))
	if errors.Is(err, fs.ErrNotExist) {
		if p.pool().Used() && !exists(p.path(DatabaseFile)) {
			return me, fmt.Errorf("the pool has been used, but there is no %s; restore it, or start afresh with 'amberbox purge'", p.path(nodeFile))
		}
		host, _ := os.Hostname()
		me = identity{Format: identityFormat, Cluster: clusterID, Node: ids.New(cmp.Or(p.Name, host))}
		if content, err = json.Marshal(me); err == nil {
			err = durable.WriteFile(p.path(nodeFile), content)
		}
	}
	switch {
	case err != nil:
		return me, err
	case json.Unmarshal(content, &me) != nil || me.Format != identityFormat:
		return me, fmt.Errorf("%s is damaged, or a newer Amberbox wrote it", p.path(nodeFile))
	case me.Cluster != clusterID: // going on would remove all that it has
		return me, fmt.Errorf("%s belongs to another cluster; check database-url, or start afresh with 'amberbox purge'", p.DataDir)
	case p.Name != "" && p.Name != control.NodeName(me.Node):
		return me, fmt.Errorf("%s belongs to the node %s, and a node keeps its name", p.DataDir, control.NodeName(me.Node))
	}
	return me, nil
}
