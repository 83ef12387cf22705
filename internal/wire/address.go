package wire

import "net/netip"

// Port is the TCP port on which the guest listens, at GuestAddr.
const Port = 1023

// Dir is the read-only folder that the host fills in each sandbox.
const Dir = "/run/amberbox"

// The files in Dir.
const (
	GuestFile = "guest"  // the guest's binary
	IDFile    = "id"     // the sandbox's id
	TokenFile = "token"  // what callers must present; fresh at each start and restore
	CAFile    = "ca.crt" // the authority under which the gateway ends TLS
)

// CAName starts the common name of the authority of every server's gateway.
const CAName = "Amberbox gateway CA "

// The two ends of every sandbox's link. They lie in the range that RFC 7335
// reserves for use within one host, so they shadow no real address.
var (
	GatewayAddr = netip.AddrFrom4([4]byte{192, 0, 0, 1}) // also the DNS server
	GuestAddr   = netip.AddrFrom4([4]byte{192, 0, 0, 2})
)
