package control

import (
	"context"
	"crypto/subtle"
	"errors"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
	"github.com/amberbox/amberbox/internal/store"
)

// A token stands in for one key, towards one sandbox and for one purpose. It is
// the key's id and a signature, so it is stored nowhere, can do no more than
// the key, and ends with the key or the sandbox.

// Purpose is what a token opens.
type Purpose string

// The purposes of tokens.
const (
	ForGuest        Purpose = "guest"         // commands, files and ports
	ForPorts        Purpose = "ports"         // ports, unless they are private
	ForPrivatePorts Purpose = "private ports" // ports
)

// maxTokenHolders is how many of a sandbox's latest keys a TokenFinder tries.
const maxTokenHolders = 32

var errBadToken = fault.New(apiv1.ErrUnauthorized, "the sandbox's access token is missing or wrong, or its API key was revoked; connect to the sandbox again")

// Token returns the caller's token. It is lower case, and fits in a DNS label.
func (m *Manager) Token(c Caller, sandboxID string, p Purpose) string {
	return m.token(c.key.ID, sandboxID, p)
}

func (m *Manager) token(keyID, sandboxID string, p Purpose) string {
	return strings.TrimPrefix(keyID, "key_") + m.vault.sign(keyID+" "+sandboxID+" "+string(p))
}

// AuthenticateToken returns the caller whose token it is, to be used on that
// sandbox alone. Unless it is a visit to a port, which anyone may be making, it
// counts one request against the caller's rate limit.
func (m *Manager) AuthenticateToken(sandboxID string, p Purpose, token string) (Caller, error) {
	keyID := "key_" + token[:max(len(token)-signatureLength, 0)]
	if subtle.ConstantTimeCompare([]byte(token), []byte(m.token(keyID, sandboxID, p))) != 1 {
		return Caller{}, errBadToken
	}
	key, err := store.Keys.Get(m.db, keyID)
	if errors.Is(err, store.ErrNotFound) {
		return Caller{}, errBadToken
	} else if err != nil {
		return Caller{}, err
	}
	account, err := store.Accounts.Get(m.db, key.AccountID)
	if err == nil && p == ForGuest {
		err = m.throttle(key.ID, m.plans[account.Plan])
	}
	return Caller{key: key, account: account}, err
}

// ShareToken lets a TokenFinder find the caller's token of a sandbox.
func (m *Manager) ShareToken(c Caller, id string) error {
	sb, err := findSandbox(m.db, c, id)
	if err != nil || strings.Contains(sb.TokenKeys, c.key.ID) {
		return err
	}
	return m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) error {
		_, err := store.Sandboxes.Update(tx, id, func(sb *store.Sandbox) error {
			if holders := append(strings.Fields(sb.TokenKeys), c.key.ID); !ended(*sb) {
				sb.TokenKeys = strings.Join(holders[max(len(holders)-maxTokenHolders, 0):], " ")
			}
			return nil
		})
		return err
	})
}

// maxWaitingSearches is how many searches of one kind may wait for their turn.
const maxWaitingSearches = 256

// A TokenFinder serves requests that prove to have a token and do not say
// whose. Anyone can send one, so its searches take turns.
type TokenFinder struct {
	m *Manager
	// Suspended sandboxes are many, and must not hold up the search of the others.
	awake, suspended turns
}

// NewTokenFinder returns a finder with turns of its own.
func (m *Manager) NewTokenFinder() *TokenFinder {
	return &TokenFinder{m: m, awake: newTurns(2, maxWaitingSearches), suspended: newTurns(1, maxWaitingSearches)}
}

// Find returns the shared ForGuest token that matches, and its sandbox. The
// token is empty if there is none.
func (f *TokenFinder) Find(ctx context.Context, matches func(token string) bool) (sandboxID, token string, err error) {
	sandboxID, token, err = f.search(ctx, f.awake, matches, apiv1.Running, apiv1.Suspending, apiv1.Resuming)
	if token != "" || err != nil {
		return sandboxID, token, err
	}
	return f.search(ctx, f.suspended, matches, apiv1.Suspended)
}

func (f *TokenFinder) search(ctx context.Context, t turns, matches func(string) bool, statuses ...apiv1.Status) (sandboxID, token string, _ error) {
	done, err := t.take(ctx)
	if err != nil {
		return "", "", err
	}
	defer done()
	for _, status := range statuses {
		all, err := store.HoldersOfTokens(f.m.db, string(status))
		if err != nil {
			return "", "", err
		}
		for _, holders := range all {
			if err := ctx.Err(); err != nil {
				return "", "", err
			}
			for keyID := range strings.FieldsSeq(holders.KeyIDs) {
				if token := f.m.token(keyID, holders.SandboxID, ForGuest); matches(token) {
					return holders.SandboxID, token, nil
				}
			}
		}
	}
	return "", "", nil
}
