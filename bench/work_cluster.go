package main

import (
	"fmt"
	"strconv"

	"github.com/amberbox/amberbox/internal/testbed"
	"github.com/amberbox/amberbox/internal/testbed/testcluster"
)

func clusterRows() []row {
	return []row{
		row{name: "Exec of `true` through a cluster's replica", peerName: "one host", target: addsUnder(2)}.paired(500,
			execOn(func(r *rig) platform { return r.cluster() }), execOn(func(r *rig) platform { return r.amberbox() })),
		{name: "Upload of a cluster's second snapshot, 1 GiB on disk and 1% changed", unit: "× the change", ours: secondUpload, target: under(1.2)},
		{name: "Placed create in a cluster of 1,000 nodes and 100,000 sandboxes", unit: "s per 1,000", ours: placeCreates, target: under(1)},
	}
}

// fleet is one replica and one node, with default settings.
type fleet struct {
	*amberbox
	node *testcluster.Node
}

func startCluster(r *rig) *fleet {
	c := must(testcluster.New())
	r.atExit(func() { check(c.Close()) })
	replica, node := must(c.AddReplica()), must(c.AddNode("node", must(testbed.NewServer())))
	check(c.Start())
	return &fleet{&amberbox{Server: replica.Server, rig: r, ctx: r.ctx}, node}
}

func (c *fleet) settle() {
	c.rig.await("the pool", func() error {
		if ready, wanted := must(c.node.Metric("amberbox_pool_ready")), must(c.node.Metric("amberbox_pool_wanted")); ready != wanted {
			return fmt.Errorf("%v of %v machines are ready", ready, wanted)
		}
		return nil
	})
}

func execOn(server func(*rig) platform) sampler {
	return func(r *rig, atEnd func(func())) func() float64 {
		p := server(r)
		id := p.create("")
		atEnd(func() { p.remove(id) })
		p.settle()
		return func() float64 { return timed(func() { command(p, id) }) }
	}
}

// changeScript overwrites 64 KiB in the middle of some files and adds as many, and prints how many bytes that was.
const changeScript = `
import os, random, sys
count, written = int(sys.argv[1]), 0
for i in random.sample(range(count), count // 125):
    with open(f"/workspace/{i // 100}/{i}", "r+b") as old, open(f"/workspace/{i // 100}/{random.random()}", "wb") as new:
        old.seek(16 << 10)
        written += old.write(os.urandom(64 << 10)) + new.write(os.urandom(64 << 10))
print(written, end="")`

// secondUpload divides what a node uploads for a snapshot by what was written since the last. Both are random bytes.
func secondUpload(r *rig) samples {
	c := r.cluster()
	id := filled(r, c)
	defer c.remove(id)
	defer c.removeSnapshot(c.snapshot(id))
	var snapshots []string
	defer func() {
		for _, s := range snapshots {
			c.removeSnapshot(s)
		}
	}()
	uploaded := func() float64 { return must(c.node.Metric("amberbox_uploaded_bytes_total")) }
	return repeat(5, func() float64 {
		written := must(strconv.Atoi(c.run(id, "python3", "-c", changeScript, strconv.Itoa(r.scale(10_000)))))
		before := uploaded()
		snapshots = append(snapshots, c.snapshot(id))
		return (uploaded() - before) / float64(written)
	})
}
