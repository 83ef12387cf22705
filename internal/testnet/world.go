// Package testnet is a small internet for tests and benchmarks: a network
// namespace with a resolver, a CA and mock hosts, joined by a veth to a
// namespace that has no uplink.
package testnet

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

const maxWorlds = 128 // at a time: the /22s of 198.18.0.0/15

var (
	loopback = &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	worlds   atomic.Uint32
)

// World is one mock internet. Each of a process's worlds has its own range.
type World struct {
	Range    netip.Prefix   // holds all of the addresses below, and the hosts'
	Local    netip.Addr     // the caller's own address
	Resolver netip.AddrPort // serves UDP and TCP
	CA       *CA            // signs for the hosts

	ns *Namespace

	mu      sync.Mutex
	last    netip.Addr
	names   map[string][]netip.Addr
	queries []Query
	closers []io.Closer
}

// New makes a world and joins it to the caller's namespace, which must have no
// default route: that keeps tests off a real host's network.
func New() (*World, error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Gw != nil }) {
		return nil, errors.New("testnet: this network namespace has an uplink; call testbed.Isolate first")
	}
	number := worlds.Add(1) % maxWorlds
	base := netip.AddrFrom4([4]byte{198, 18 + byte(number>>6), byte(number << 2), 0}) // RFC 2544
	w := &World{Range: netip.PrefixFrom(base, 22), Local: base.Next(), last: base.Next(), names: map[string][]netip.Addr{}}
	if w.CA, err = NewCA(); err != nil {
		return nil, err
	}
	if w.ns, err = NewNamespace(); err != nil {
		return nil, err
	}
	w.onClose(w.ns)
	if err = w.join(fmt.Sprintf("world%d", number)); err == nil {
		err = w.startResolver()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("testnet: %w", err), w.Close())
	}
	return w, nil
}

const worldDevice = "uplink"

func (w *World) join(device string) error {
	// A closed UDP port is to say so every time.
	if err := w.Do(func() error { return os.WriteFile("/proc/sys/net/ipv4/icmp_ratemask", []byte("0"), 0) }); err != nil {
		return err
	}
	veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: worldDevice, PeerNamespace: netlink.NsFd(w.ns.FD()), PeerTxQLen: -1}
	veth.Name = device
	if err := netlink.LinkAdd(veth); err != nil {
		return err
	}
	w.onClose(closerFunc(func() error { return netlink.LinkDel(veth) }))
	return AddAddress(device, netip.PrefixFrom(w.Local, w.Range.Bits()))
}

// NewAddress gives the world one more address, on which nothing listens yet.
func (w *World) NewAddress() (netip.Addr, error) {
	addr, err := w.nextAddress()
	if err != nil {
		return addr, err
	}
	return addr, w.Do(func() error { return AddAddress(worldDevice, netip.PrefixFrom(addr, w.Range.Bits())) })
}

func (w *World) nextAddress() (netip.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.last = w.last.Next(); !w.Range.Contains(w.last.Next()) {
		return w.last, errors.New("testnet: the world has no more addresses")
	}
	return w.last, nil
}

// Admit joins another namespace to the world, by a link of its own.
func (w *World) Admit(n *Namespace) error {
	addr, err := w.nextAddress()
	if err != nil {
		return err
	}
	return w.Do(func() error {
		link, err := n.Plug("world", netip.PrefixFrom(addr, w.Range.Bits()))
		if err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: netlink.NewIPNet(addr.AsSlice())})
	})
}

// Do runs f on a thread inside the world.
func (w *World) Do(f func() error) error { return w.ns.Do(f) }

// Close stops the world's servers and removes it.
func (w *World) Close() error {
	w.mu.Lock()
	closers := w.closers
	w.closers = nil
	w.mu.Unlock()
	var errs []error
	for _, c := range slices.Backward(closers) {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}

func (w *World) onClose(c io.Closer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closers = append(w.closers, c)
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }

// AddAddress gives a device of the calling thread's namespace an address, and brings it up.
func AddAddress(device string, prefix netip.Prefix) error {
	link, err := netlink.LinkByName(device)
	if err != nil {
		return err
	}
	addr, err := netlink.ParseAddr(prefix.String())
	if err != nil {
		return err
	}
	return errors.Join(netlink.AddrAdd(link, addr), netlink.LinkSetUp(link))
}

// Namespace is a network namespace with nothing but loopback.
type Namespace struct{ handle netns.NsHandle }

// NewNamespace makes a namespace.
func NewNamespace() (*Namespace, error) {
	var n Namespace
	return &n, away(func() (err error) {
		if n.handle, err = netns.New(); err != nil {
			return err
		}
		return netlink.LinkSetUp(loopback)
	})
}

// FD names the namespace to netlink.
func (n *Namespace) FD() int { return int(n.handle) }

// Do runs f on a thread inside the namespace. Sockets that f opens stay there.
func (n *Namespace) Do(f func() error) error {
	return away(func() error {
		if err := netns.Set(n.handle); err != nil {
			return err
		}
		return f()
	})
}

// Plug gives the namespace a device with an address, and returns its other end, which is in the calling thread's namespace.
func (n *Namespace) Plug(device string, prefix netip.Prefix) (netlink.Link, error) {
	veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: device, PeerNamespace: netlink.NsFd(n.FD()), PeerTxQLen: -1}
	veth.Name = fmt.Sprintf("to%x", prefix.Addr().AsSlice())
	if err := netlink.LinkAdd(veth); err != nil {
		return nil, err
	}
	return veth, errors.Join(netlink.LinkSetUp(veth), n.Do(func() error { return AddAddress(device, prefix) }))
}

// Close gives up the namespace.
func (n *Namespace) Close() error { return n.handle.Close() }

// away lets f take its thread to another namespace, and brings the thread back.
func away(f func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	err = f()
	if stranded := netns.Set(home); stranded != nil {
		return stranded
	}
	runtime.UnlockOSThread()
	return err
}
