package link

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/wire"
)

// ProxyPort is the port of 127.0.0.1, inside a link, whose transparent TCP and
// UDP sockets receive all that the guest sends beyond the gateway.
const ProxyPort = 15001

// intercept loads this ruleset into the calling thread's namespace:
//
//	chain prerouting { policy drop
//		iifname "gateway" ip daddr $GATEWAY accept
//		iifname "gateway" meta l4proto tcp tproxy to 127.0.0.1:$PROXY accept
//		iifname "gateway" meta l4proto udp tproxy to 127.0.0.1:$PROXY accept
//		iifname "gateway" meta l4proto { tcp, udp } accept
//	}
//
// The last rule is reached only when nothing listens; the kernel then refuses
// the packet at once, as it would for any closed local port.
func intercept() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "amberbox"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "prerouting", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
		Policy: new(nftables.ChainPolicyDrop),
	})
	accept := func(match ...expr.Any) {
		exprs := []expr.Any{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}, equals([]byte(gatewayDevice + "\x00"))}
		exprs = append(append(exprs, match...), &expr.Verdict{Kind: expr.VerdictAccept})
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: exprs})
	}

	const destinationOffset = 16
	accept(&expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: destinationOffset, Len: 4, DestRegister: 1},
		equals(wire.GatewayAddr.AsSlice()))
	protocol := &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}
	for _, p := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		accept(protocol, equals([]byte{p}),
			&expr.Immediate{Register: 1, Data: []byte{127, 0, 0, 1}},
			&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, ProxyPort)},
			&expr.TProxy{Family: unix.NFPROTO_IPV4, TableFamily: unix.NFPROTO_IPV4, RegAddr: 1, RegPort: 2})
		accept(protocol, equals([]byte{p}))
	}
	return conn.Flush()
}

func equals(value []byte) expr.Any {
	return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}
}
