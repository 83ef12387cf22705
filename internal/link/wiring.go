package link

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/wire"
)

// The two ends of the veth. gVisor takes every interface that has an address,
// so the gateway's end has none: a route makes every address local instead.
const (
	GuestDevice   = "eth0"
	gatewayDevice = "gateway"
)

// Every link has the same hardware addresses, so a restored guest finds its
// network as it left it.
var (
	guestMAC   = net.HardwareAddr{0x02, 0xab, 0, 0, 0, 0x02}
	gatewayMAC = net.HardwareAddr{0x02, 0xab, 0, 0, 0, 0x01}
)

// sysctls override what a new namespace copies from the host.
var sysctls = [][2]string{
	{"ipv4/ip_forward", "0"},
	{"ipv4/conf/all/rp_filter", "0"},
	{"ipv4/conf/default/rp_filter", "0"},
	{"ipv4/icmp_ratemask", "0"},
	{"ipv6/conf/default/disable_ipv6", "1"},
}

// wireUp configures the calling thread's new namespace.
func wireUp() error {
	for _, s := range sysctls {
		// A kernel without IPv6 has nothing to disable.
		if err := os.WriteFile("/proc/sys/net/"+s[0], []byte(s[1]), 0); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	if err := intercept(); err != nil {
		return fmt.Errorf("load nftables rules (the kernel needs nft_tproxy): %w", err)
	}

	h, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer h.Close()
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	gateway := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: GuestDevice, PeerHardwareAddr: guestMAC, PeerTxQLen: -1}
	gateway.Name, gateway.HardwareAddr = gatewayDevice, gatewayMAC
	if err := h.LinkAdd(gateway); err != nil {
		return fmt.Errorf("add veth: %w", err)
	}
	guest, err := h.LinkByName(GuestDevice)
	if err != nil {
		return err
	}
	guestIP, gatewayIP := net.IP(wire.GuestAddr.AsSlice()), net.IP(wire.GatewayAddr.AsSlice())
	return errors.Join(
		h.LinkSetUp(lo),
		h.LinkSetUp(gateway),
		h.LinkSetUp(guest),

		// gVisor copies these three into the guest and removes them here.
		h.AddrAdd(guest, &netlink.Addr{IPNet: subnet(wire.GuestAddr, 30)}),
		h.RouteAdd(&netlink.Route{LinkIndex: guest.Attrs().Index, Gw: gatewayIP}),
		h.NeighAdd(&netlink.Neigh{LinkIndex: guest.Attrs().Index, State: netlink.NUD_PERMANENT, IP: gatewayIP, HardwareAddr: gatewayMAC}),

		h.RouteAdd(local(lo, subnet(wire.GatewayAddr, 32))),
		h.RouteAdd(local(lo, subnet(netip.IPv4Unspecified(), 0))),
		h.RouteAdd(&netlink.Route{
			LinkIndex: gateway.Index, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_LINK,
			Dst: subnet(wire.GuestAddr, 32), Src: gatewayIP, Priority: 1,
		}),
		h.NeighAdd(&netlink.Neigh{LinkIndex: gateway.Index, State: netlink.NUD_PERMANENT, IP: guestIP, HardwareAddr: guestMAC}),
	)
}

func local(lo netlink.Link, dst *net.IPNet) *netlink.Route {
	return &netlink.Route{LinkIndex: lo.Attrs().Index, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Dst: dst}
}

func subnet(addr netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, 32)}
}
