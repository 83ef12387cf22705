package test

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/client"
	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testbed/testcluster"
	"github.com/amberbox/amberbox/internal/testnet"
)

const (
	clusterLease = 6 * time.Second
	clusterPlans = `few = {account-sandboxes = 3, snapshots = 2}
loaded = {account-sandboxes = 2}
slow = {requests-per-second = 1, request-burst = 10}
prepaid = {prepaid = true, price-micros = {small = 1000}}`
)

// fleet is two replicas and three nodes. Its server is a balancer, so each request may go to either replica.
type fleet struct {
	internet
	cluster *testcluster.Cluster
	roots   string
}

// The parts take turns, since they drain and break what they share.
func TestCluster(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	t.Run("doors", f.testDoors)
	t.Run("mutual TLS", f.testMutualTLS)
	t.Run("limits", f.testLimits)
	t.Run("placement", f.testPlacement)
	t.Run("rules on every node", f.testRulesEverywhere)
	t.Run("another node", f.testAnotherNode)
	t.Run("objects", f.testObjects)
	t.Run("failures", f.testFailures)
	t.Run("move", f.testMove)
	for _, s := range f.members() {
		for _, secret := range []string{f.Key, f.cluster.S3.Env[1], must(url.Parse(f.cluster.DatabaseURL)).User.String()} {
			assert.False(t, strings.Contains(s.Log(), secret[len(secret)-20:]), "a secret is in the log of %s", s.Listen)
		}
	}
}

func newFleet(t *testing.T) fleet {
	world, c := must(testnet.New()), must(testcluster.New())
	f := fleet{internet{must(c.Balancer()), world}, c, filepath.Join(t.TempDir(), "roots.pem")}
	require.NoError(t, os.WriteFile(f.roots, world.CA.PEM, 0o600))
	t.Cleanup(func() {
		for _, s := range f.members() {
			if t.Failed() {
				t.Logf("end of the log of %s:\n%s", s.Listen, s.LogEnd())
			}
		}
		assert.NoError(t, c.Close())
		assert.NoError(t, world.Close())
	})
	for range 2 {
		f.addReplica(c)
	}
	first := f.addNode(t, c, "a", f.newHost())
	require.NoError(t, c.Start())
	for _, name := range []string{"b", "c"} {
		require.NoError(t, f.addNode(t, c, name, f.newHost()).LinkImages(first.Server))
	}
	require.NoError(t, c.Start())
	return f
}

func (f fleet) addReplica(c *testcluster.Cluster) *testbed.Server {
	return must(c.AddReplica("--log-level", "debug", "--sizes", testSizes, "--plans", clusterPlans, "--collect-every", "1s")).Server
}

func (f fleet) newHost(flags ...string) *testbed.Server {
	s := must(testbed.NewServer("--log-level", "debug", "--sizes", testSizes, "--plans", clusterPlans, "--pool-size", "0",
		"--egress-resolver", f.world.Resolver.String(), "--egress-allow-cidr", f.world.Range.String()))
	s.Flags, s.Env = append(s.Flags, flags...), []string{"SSL_CERT_FILE=" + f.roots}
	return s
}

func (f fleet) addNode(t *testing.T, c *testcluster.Cluster, name string, host *testbed.Server) *testcluster.Node {
	host.Flags = append(host.Flags, "--lease", clusterLease.String())
	n := must(c.AddNode(name, host))
	require.NoError(t, f.world.Admit(n.Namespace))
	return n
}

func (f fleet) members() (all []*testbed.Server) {
	for _, r := range f.cluster.Replicas {
		all = append(all, r.Server)
	}
	for _, n := range f.cluster.Nodes {
		all = append(all, n.Server)
	}
	return all
}

func (f fleet) node(name string) *testcluster.Node {
	return f.cluster.Nodes[slices.IndexFunc(f.cluster.Nodes, func(n *testcluster.Node) bool { return n.Name == name })]
}

// node returns the name of the node that has the sandbox now.
func (b box) node() string {
	b.t.Helper()
	sb := b.get()
	require.NotNil(b.t, sb.Node, "%s is %s on no node", sb.ID, sb.Status)
	return *sb.Node
}

func (f fleet) awaitNode(t *testing.T, name, status string) {
	t.Helper()
	eventually(t, "node "+name+" is "+status, func() bool {
		nodes, _ := client.Collect(f.Admin().Nodes(t.Context())) // the database may be away
		return slices.ContainsFunc(nodes, func(n apiv1.Node) bool { return n.Name == name && n.Status == status })
	})
}

// drain empties nodes, and returns what gives them work again. The test's end does so too.
func (f fleet) drain(t *testing.T, names ...string) (undrain func()) {
	t.Helper()
	undrain = func() {
		for _, name := range names {
			_, err := f.Admin().UndrainNode(context.Background(), name)
			require.NoError(t, err)
		}
	}
	t.Cleanup(undrain)
	_, errs := atOnce(len(names), func(i int) (*apiv1.Node, error) { return f.Admin().DrainNode(t.Context(), names[i]) })
	require.Empty(t, errs)
	return undrain
}

// onEachNode makes sandboxes until each node has one, and returns those by the node's name.
func (f fleet) onEachNode(t *testing.T, newBox func() box) map[string]box {
	t.Helper()
	boxes := map[string]box{}
	for made := 0; len(boxes) < len(f.cluster.Nodes); made++ {
		require.Less(t, made, 30, "some node gets no sandbox")
		b := newBox()
		if _, has := boxes[*b.Node]; has {
			defer b.remove()
		} else {
			boxes[*b.Node] = b
		}
	}
	return boxes
}

// bucket is the cluster's, as its owner sees it.
type bucket struct {
	*minio.Client
	t    *testing.T
	name string
}

func (f fleet) bucket(t *testing.T) bucket {
	address := must(url.Parse(f.cluster.ObjectStore))
	_, id, _ := strings.Cut(f.cluster.S3.Env[0], "=")
	_, secret, _ := strings.Cut(f.cluster.S3.Env[1], "=")
	options := &minio.Options{Creds: credentials.NewStaticV4(id, secret, ""), Region: "us-east-1"}
	return bucket{must(minio.New(must(url.Parse(address.Query().Get("endpoint"))).Host, options)), t, address.Host}
}

// objects returns each one's size.
func (b bucket) objects() map[string]int64 {
	sizes := map[string]int64{}
	for o := range b.ListObjectsIter(b.t.Context(), b.name, minio.ListObjectsOptions{Recursive: true}) {
		require.NoError(b.t, o.Err)
		sizes[o.Key] = o.Size
	}
	return sizes
}

// via returns a client of one replica, with an account's key.
func (f fleet) via(replica int, c customer) *client.Client {
	return must(client.New(client.Config{URL: f.cluster.Replicas[replica].URL(), APIKey: c.key}, client.WithRetryFor(0)))
}
