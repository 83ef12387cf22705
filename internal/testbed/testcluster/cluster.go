// Package testcluster runs a real cluster for the tests and the benchmark. Its
// replicas, database and object store are in the caller's isolated namespace,
// and a bridge there joins the nodes, each of which has a namespace of its own.
package testcluster

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testbed/services"
	"github.com/amberbox/amberbox/internal/testnet"
)

// Cluster is a set of replicas and nodes with what they share.
type Cluster struct {
	Postgres *services.Postgres
	S3       *services.S3
	// Dir is the folder of "amberbox cluster init", and Key the admin key in it.
	Dir, Key    string
	DatabaseURL string
	ObjectStore string
	Replicas    []*Replica
	Nodes       []*Node

	site *site
	undo []func() error
}

// A site is a bridge with its addresses.
type site struct {
	bridge *netlink.Bridge
	last   netip.Addr
}

const siteBits = 24

var sites atomic.Uint32

// New starts the services of a cluster that has no members yet.
func New() (_ *Cluster, err error) {
	number := byte(sites.Add(1))
	hub := netip.AddrFrom4([4]byte{10, 77, number, 1})
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	// Left to itself, a bridge's address changes as ports come and go.
	bridge.Name, bridge.HardwareAddr = fmt.Sprint("cluster", number), []byte{2, 0, 0, 0, 0, number}
	c := &Cluster{site: &site{bridge, hub}}
	if testbed.Scratch() == "" {
		return nil, errors.New("call testbed.Isolate before starting a cluster")
	}
	if err := netlink.LinkAdd(bridge); err != nil {
		return nil, err
	}
	c.undo = append(c.undo, func() error { return netlink.LinkDel(bridge) })
	if err := testnet.AddAddress(bridge.Name, netip.PrefixFrom(hub, siteBits)); err != nil {
		return nil, err
	}

	var starting errgroup.Group
	at := services.Options{Listen: hub.String() + ":0"}
	starting.Go(func() (err error) { c.Postgres, err = services.StartPostgres(at); return err })
	starting.Go(func() (err error) { c.S3, err = services.StartS3(at); return err })
	if err := starting.Wait(); err != nil {
		return nil, err
	}
	c.undo = append(c.undo, c.Postgres.Close, c.S3.Close)
	c.DatabaseURL, c.ObjectStore = c.Postgres.URL, c.S3.URL
	return c, c.init()
}

// Sibling returns another cluster on the same services, with a database and a part of the bucket of its own.
// The flags are those of "amberbox cluster init".
func (c *Cluster) Sibling(name string, flags ...string) (_ *Cluster, err error) {
	s := &Cluster{Postgres: c.Postgres, S3: c.S3, site: c.site, ObjectStore: strings.Replace(c.S3.URL, "?", "/"+name+"?", 1)}
	if s.DatabaseURL, err = c.Postgres.NewDatabase(); err != nil {
		return nil, err
	}
	return s, s.init(flags...)
}

func (c *Cluster) init(flags ...string) error {
	parent, err := os.MkdirTemp(testbed.Scratch(), "cluster-")
	if err != nil {
		return err
	}
	c.Dir = filepath.Join(parent, "files")
	if out, err := exec.Command(testbed.Binary(), append([]string{"cluster", "init", c.Dir}, flags...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("amberbox cluster init: %w: %s", err, out)
	}
	key, err := os.ReadFile(filepath.Join(c.Dir, "admin.key"))
	c.Key = strings.TrimSpace(string(key))
	if err != nil {
		return err
	}
	return exec.Command("chown", "-R", fmt.Sprint(nobody), parent).Run()
}

// enlist makes a server a member of the cluster.
func (c *Cluster) enlist(s *testbed.Server, url string, options ...client.Option) (err error) {
	s.Key = c.Key
	s.Flags = slices.Concat(s.Flags, []string{"--object-store", c.ObjectStore, "--cluster-dir", c.Dir})
	s.Env = slices.Concat(s.Env, c.S3.Env, []string{"AMBERBOX_DATABASE_URL=" + c.DatabaseURL})
	s.Client, err = client.New(client.Config{URL: url, APIKey: c.Key}, options...)
	c.undo = append(c.undo, s.Close)
	return err
}

// Start starts the members that have never run, and waits until they are ready.
func (c *Cluster) Start() error {
	var starting errgroup.Group
	for _, r := range c.Replicas {
		if r.Exited() == nil {
			starting.Go(r.Start)
		}
	}
	for _, n := range c.Nodes {
		if n.Exited() == nil {
			starting.Go(n.Start)
		}
	}
	return starting.Wait()
}

// Close stops and removes everything. It fails if a member found a data race or panicked.
func (c *Cluster) Close() error {
	var errs []error
	for _, undo := range slices.Backward(c.undo) {
		errs = append(errs, undo())
	}
	return errors.Join(errs...)
}
