package main

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/testnet"
)

// An internet has one mock host, which serves a large download.
type internet struct {
	*testnet.World
	host *testnet.Host
}

func startInternet(r *rig) *internet {
	world := must(testnet.New())
	r.atExit(func() { check(world.Close()) })
	return &internet{world, must(world.Host("files.test", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(r.scale(gib)))
		_, _ = io.CopyN(w, new(noise), int64(r.scale(gib))) // The client notices a short body.
	})))}
}

// A visit is work in a sandbox against the mock host, which it finds at
// address. The sandbox times it, so that starting the command is left out.
type visit func(r *rig, p runner, id, address string) func() float64

// parseSamples reads the seconds that a guest has printed.
func parseSamples(output string) (taken samples) {
	for field := range strings.FieldsSeq(output) {
		taken = append(taken, 1000*must(strconv.ParseFloat(field, 64)))
	}
	expect(len(taken) > 0, "the sandbox printed no time")
	return taken
}

func fetch(r *rig, p runner, id, address string) func() float64 {
	return func() float64 {
		return parseSamples(p.run(id, "curl", "--silent", "--show-error", "--fail", "--insecure", "--http1.1",
			"--output", "/dev/null", "--write-out", "%{time_total}", "--connect-to", "::"+address+":", "https://"+r.internet().host.Name))[0]
	}
}

// connectScript pauses between connections, to time them apart and stay below the gateway's rate cap.
const connectScript = `
import socket, ssl, sys, time
name, address, count = sys.argv[1], socket.gethostbyname(sys.argv[2]), int(sys.argv[3])
tls = ssl._create_unverified_context()
for _ in range(count):
    start = time.perf_counter()
    with tls.wrap_socket(socket.create_connection((address, 443)), server_hostname=name):
        print(time.perf_counter() - start)
    time.sleep(0.01)`

// connect times TCP's and TLS's handshakes together, since the gateway dials
// out only once it has read the server's name.
func connect(r *rig, p runner, id, address string) func() float64 {
	var batch samples
	return func() float64 {
		if len(batch) == 0 {
			batch = parseSamples(p.run(id, "python3", "-c", connectScript, r.internet().host.Name, address, "25"))
		}
		sample := batch[0]
		batch = batch[1:]
		return sample
	}
}

func throughGateway(work visit) sampler {
	return func(r *rig, atEnd func(func())) func() float64 {
		a, name := r.amberbox(), r.internet().host.Name
		var req apiv1.CreateSandbox
		req.NetworkPolicy = &apiv1.NetworkPolicy{Type: apiv1.AllowList, Rules: []apiv1.Rule{{Host: name}}}
		id := must(a.CreateSandbox(a.ctx, req)).ID
		atEnd(func() { a.remove(id) })
		a.settle()
		return work(r, a, id, name)
	}
}

// overVeth wires a bare sandbox straight into the mock host's namespace.
func overVeth(work visit) sampler {
	return func(r *rig, atEnd func(func())) func() float64 {
		g, world := r.gvisor(), r.internet()
		outer, inner := netip.MustParsePrefix("192.0.2.1/30"), netip.MustParsePrefix("192.0.2.2/30")
		ns := must(testnet.NewNamespace())
		atEnd(func() { _ = ns.Close() })
		veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0", PeerNamespace: netlink.NsFd(ns.FD()), PeerTxQLen: -1}
		veth.Name = "bare"
		check(world.Do(func() error { return netlink.LinkAdd(veth) }))
		atEnd(func() { check(world.Do(func() error { return netlink.LinkDel(veth) })) })
		check(world.Do(func() error { return testnet.AddAddress(veth.Name, outer) }))
		check(ns.Do(func() error { return testnet.AddAddress(veth.PeerName, inner) }))
		check(ns.Do(func() error { return netlink.RouteAdd(&netlink.Route{Gw: outer.Addr().AsSlice()}) }))

		id := g.start(g.bundle(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.FD()), "sleep", "infinity"), "run")
		atEnd(func() { g.remove(id) })
		return work(r, g, id, world.host.Addr.String())
	}
}
