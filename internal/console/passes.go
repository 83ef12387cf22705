package console

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"sync"
	"time"
)

const (
	linkLife    = 2 * time.Minute
	sessionLife = 12 * time.Hour
	// maxPasses is how many links, and how many sessions, one key has. One more ends the oldest.
	maxPasses = 32
)

// A pass stands in for an API key for a while: it is a sign-in link or a
// session. The key is checked at each use, so a pass has its rights and ends with it.
type pass struct {
	key string
	// csrf is the token that a session sends with each change. No page holds it:
	// browsers show a cookie to every port of a host, and the cookie must not be enough.
	csrf string
	// life ends when the pass expires, or at end.
	life context.Context
	end  context.CancelFunc
}

// passes are held in memory only, so a restart signs everyone out.
type passes struct {
	life time.Duration

	mu       sync.Mutex
	bySecret map[[sha256.Size]byte]*pass
	byKey    map[string][]*pass // oldest first
}

func newPasses(life time.Duration) *passes {
	return &passes{life: life, bySecret: map[[sha256.Size]byte]*pass{}, byKey: map[string][]*pass{}}
}

// issue returns the secret of a new pass, and its token.
func (ps *passes) issue(key string) (secret, csrf string) {
	secret = rand.Text()
	hash := sha256.Sum256([]byte(secret))
	p := &pass{key: key, csrf: rand.Text()}
	p.life, p.end = context.WithTimeout(context.Background(), ps.life)

	ps.mu.Lock()
	defer ps.mu.Unlock()
	held := append(ps.byKey[key], p)
	if len(held) > maxPasses {
		held[0].end()
		held = held[1:]
	}
	ps.bySecret[hash], ps.byKey[key] = p, held
	context.AfterFunc(p.life, func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		delete(ps.bySecret, hash)
		if ps.byKey[key] = slices.DeleteFunc(ps.byKey[key], func(other *pass) bool { return other == p }); len(ps.byKey[key]) == 0 {
			delete(ps.byKey, key)
		}
	})
	return secret, p.csrf
}

// find returns the pass that has a secret, or nil.
func (ps *passes) find(secret string) *pass {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.findLocked(secret)
}

// spend is like find, and ends the pass.
func (ps *passes) spend(secret string) *pass {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.findLocked(secret)
	if p != nil {
		p.end()
	}
	return p
}

func (ps *passes) findLocked(secret string) *pass {
	if p := ps.bySecret[sha256.Sum256([]byte(secret))]; p != nil && p.life.Err() == nil {
		return p
	}
	return nil
}
