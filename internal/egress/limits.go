package egress

import (
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/internal/policy"
)

// What one sandbox may do in a second, and in a burst.
const (
	dialRate, dialBurst     = 500, 2000  // connections and UDP flows to the outside
	queryRate, queryBurst   = 500, 2000  // queries to the resolver
	icmpRate, icmpBurst     = 100, 100   // refusals of UDP that the guest is told of
	intakeRate, intakeBurst = 5000, 5000 // of all that a gate reads, refused or not; the rest queues
)

const (
	handshakeTimeout = 30 * time.Second // for a ClientHello, a TLS handshake or a request's header
	speakFirstWait   = 3 * time.Second  // until a silent guest is taken to expect a greeting
	dialTimeout      = 15 * time.Second // for one address
	queryTimeout     = 2 * time.Second  // for one nameserver
	httpIdleTimeout  = 5 * time.Minute  // between requests that the gateway reads
	udpIdleTimeout   = time.Minute
	dnsIdleTimeout   = 5 * time.Second // of a UDP flow to port 53, or a TCP connection to the gate's

	maxHead = 256 << 10 // bytes of a ClientHello with its record headers, or of a request's header
)

const (
	errDialRate  policy.Refusal = "the sandbox opens connections too fast"
	errQueryRate policy.Refusal = "the sandbox looks up names too fast"
	errBusy      policy.Refusal = "the gateway has no room for more connections"
)

// A class is a kind of flow, of which one sandbox may have only so many.
type class struct {
	limit       int
	descriptors int64 // that one flow may hold
	full        policy.Refusal
}

var (
	// A connection holds two sockets, and a pipe to splice through each way.
	connections = &class{limit: 512, descriptors: 6, full: "the sandbox has too many open connections"}
	udpFlows    = &class{limit: 256, descriptors: 2, full: "the sandbox has too many open UDP flows"}
	lookups     = &class{limit: 256, descriptors: 1, full: "the sandbox has too many lookups under way"}
)

// modestFlows is how many flows a sandbox may have and still draw on the
// budget's reserve.
const modestFlows = 16

// A budget keeps all flows together within half of the process's descriptors.
// Its last quarter is a reserve, so that greedy sandboxes cannot shut out the rest.
type budget struct {
	total int64
	used  atomic.Int64
}

func newBudget() (*budget, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return nil, fmt.Errorf("read the limit of open files: %w", err)
	}
	return &budget{total: int64(limit.Cur / 2)}, nil
}

func (b *budget) take(n int64, modest bool) bool {
	limit := b.total
	if !modest {
		limit -= b.total / 4
	}
	if b.used.Add(n) > limit {
		b.give(n)
		return false
	}
	return true
}

func (b *budget) give(n int64) { b.used.Add(-n) }
