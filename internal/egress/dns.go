package egress

import (
	"errors"
	"io"
	"net"
	"time"

	"github.com/miekg/dns"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/policy"
)

const (
	dnsPort     = 53
	maxUDPReply = 1232 // bytes, as DNS Flag Day 2020 advises
	maxQuery    = 1232
)

const errNotAName policy.Refusal = "the query is not for a host name"

// answerDatagram answers a query over UDP, in the background.
func (g *Gate) answerDatagram(conn *net.UDPConn, d datagram) {
	query := parseQuery(d.payload)
	if query == nil {
		return
	}
	size, guest := dns.MinMsgSize, d.from
	if opt := query.IsEdns0(); opt != nil {
		size = min(int(opt.UDPSize()), maxUDPReply)
	}
	g.tasks.Go(func() {
		reply := g.answer(query)
		reply.Truncate(size)
		if packet, err := reply.Pack(); err == nil {
			_, _ = conn.WriteToUDPAddrPort(packet, guest)
		}
	})
}

// serveDNS answers the queries on one TCP connection.
func (f *flow) serveDNS(guest *net.TCPConn) error {
	conn, packet := dns.Conn{Conn: guest}, make([]byte, maxQuery)
	for {
		_ = guest.SetReadDeadline(time.Now().Add(dnsIdleTimeout))
		n, err := conn.Read(packet)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		query := parseQuery(packet[:n])
		if query == nil {
			return errNotAName
		}
		if err := f.gate.intake.Wait(f.ctx); err != nil {
			return err
		}
		reply := f.gate.answer(query)
		_ = guest.SetWriteDeadline(time.Now().Add(dnsIdleTimeout))
		if err := conn.WriteMsg(reply); err != nil {
			return err
		}
	}
}

// parseQuery returns nil for anything but a query with one question.
func parseQuery(packet []byte) *dns.Msg {
	var query dns.Msg
	if len(packet) > maxQuery || query.Unpack(packet) != nil ||
		query.Response || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return nil
	}
	return &query
}

// answer returns the reply to a query. Nothing of the query goes upstream but
// its name, in lower case, and its type.
func (g *Gate) answer(query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	reply.RecursionAvailable = true
	question := query.Question[0]
	if f, err := g.begin(lookups, apiv1.Egress{Protocol: "dns", Host: policy.Name(question.Name)}); err == nil {
		f.end(f.lookUp(question, reply))
	}
	return reply
}

// lookUp fills in a reply that so far says "server failure".
func (f *flow) lookUp(q dns.Question, reply *dns.Msg) error {
	name := f.entry.Host
	err := error(errNotAName)
	if name != "" && q.Qclass == dns.ClassINET {
		err = f.admit(func(rules *ruleset) error { return rules.Lookup(name) })
	}
	if err != nil {
		reply.Rcode = dns.RcodeNameError // the one failure that clients do not retry
		return err
	}

	if q.Qtype == dns.TypeA {
		found, err := f.gate.names.addresses(f.ctx, name)
		if err != nil {
			return err
		}
		reply.Rcode = found.rcode
		header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: found.ttl()}
		for _, addr := range found.addrs {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		}
	} else if q.Qtype == dns.TypeAAAA || f.admit((*ruleset).LookupAny) != nil {
		// Guests have no IPv6, and under an allow_list the type would be a side channel.
		reply.Rcode = dns.RcodeSuccess
	} else {
		answer, err := f.gate.names.query(f.ctx, name, q.Qtype)
		if err != nil {
			return err
		}
		reply.Rcode, reply.Answer = answer.Rcode, answer.Answer
	}
	if len(reply.Answer) > 0 {
		f.allowed()
	}
	return nil
}
