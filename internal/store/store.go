// Package store keeps Amberbox's records: in SQLite on one host, and in
// PostgreSQL for a cluster. It holds all the SQL and none of the rules.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/pressly/goose/v3"
)

//go:embed migrations
var migrations embed.FS

// ErrNotFound is returned when no row matches.
var ErrNotFound = errors.New("no such row")

// Querier is a Store, for reads of what is committed, or a Tx.
type Querier interface {
	statement(query string) (statement, error)
}

// statement is a query that is ready for its arguments.
type statement interface {
	Get(dest any, args ...any) error
	Select(dest any, args ...any) error
	Exec(args ...any) (sql.Result, error)
}

// engine is one kind of database.
type engine interface {
	Querier
	write(Scope, func(Querier) error) error
	Close() error
}

// Store is an open database.
type Store struct {
	engine

	counting  sync.Mutex
	seq, salt int64
}

// saltBits of a Row.Seq tell apart the processes that share a database.
const saltBits = 10

func newStore(e engine) *Store { return &Store{engine: e, salt: rand.Int64N(1 << saltBits)} }

func migrate(ctx context.Context, dialect goose.Dialect, db *sql.DB, opts ...goose.ProviderOption) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	migrator, err := goose.NewProvider(dialect, db, files, opts...)
	if err != nil {
		return err
	}
	current, newest, err := migrator.GetVersions(ctx)
	if err != nil || current == newest {
		return err
	}
	if current > newest {
		return fmt.Errorf("a newer Amberbox wrote it (schema %d; this one knows %d); run that version", current, newest)
	}
	_, err = migrator.Up(ctx)
	return err
}

// Tx is a write transaction. What it reads within its scope cannot change before it commits.
type Tx struct {
	Querier
	store *Store
}

// A Scope names the records that a transaction depends on. Two whose scopes
// share a name take turns. The zero value is everything.
type Scope struct {
	names []string
	// table, if set, has records with those ids, and their accounts are the names.
	table string
}

// Within is the scope of all that belongs to an account, or to another name
// that its users agree on.
func Within(name string) Scope { return Scope{names: []string{name}} }

// Owning is the scope of the accounts that own some records.
func (t Table[T]) Owning(ids ...string) Scope { return Scope{names: ids, table: t.name} }

// Write runs f in a transaction, which is durable once Write returns nil and has
// had no effect otherwise. If PostgreSQL's connection breaks, f is run again.
func (s *Store) Write(scope Scope, f func(*Tx) error) error {
	return s.write(scope, func(q Querier) error { return f(&Tx{Querier: q, store: s}) })
}

// NextSeq returns a Row.Seq that sorts after all earlier ones. It follows the
// clock, so that it goes on rising after a restart, and across a cluster.
func (s *Store) NextSeq() int64 {
	s.counting.Lock()
	defer s.counting.Unlock()
	s.seq = max(s.seq+1, time.Now().UnixMicro())
	return s.seq<<saltBits | s.salt
}

func (tx *Tx) exec(query string, args ...any) error {
	stmt, err := tx.statement(query)
	if err == nil {
		_, err = stmt.Exec(args...)
	}
	return err
}

// column returns the first column of a query's rows.
func column[T any](q Querier, query string, args ...any) (values []T, err error) {
	stmt, err := q.statement(query)
	if err == nil {
		err = stmt.Select(&values, args...)
	}
	return values, err
}

// scalar returns the result of a query that has one, or ErrNotFound.
func scalar[T any](q Querier, query string, args ...any) (value T, err error) {
	stmt, err := q.statement(query)
	if err == nil {
		err = stmt.Get(&value, args...)
	}
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return value, err
}
