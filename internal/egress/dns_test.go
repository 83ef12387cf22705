package egress

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/testnet"
)

func TestLookupsUnderAllowList(t *testing.T) {
	for _, network := range []string{"udp", "tcp"} {
		a, b := newHost(t, nil), newHost(t, nil)
		g := newGuest(t, allow(https(a)))
		ask := func(name string, qtype uint16) *dns.Msg {
			query := new(dns.Msg).SetQuestion(name+".", qtype).SetEdns0(4096, true)
			query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: dns.EDNS0LOCALSTART, Data: []byte("smuggled")}}
			reply, err := g.exchange(network, query)
			require.NoError(t, err)
			return reply
		}
		require.Equal(t, a.Addr.String(), ask(strings.ToUpper(a.Name), dns.TypeA).Answer[0].(*dns.A).A.String())
		for _, qtype := range []uint16{dns.TypeAAAA, dns.TypeTXT, dns.TypeHTTPS, 54321} {
			reply := ask(a.Name, qtype)
			require.Equal(t, dns.RcodeSuccess, reply.Rcode)
			require.Empty(t, reply.Answer)
		}
		for _, name := range []string{b.Name, "data." + a.Name, `x\.` + a.Name} {
			require.Equal(t, dns.RcodeNameError, ask(name, dns.TypeA).Rcode)
		}
		require.Equal(t, []testnet.Query{{Name: a.Name, Type: dns.TypeA}}, world.Queries(a.Name))
		require.Empty(t, world.Queries(b.Name))
		require.Equal(t, apiv1.Egress{Protocol: "dns", Host: b.Name, Reason: noHostRule}, g.refusal(noHostRule))
		g.refused(network, world.Resolver)
	}
}

func TestLookupsUnderAllowAll(t *testing.T) {
	h, g := newHost(t, nil), newGuest(t, allowAll)
	require.Len(t, g.lookup(h.Name, dns.TypeTXT).Answer, 1)
	require.Empty(t, g.lookup(h.Name, dns.TypeAAAA).Answer)
	require.Equal(t, dns.RcodeNameError, g.lookup("missing."+h.Name, dns.TypeA).Rcode)
	require.Len(t, world.Queries(h.Name), 2)
}

func TestLongAnswer(t *testing.T) {
	var addrs []netip.Addr
	for addr := world.Local; len(addrs) < 100; addr = addr.Next() {
		addrs = append(addrs, addr)
	}
	world.Point("many.example.test", addrs...)
	g := newGuest(t, allowAll)
	require.True(t, g.lookup("many.example.test", dns.TypeA).Truncated)
	reply, err := g.exchange("tcp", new(dns.Msg).SetQuestion("many.example.test.", dns.TypeA))
	require.NoError(t, err)
	require.Len(t, reply.Answer, maxAddresses)
}

func TestResolverDown(t *testing.T) {
	h := newHost(t, nil)
	g := guestOf(t, newGateway(t, func(c *Config) { c.Resolver = h.Addr.String() }))
	g.bind(allow(https(h)))
	require.Equal(t, dns.RcodeServerFailure, g.lookup(h.Name, dns.TypeA).Rcode)
	_, err := g.dialTLS(h, h.Name)
	requireRefused(t, err)
	g.refusal(string(errUnresolved))
	require.Zero(t, h.Contacts())
}
