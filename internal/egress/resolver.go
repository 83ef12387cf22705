package egress

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"
)

const (
	maxCached    = 512 // names, and addresses, that one gate remembers
	maxAddresses = 64  // of one name
	maxTTL       = time.Minute
	queryRounds  = 2 // times that each nameserver is tried
)

// nameservers are the upstream resolvers, in the order that they are tried.
type nameservers []netip.AddrPort

func findNameservers(configured string) (nameservers, error) {
	if configured != "" {
		server, err := parseNameserver(configured)
		if err != nil {
			return nil, fmt.Errorf("the egress resolver must be an address like 192.0.2.53 or 192.0.2.53:53, not %q", configured)
		}
		return nameservers{server}, nil
	}
	var servers nameservers
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if config != nil {
		for _, s := range config.Servers {
			if server, err := parseNameserver(s); err == nil {
				servers = append(servers, server)
			}
		}
	}
	if len(servers) == 0 { // as in the C library
		servers = nameservers{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), dnsPort)}
	}
	return servers, nil
}

func parseNameserver(s string) (netip.AddrPort, error) {
	if addr, err := netip.ParseAddr(s); err == nil {
		return netip.AddrPortFrom(addr, dnsPort), nil
	}
	return netip.ParseAddrPort(s)
}

// A resolver looks up names for one gate. Gates share no cache, so that no
// sandbox can tell what another has looked up. It judges nothing.
type resolver struct {
	servers nameservers
	queries *rate.Limiter

	mu     sync.Mutex
	byName map[string]resolution
	byAddr map[netip.Addr]string
}

type resolution struct {
	rcode   int
	addrs   []netip.Addr
	expires time.Time
}

func (r resolution) ttl() uint32 {
	return uint32(max(time.Until(r.expires), 0) / time.Second)
}

func newResolver(servers nameservers) *resolver {
	return &resolver{
		servers: servers,
		queries: rate.NewLimiter(queryRate, queryBurst),
		byName:  map[string]resolution{},
		byAddr:  map[netip.Addr]string{},
	}
}

// addresses returns the IPv4 addresses of name, of which there may be none.
func (r *resolver) addresses(ctx context.Context, name string) (resolution, error) {
	found := r.cached(name)
	if !time.Now().Before(found.expires) {
		answer, err := r.query(ctx, name, dns.TypeA)
		if err != nil {
			return resolution{}, err
		}
		found = resolutionOf(answer)
	}
	if len(found.addrs) > 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		remember(r.byName, name, found, maxCached)
		for _, addr := range found.addrs {
			remember(r.byAddr, addr, name, maxCached)
		}
	}
	return found, nil
}

func resolutionOf(answer *dns.Msg) resolution {
	found, ttl := resolution{rcode: answer.Rcode}, maxTTL
	for _, record := range answer.Answer {
		ttl = min(ttl, time.Duration(record.Header().Ttl)*time.Second)
		if a, ok := record.(*dns.A); ok && len(found.addrs) < maxAddresses {
			if addr, ok := netip.AddrFromSlice(a.A); ok {
				found.addrs = append(found.addrs, addr.Unmap())
			}
		}
	}
	found.expires = time.Now().Add(ttl)
	return found
}

func (r *resolver) cached(name string) resolution {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byName[name]
}

// resolved reports whether the last lookup of name gave addr.
func (r *resolver) resolved(name string, addr netip.Addr) bool {
	return slices.Contains(r.cached(name).addrs, addr)
}

// nameOf returns the name that last resolved to addr, or "".
func (r *resolver) nameOf(addr netip.Addr) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byAddr[addr]
}

// query returns the first answer that says whether name has such records.
func (r *resolver) query(ctx context.Context, name string, qtype uint16) (answer *dns.Msg, err error) {
	if !r.queries.Allow() {
		return nil, errQueryRate
	}
	for _, server := range slices.Repeat(r.servers, queryRounds) {
		query := new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype).SetEdns0(maxUDPReply, false)
		answer, err = exchange(ctx, "udp", server, query)
		if answer != nil && answer.Truncated {
			answer, err = exchange(ctx, "tcp", server, query)
		}
		switch {
		case err != nil:
		case answer.Rcode != dns.RcodeSuccess && answer.Rcode != dns.RcodeNameError:
			err = fmt.Errorf("the resolver answered %s", dns.RcodeToString[answer.Rcode])
		case len(answer.Question) != 1 || !strings.EqualFold(answer.Question[0].Name, query.Question[0].Name):
			err = errors.New("the resolver answered another question")
		default:
			return answer, nil
		}
	}
	return nil, err
}

func exchange(ctx context.Context, network string, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Net: network, Timeout: queryTimeout}
	conn, err := client.DialContext(ctx, server.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	answer, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return answer, err
}

// remember sets m[key], and forgets any one other entry if m is full.
func remember[K comparable, V any](m map[K]V, key K, value V, limit int) {
	if _, known := m[key]; !known && len(m) >= limit {
		for other := range m {
			delete(m, other)
			break
		}
	}
	m[key] = value
}
