package cluster

import (
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/fault"
)

const (
	// maxKept is the largest body that is kept in case it has to be sent to another node.
	maxKept = 64 << 10
	// maxTries is how many nodes one request is offered to.
	maxTries = 8
	// maxOwners is how many sandboxes' nodes are remembered.
	maxOwners = 200_000
)

// ErrRelayed says that a request has been answered, so its door must write nothing.
var ErrRelayed = errors.New("another process has answered the request")

// Relay takes each request to where it can be served. A door calls it before it
// reads the body, and goes on only if it returns nil. On a replica it passes the
// request to a node, on a node it turns back what belongs to another, and the
// nil Relay of a single host does nothing.
type Relay struct {
	m     *control.Manager
	peers *Peers // nil on a node
	log   *slog.Logger

	mu     sync.Mutex
	owners map[string]string // by sandbox id, as last seen
}

// NewRelay returns the relay of a replica or, without peers, of a node.
func NewRelay(m *control.Manager, peers *Peers, log *slog.Logger) *Relay {
	return &Relay{m: m, peers: peers, log: log, owners: map[string]string{}}
}

// ToSandbox is for a request that is about one sandbox. The node authenticates it.
func (y *Relay) ToSandbox(w http.ResponseWriter, r *http.Request, id string) error {
	if y == nil {
		return nil
	} else if y.peers == nil {
		here, err := y.m.Receive(id)
		if err != nil {
			return err
		}
		return turnBackUnless(here, w, r)
	}
	t, err := y.newTrip(w, r)
	if err != nil {
		return err
	}
	if node := y.remembered(id); node != "" && t.kept != nil {
		if err := t.send(node); !errors.Is(err, errUndelivered) && !errors.Is(err, errLost) {
			return err
		}
		t.refused = nil
	}
	for range maxTries {
		node, wish, err := y.m.Locate(id)
		y.remember(id, node)
		switch {
		case err != nil, node == "" && wish == nil:
			return err
		case wish != nil:
			if node, err = y.peers.place(*wish, t.refused); errors.Is(err, control.ErrNoNode) {
				return nil // it can still be read and deleted
			} else if err != nil {
				return err
			}
		case len(t.refused) > 1 && !slices.ContainsFunc(t.refused, func(other string) bool { return other != node }):
			return errSilent
		}
		if err := t.send(node); errors.Is(err, errLost) {
			return nil
		} else if !errors.Is(err, errUndelivered) {
			return err
		}
	}
	return errSilent
}

// ToNode is for work that any suitable node can do for the holder of key. Want
// says what it is like, from the request's body if readsBody is set.
func (y *Relay) ToNode(w http.ResponseWriter, r *http.Request, key string, readsBody int64, want func(body []byte) apiv1.CreateSandbox) error {
	if y == nil {
		return nil
	} else if y.peers == nil {
		return turnBackUnless(y.m.Open(), w, r)
	}
	c, err := y.m.Identify(key)
	if fault.Is(err, apiv1.ErrUnauthorized) {
		return nil // the door says so in its own way
	} else if err != nil {
		return err
	}
	t := &trip{Relay: y, w: w, r: r}
	if readsBody > 0 {
		err = t.keep(readsBody + 1)
	} else {
		t, err = y.newTrip(w, r)
	}
	if err != nil {
		return err
	}
	return t.offer(y.m.WishFor(c, want(t.kept)))
}

// offer sends a request to the first suitable node that takes it.
func (t *trip) offer(wish control.Wish) error {
	for range maxTries {
		node, err := t.peers.place(wish, t.refused)
		if errors.Is(err, control.ErrNoNode) {
			break
		} else if err != nil {
			return err
		}
		if err := t.send(node); !errors.Is(err, errUndelivered) && !errors.Is(err, errLost) {
			return err
		}
	}
	return nil // the manager replays what it can, and refuses the rest
}

func turnBackUnless(here bool, w http.ResponseWriter, r *http.Request) error {
	if here {
		return nil
	}
	misdirect(w, r)
	return ErrRelayed
}

func (y *Relay) remembered(id string) string {
	y.mu.Lock()
	defer y.mu.Unlock()
	return y.owners[id]
}

func (y *Relay) remember(id, node string) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if len(y.owners) >= maxOwners {
		clear(y.owners)
	}
	if delete(y.owners, id); node != "" {
		y.owners[id] = node
	}
}
