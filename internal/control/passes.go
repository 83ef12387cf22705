package control

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/amberbox/amberbox/internal/store"
)

// A pass stands in for an API key for a while, as a link or a browser's session.
// Its record holds the key under the pass's secret, which only its holder has.

// MaxPasses is how many passes of one kind a key has. One more ends the oldest.
const MaxPasses = 32

// Pass is what a pass's secret opens.
type Pass struct {
	Key string
	// Token is a second secret, which the first does not give away to its holder.
	Token string
}

func passID(kind, secret string) string { return hashKey(kind + " " + secret) }

func passVault(secret string) (vault, error) {
	key := sha256.Sum256([]byte("pass " + secret))
	return newVault(key[:])
}

// IssuePass returns the secret of a new pass for the caller, who has shown key.
func (m *Manager) IssuePass(c Caller, key, kind string, life time.Duration) (secret string, _ Pass, _ error) {
	secret, p := rand.Text(), Pass{Key: key, Token: rand.Text()}
	v, err := passVault(secret)
	if err != nil {
		return "", p, err
	}
	record := store.Pass{
		Row: store.Row{ID: passID(kind, secret), CreatedAt: m.now()}, KeyID: c.key.ID, Kind: kind,
		Content: v.seal([]byte(p.Token + " " + p.Key)), ExpiresAt: store.At(m.clock.Now().Add(life)),
	}
	return secret, p, m.db.Write(store.Within(c.account.ID), func(tx *store.Tx) error {
		held, err := store.Passes.All(tx, store.Is("key_id", c.key.ID).Is("kind", kind))
		if len(held) >= MaxPasses {
			oldest := slices.MinFunc(held, func(a, b store.Pass) int { return cmp.Compare(a.Seq, b.Seq) })
			err = store.Passes.Delete(tx, store.Is("id", oldest.ID))
		}
		return errors.Join(err, store.Passes.Insert(tx, &record))
	})
}

// FindPass returns the pass that has a secret, or nil.
func (m *Manager) FindPass(kind, secret string) (*Pass, error) { return m.findPass(m.db, kind, secret) }

// SpendPass is like FindPass, and ends the pass.
func (m *Manager) SpendPass(kind, secret string) (p *Pass, err error) {
	if p, err = m.FindPass(kind, secret); p == nil { // so that a guess writes nothing
		return nil, err
	}
	id := passID(kind, secret)
	err = m.db.Write(store.Within(id), func(tx *store.Tx) (err error) {
		p, err = m.findPass(tx, kind, secret)
		return errors.Join(err, store.Passes.Delete(tx, store.Is("id", id)))
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (m *Manager) findPass(q store.Querier, kind, secret string) (*Pass, error) {
	record, err := store.Passes.Get(q, passID(kind, secret))
	if errors.Is(err, store.ErrNotFound) || record.ExpiresAt.Passed(m.now()) {
		return nil, nil
	}
	v, vaultErr := passVault(secret)
	if err := cmp.Or(err, vaultErr); err != nil {
		return nil, err
	}
	content, err := v.open(record.Content)
	if err != nil {
		return nil, err
	}
	token, key, _ := strings.Cut(string(content), " ")
	return &Pass{Key: key, Token: token}, nil
}
