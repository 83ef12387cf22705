package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/jonboulle/clockwork"

	"github.com/amberbox/amberbox/internal/cluster"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/durable"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/machine"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/preview"
	"github.com/amberbox/amberbox/internal/store"
)

// parts opens the server's parts from the bottom up, and closes them from the top down.
type parts struct {
	Config
	opts    Options
	log     *slog.Logger
	front   *front
	member  *membership // nil unless it is a cluster's node
	closers []func()
}

func newParts(c Config, opts Options) (*parts, error) {
	log, err := c.logger(opts.Log)
	if err != nil {
		return nil, err
	}
	previews, err := preview.NewDomain(c.PreviewDomain, c.PublicURL)
	return &parts{Config: c, opts: opts, log: log, front: newFront(previews)}, errors.Join(c.Plans.check(c.Sizes), err)
}

// claimHost checks that this host can run sandboxes, and takes the data folder.
func (p *parts) claimHost() error {
	if err := checkHost(p.Config); err != nil {
		return err
	}
	lock, err := p.claimDataDir()
	if err == nil {
		p.closeLater(func() { _ = lock.Close() })
	}
	return err
}

func (p *parts) closeLater(closer func()) { p.closers = append(p.closers, closer) }

func (p *parts) close() {
	for _, closer := range slices.Backward(p.closers) {
		closer()
	}
}

func (p *parts) report(doing string) {
	p.front.doing.Store(doing)
	p.log.Info(doing)
}

// open makes a single host or a node ready for requests.
func (p *parts) open(ctx context.Context) (*control.Manager, error) {
	m, n, err := p.openManager(ctx)
	if err != nil {
		return nil, err
	}
	if p.member == nil {
		adminKey, err := durable.Secret(p.path(AdminKeyFile), newAdminKey)
		if err == nil {
			err = m.SetAdminKey(strings.TrimSpace(string(adminKey)))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.path(AdminKeyFile), err)
		}
	}
	base, err := p.baseImage(ctx, m, n.Images)
	if err != nil {
		return nil, fmt.Errorf("base image: %w", err)
	}
	if err := n.Warm(ctx, base, control.NodeSize(p.Sizes[control.DefaultSize])); err != nil {
		return nil, fmt.Errorf("start a first sandbox: %w", err)
	}
	if metrics := p.newMetrics(m, n); p.member == nil {
		p.front.handler.Store(new(p.doors(m, nil, metrics)))
	} else {
		p.front.handler.Store(new(cluster.Errands(m, p.member.lease, p.log, p.doors(m, cluster.NewRelay(m, nil, p.log), metrics))))
	}
	return m, nil
}

// openManager takes over what the data folder holds.
func (p *parts) openManager(ctx context.Context) (_ *control.Manager, n *node.Node, err error) {
	c := control.Config{Clock: cmp.Or(p.opts.Clock, clockwork.NewRealClock()), Log: p.log, Sizes: p.Sizes, Plans: p.Plans}
	if err := p.pool().CheckOwner(); err != nil {
		return nil, nil, err
	}
	self := ""
	if me := p.member; me != nil {
		c.Store, c.SecretKey, self = me.db, me.secretKey, me.Node
	} else if c.Store, c.SecretKey, err = p.openStore(ctx); err != nil {
		return nil, nil, err
	}
	if held, err := store.Holdings(c.Store, self); err != nil {
		return nil, nil, err
	} else if len(held) > 0 && !p.pool().Used() {
		return nil, nil, errors.New("the database has sandboxes or snapshots, but their pool is missing; check pool-dir, or restore the pool from a backup")
	}
	if n, err = p.openNode(); err != nil {
		return nil, nil, err
	}
	if c.Node = n; p.opts.WrapNode != nil {
		c.Node = p.opts.WrapNode(n)
	}
	if p.member != nil {
		c.Cluster = &control.Cluster{Self: self, Shipper: n, Peers: cluster.NewPeers(cluster.NewDirectory(c.Store, self), p.member.tls)}
	}
	m, err := control.Open(ctx, c)
	if err == nil {
		p.closeLater(m.Close)
	}
	return m, n, err
}

// openStore opens the database and its key. It refuses a data folder that has
// lost a part, where going on would lose the rest.
func (p *parts) openStore(ctx context.Context) (*store.Store, []byte, error) {
	known := exists(p.path(DatabaseFile))
	if !known && p.pool().Used() {
		return nil, nil, fmt.Errorf("the pool has been used, but there is no %s; restore it from a backup, or start afresh with 'amberbox purge'", p.path(DatabaseFile))
	}
	if known && !exists(p.path(secretKeyFile)) {
		return nil, nil, fmt.Errorf("%s is missing; restore it from a backup", p.path(secretKeyFile))
	}
	secretKey, err := durable.Secret(p.path(secretKeyFile), newSecretKey)
	if err != nil {
		return nil, nil, err
	}
	db, err := store.Open(ctx, p.path(DatabaseFile))
	if err != nil {
		return nil, nil, err
	}
	p.closeLater(func() { _ = db.Close() })
	return db, secretKey, nil
}

func (p *parts) openNode() (_ *node.Node, err error) {
	if p.PoolSize < 0 {
		return nil, errors.New("pool-size cannot be negative")
	}
	c := node.Config{Log: p.log, PoolSize: p.PoolSize, MinFreeMemory: int64(p.MinFreeMemory), MinFreeDisk: int64(p.MinFreeDisk)}
	if c.Gateway, err = p.openGateway(); err != nil {
		return nil, err
	}
	p.closeLater(func() { _ = c.Gateway.Close() })
	if c.Machines, err = machine.Open(p.DataDir, p.runtimeDir()); err != nil {
		return nil, err
	}
	if c.Disks, err = disk.Open(p.pool()); err != nil {
		return nil, err
	}
	if c.Images, err = image.Open(p.path(imagesDir)); err != nil {
		return nil, err
	}
	if p.member != nil {
		c.Depot = p.member.objects
	}
	n := node.New(c)
	p.closeLater(n.Close)
	return n, nil
}

func (p *parts) openGateway() (*egress.Gateway, error) {
	c := egress.Config{Resolver: p.EgressResolver, CADir: p.path(caDir), Log: p.log}
	if p.member != nil { // a sandbox goes on trusting the CA when it moves
		c.CADir, c.Open = p.ClusterDir, p.member.lease.Held
	}
	for _, cidr := range p.EgressAllowCIDRs {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(cidr))
		if err != nil || prefix != prefix.Masked() {
			return nil, fmt.Errorf("egress-allow-cidr %q is not a range such as 10.1.0.0/16", cidr)
		}
		c.AllowCIDRs = append(c.AllowCIDRs, prefix)
	}
	if p.EgressProxy != "" {
		var err error
		if c.Proxy, err = url.Parse(p.EgressProxy); err != nil { // err would show its password
			return nil, errors.New("egress-proxy is not a URL such as http://proxy.example.com:3128")
		}
	}
	return egress.New(c)
}

// baseImage returns the digest of base: the operator's file if there is one,
// or else the image of an earlier start, or else a newly built one.
func (p *parts) baseImage(ctx context.Context, m *control.Manager, images *image.Store) (string, error) {
	file := p.BaseImage
	if file == "" {
		if digest, err := m.FetchBaseImage(); digest != "" || err != nil {
			return digest, err
		}
		file = p.path(bootstrapFile)
		defer os.Remove(file)
		p.report("building the base image, which happens once and takes a few minutes")
		if err := image.Bootstrap(ctx, file, progress(func(line string) { p.report("building the base image: " + line) })); err != nil {
			return "", err
		}
	}
	p.report("loading the base image")
	if err := m.SetBaseImage(func() (image.Image, error) { return images.LoadFile(ctx, file) }, p.BaseImage != ""); err != nil {
		return "", err
	}
	return m.FetchBaseImage()
}
