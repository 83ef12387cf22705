package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/jonboulle/clockwork"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/durable"
	"github.com/amberbox/amberbox/internal/egress"
	"github.com/amberbox/amberbox/internal/image"
	"github.com/amberbox/amberbox/internal/machine"
	"github.com/amberbox/amberbox/internal/node"
	"github.com/amberbox/amberbox/internal/store"
)

// parts opens the server's parts from the bottom up, and closes them from the top down.
type parts struct {
	Config
	opts    Options
	log     *slog.Logger
	front   *front
	closers []func()
}

func (p *parts) close() {
	for _, closer := range slices.Backward(p.closers) {
		closer()
	}
}

func (p *parts) report(doing string) {
	p.front.doing.Store(doing)
	p.log.Info(doing)
}

func (p *parts) open(ctx context.Context) error {
	db, secretKey, err := p.openStore(ctx)
	if err != nil {
		return err
	}
	n, err := p.openNode()
	if err != nil {
		return err
	}
	var runner control.Node = n
	if p.opts.WrapNode != nil {
		runner = p.opts.WrapNode(n)
	}
	m, err := control.Open(ctx, control.Config{
		Store: db, Node: runner, Clock: cmp.Or(p.opts.Clock, clockwork.NewRealClock()), Log: p.log,
		SecretKey: secretKey, Sizes: p.Sizes, Plans: p.Plans,
	})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, m.Close)

	adminKey, err := durable.Secret(p.path(AdminKeyFile), func() []byte { return []byte(control.NewKey() + "\n") })
	if err == nil {
		err = m.SetAdminKey(strings.TrimSpace(string(adminKey)))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p.path(AdminKeyFile), err)
	}
	base, err := p.baseImage(ctx, m, n.Images)
	if err != nil {
		return fmt.Errorf("base image: %w", err)
	}
	if err := n.Warm(ctx, base, control.NodeSize(p.Sizes[control.DefaultSize])); err != nil {
		return fmt.Errorf("start a first sandbox: %w", err)
	}
	p.front.handler.Store(new(p.doors(m, newMetrics(m, n))))
	return nil
}

// openStore opens the database and its key. It refuses a data folder that has
// lost a part, where going on would lose the rest.
func (p *parts) openStore(ctx context.Context) (*store.Store, []byte, error) {
	if err := p.pool().CheckOwner(); err != nil {
		return nil, nil, err
	}
	known := exists(p.path(DatabaseFile))
	if !known && p.pool().Used() {
		return nil, nil, fmt.Errorf("the pool has been used, but there is no %s; restore it from a backup, or start afresh with 'amberbox purge'", p.path(DatabaseFile))
	}
	if known && !exists(p.path(secretKeyFile)) {
		return nil, nil, fmt.Errorf("%s is missing; restore it from a backup", p.path(secretKeyFile))
	}
	secretKey, err := durable.Secret(p.path(secretKeyFile), func() []byte {
		key := make([]byte, 32)
		_, _ = rand.Read(key) // it never fails
		return key
	})
	if err != nil {
		return nil, nil, err
	}
	db, err := store.Open(ctx, p.path(DatabaseFile))
	if err != nil {
		return nil, nil, err
	}
	p.closers = append(p.closers, func() { _ = db.Close() })
	held, err := store.Holdings(db)
	if len(held) > 0 && !p.pool().Used() {
		err = errors.New("the database has sandboxes or snapshots, but their pool is missing; check pool-dir, or restore the pool from a backup")
	}
	return db, secretKey, err
}

func (p *parts) openNode() (_ *node.Node, err error) {
	if p.PoolSize < 0 {
		return nil, errors.New("pool-size cannot be negative")
	}
	c := node.Config{Log: p.log, PoolSize: p.PoolSize, MinFreeMemory: int64(p.MinFreeMemory), MinFreeDisk: int64(p.MinFreeDisk)}
	if c.Gateway, err = p.openGateway(); err != nil {
		return nil, err
	}
	p.closers = append(p.closers, func() { _ = c.Gateway.Close() })
	if c.Machines, err = machine.Open(p.DataDir, p.runtimeDir()); err != nil {
		return nil, err
	}
	if c.Disks, err = disk.Open(p.pool()); err != nil {
		return nil, err
	}
	if c.Images, err = image.Open(p.path(imagesDir)); err != nil {
		return nil, err
	}
	n := node.New(c)
	p.closers = append(p.closers, n.Close)
	return n, nil
}

func (p *parts) openGateway() (*egress.Gateway, error) {
	c := egress.Config{Resolver: p.EgressResolver, CADir: p.path(caDir), Log: p.log}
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
		if digest, err := m.BaseImage(); digest != "" || err != nil {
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
	return m.SetBaseImage(func() (image.Image, error) { return images.LoadFile(ctx, file) })
}
