package testcluster

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/vishvananda/netlink"

	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testnet"
)

// Node is "amberbox node" in a network namespace. Its client has no certificate.
type Node struct {
	*testbed.Server
	Name      string
	Namespace *testnet.Namespace
	// TLS trusts the cluster's CA.
	TLS *tls.Config

	web    *http.Client
	port   netlink.Link
	bridge *netlink.Bridge
}

// AddNode prepares a node with the data folder and the flags of a server that is not running.
func (c *Cluster) AddNode(name string, s *testbed.Server) (_ *Node, err error) {
	n := &Node{Server: s, Name: name, bridge: c.site.bridge}
	if n.Namespace, err = testnet.NewNamespace(); err != nil {
		return nil, err
	}
	c.undo = append(c.undo, n.Namespace.Close)
	c.site.last = c.site.last.Next()
	if n.port, err = n.Namespace.Plug("cluster", netip.PrefixFrom(c.site.last, siteBits)); err != nil {
		return nil, err
	}
	if n.TLS, err = c.trust(); err != nil {
		return nil, err
	}
	n.web = &http.Client{Transport: &http.Transport{TLSClientConfig: n.TLS}}
	s.Listen = netip.AddrPortFrom(c.site.last, 7341).String()
	s.Flags = append(s.Flags, "--name", name, "--advertise", s.Listen)
	c.Nodes = append(c.Nodes, n)
	return n, errors.Join(n.Reconnect(), c.enlist(s, "https://"+s.Listen, client.WithTransport(n.web.Transport), client.WithRetryFor(0)))
}

// Certificate returns that of the cluster's members.
func (c *Cluster) Certificate() (tls.Certificate, error) {
	return tls.LoadX509KeyPair(filepath.Join(c.Dir, "tls.crt"), filepath.Join(c.Dir, "tls.key"))
}

func (c *Cluster) trust() (*tls.Config, error) {
	ca, err := os.ReadFile(filepath.Join(c.Dir, "ca.crt"))
	if err != nil {
		return nil, err
	}
	member, err := c.Certificate()
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: member.Leaf.DNSNames[0]}
	config.RootCAs.AppendCertsFromPEM(ca)
	return config, nil
}

// Start runs the node and waits until it takes work.
func (n *Node) Start() error {
	if err := n.Launch(func(cmd *exec.Cmd) error { return n.Namespace.Do(cmd.Start) }, append([]string{"node"}, n.Args()...)...); err != nil {
		return err
	}
	return n.AwaitHealth(n.Client, n.Exited())
}

// Move runs "amberbox cluster move" on the node's data folder.
func (n *Node) Move() error {
	cmd := exec.Command(n.Program, append([]string{"cluster", "move"}, n.Args()...)...)
	cmd.Env = append(os.Environ(), n.Env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("amberbox cluster move: %w: %s", err, out)
	}
	return nil
}

// Partition silently drops all that goes between the node and the rest of its cluster.
func (n *Node) Partition() error { return netlink.LinkSetNoMaster(n.port) }

// Reconnect ends a partition.
func (n *Node) Reconnect() error { return netlink.LinkSetMaster(n.port, n.bridge) }

// Metric returns one of the node's metrics.
func (n *Node) Metric(name string) (float64, error) {
	req, err := http.NewRequest(http.MethodGet, n.URL()+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	req.Header.Set("Authorization", "Bearer "+n.Key)
	resp, err := n.web.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	line := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (.+)$`).FindSubmatch(page)
	if line == nil {
		return 0, errors.Join(fmt.Errorf("/metrics (%s) has no %s", resp.Status, name), err)
	}
	return strconv.ParseFloat(string(line[1]), 64)
}
