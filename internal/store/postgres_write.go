package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"
)

// ErrFenced is returned for the writes of a node that has been declared lost.
var ErrFenced = errors.New("this node's lease is over")

// errAgain marks a transaction that is known to have had no effect.
var errAgain = errors.New("the transaction was cut short")

// begin takes a transaction's locks and leaves its token. A writer that is cut
// off must not keep its locks, so the server ends one that falls silent.
const begin = `
	WITH mark AS (INSERT INTO commits (slot, token, used_at) VALUES (?, ?, ?)
		ON CONFLICT (slot) DO UPDATE SET token = excluded.token, used_at = excluded.used_at)
	SELECT set_config('idle_in_transaction_session_timeout', '10s', true) <> '' AND `

func (s Scope) locks() (query string, args []any) {
	if s.names == nil && s.table == "" {
		return "pg_advisory_xact_lock(0)::text = ''", nil
	}
	names := "SELECT unnest(?::text[])"
	if s.table != "" {
		names = "SELECT account_id FROM " + s.table + " WHERE id = ANY(?)"
	}
	return `pg_advisory_xact_lock_shared(0)::text = '' AND 0 <= (SELECT count(pg_advisory_xact_lock(hash)) FROM (
		SELECT DISTINCT hashtextextended(name, 0) AS hash FROM (` + names + `) names (name) ORDER BY 1) hashes)`, []any{s.names}
}

func (p *postgres) write(scope Scope, f func(Querier) error) error {
	slot, doubt := "", "" // doubt is the token of a commit whose answer was lost
	defer func() {
		if slot != "" {
			p.slots <- slot
		}
	}()
	var refusal error // f's own, which is final whatever it is
	err := p.persist(func(ctx context.Context) error {
		if slot == "" {
			select {
			case slot = <-p.slots:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if doubt != "" {
			if done, err := p.committed(ctx, slot, doubt); done || err != nil {
				return err
			}
			doubt = ""
		}
		// At a stricter default, it would see the records as they were before it had its locks.
		tx, err := p.writers.BeginTxx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		t, token := &transaction{ctx: ctx, tx: tx}, rand.Text()
		if err = p.enter(t, scope, slot, token); err == nil {
			err = f(t)
		}
		if t.broken != nil {
			return errors.Join(errAgain, t.broken)
		} else if refusal = err; err != nil {
			return nil
		}
		doubt = token
		return tx.Commit()
	})
	return cmp.Or(refusal, err)
}

// enter waits for the scope. It holds the row of a node's session, so the
// session cannot end before the transaction has.
func (p *postgres) enter(t *transaction, scope Scope, slot, token string) error {
	locks, args := scope.locks()
	args = append([]any{slot, token, At(time.Now())}, args...)
	if p.Session != "" {
		locks, args = locks+" AND EXISTS (SELECT FROM nodes WHERE session = ? FOR KEY SHARE)", append(args, p.Session)
	}
	admitted, err := scalar[bool](t, begin+locks, args...)
	if err == nil && !admitted {
		return ErrFenced
	}
	return err
}

// committed tells whether the last transaction of a slot was the one with a
// token. It writes the slot's row so as to wait for that transaction's end.
func (p *postgres) committed(ctx context.Context, slot, token string) (done bool, _ error) {
	err := p.writers.GetContext(ctx, &done, `INSERT INTO commits (slot, token, used_at) VALUES ($1, '', 0)
		ON CONFLICT (slot) DO UPDATE SET slot = excluded.slot RETURNING token = $2`, slot, token)
	return done, err
}

// transaction is one try of a write.
type transaction struct {
	ctx    context.Context
	tx     *sqlx.Tx
	broken error
}

func (t *transaction) statement(query string) (statement, error) {
	return remote{translate(query), func(work func(context.Context, sqlx.ExtContext) error) error {
		err := work(t.ctx, t.tx)
		if t.broken == nil && passing(err) {
			t.broken = err
		}
		return err
	}}, t.broken
}
