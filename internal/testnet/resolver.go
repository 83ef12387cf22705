package testnet

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// Query is a question that reached the resolver.
type Query struct {
	Name    string // as it was spelt, without the last dot
	Type    uint16
	Options int // of EDNS
}

// Point makes name resolve to addrs. It also gets a TXT record.
func (w *World) Point(name string, addrs ...netip.Addr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.names[name] = addrs
}

// Queries returns the questions so far for name and its subdomains.
func (w *World) Queries(name string) []Query {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.queries), func(q Query) bool { return !dns.IsSubDomain(name+".", q.Name+".") })
}

func (w *World) startResolver() error {
	addr, err := w.NewAddress()
	if err != nil {
		return err
	}
	w.Resolver = netip.AddrPortFrom(addr, 53)
	udp, err := w.listenUDP(w.Resolver)
	if err != nil {
		return err
	}
	tcp, err := w.Listen(w.Resolver)
	if err != nil {
		return err
	}
	go func() { _ = dns.ActivateAndServe(nil, udp, dns.HandlerFunc(w.resolve)) }()
	go func() { _ = dns.ActivateAndServe(tcp, nil, dns.HandlerFunc(w.resolve)) }()
	return nil
}

func (w *World) resolve(out dns.ResponseWriter, query *dns.Msg) {
	q := query.Question[0]
	seen, size := Query{Name: strings.TrimSuffix(q.Name, "."), Type: q.Qtype}, dns.MinMsgSize
	if opt := query.IsEdns0(); opt != nil {
		seen.Options, size = len(opt.Option), int(opt.UDPSize())
	}
	w.mu.Lock()
	w.queries = append(w.queries, seen)
	addrs, known := w.names[strings.ToLower(seen.Name)]
	w.mu.Unlock()

	reply := new(dns.Msg).SetReply(query)
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: 30}
	switch {
	case !known:
		reply.Rcode = dns.RcodeNameError
	case q.Qtype == dns.TypeTXT:
		reply.Answer = []dns.RR{&dns.TXT{Hdr: header, Txt: []string{"testnet"}}}
	case q.Qtype == dns.TypeA:
		for _, addr := range addrs {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		}
	}
	if _, isUDP := out.RemoteAddr().(*net.UDPAddr); isUDP {
		reply.Truncate(size)
	}
	_ = out.WriteMsg(reply)
}
