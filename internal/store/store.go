// Package store keeps Amberbox's records in SQLite. It holds all the SQL and
// none of the rules.
package store

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"runtime"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // the driver
)

//go:embed migrations
var migrations embed.FS

// ErrNotFound is returned when no row matches.
var ErrNotFound = errors.New("no such row")

// Querier is a Store, for reads of what is committed, or a Tx.
type Querier interface {
	statement(query string) (*sqlx.Stmt, error)
}

// Store is an open database.
type Store struct {
	readers, writer *statements
	writing         sync.Mutex

	counting sync.Mutex
	seq      int64
}

// statements prepares each query once. Queries hold no values, so they are few.
type statements struct {
	db       *sqlx.DB
	prepared sync.Map
}

func (s *statements) statement(query string) (*sqlx.Stmt, error) {
	if stmt, ok := s.prepared.Load(query); ok {
		return stmt.(*sqlx.Stmt), nil
	}
	stmt, err := s.db.Preparex(query)
	if err != nil {
		return nil, fmt.Errorf("prepare %q: %w", query, err)
	}
	if first, raced := s.prepared.LoadOrStore(query, stmt); raced {
		return first.(*sqlx.Stmt), stmt.Close()
	}
	return stmt, nil
}

// Open opens the database in file, and makes or migrates it as needed.
func Open(ctx context.Context, file string) (*Store, error) {
	connect := func(conns int, pragmas ...string) (*statements, error) {
		pragmas = append(pragmas, "busy_timeout(10000)")
		dsn := url.URL{Scheme: "file", Path: file, RawQuery: url.Values{"_pragma": pragmas}.Encode()}
		db, err := sqlx.Open("sqlite", dsn.String())
		if err != nil {
			return nil, err
		}
		db.SetMaxOpenConns(conns)
		db.SetMaxIdleConns(conns)
		return &statements{db: db}, nil
	}
	s := &Store{}
	var err error
	if s.writer, err = connect(1, "journal_mode(WAL)", "synchronous(FULL)", "foreign_keys(ON)", "secure_delete(FAST)"); err != nil {
		return nil, err
	}
	if s.readers, err = connect(2*runtime.NumCPU(), "query_only(ON)"); err != nil {
		return nil, errors.Join(err, s.writer.db.Close())
	}
	if err := s.migrate(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("migrate %s: %w", file, err), s.Close())
	}
	return s, nil
}

func (s *Store) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	migrator, err := goose.NewProvider(goose.DialectSQLite3, s.writer.db.DB, files)
	if err != nil {
		return err
	}
	current, newest, err := migrator.GetVersions(ctx)
	if err != nil {
		return err
	}
	if current > newest {
		return fmt.Errorf("a newer Amberbox wrote it (schema %d; this one knows %d); run that version", current, newest)
	}
	_, err = migrator.Up(ctx)
	return err
}

// Close closes the database.
func (s *Store) Close() error { return errors.Join(s.readers.db.Close(), s.writer.db.Close()) }

func (s *Store) statement(query string) (*sqlx.Stmt, error) { return s.readers.statement(query) }

// Tx is a write transaction. There is one at a time, so what it reads cannot
// change before it commits.
type Tx struct {
	store *Store
}

func (tx *Tx) statement(query string) (*sqlx.Stmt, error) { return tx.store.writer.statement(query) }

// Write runs f in a transaction, which is durable once Write returns nil.
func (s *Store) Write(f func(*Tx) error) (err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	tx := &Tx{store: s}
	if err := tx.exec("BEGIN IMMEDIATE"); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			_ = tx.exec("ROLLBACK") // fails only if SQLite has rolled back by itself
		}
	}()
	if err := f(tx); err != nil {
		return err
	}
	err = tx.exec("COMMIT")
	committed = err == nil
	return err
}

// NextSeq returns a Row.Seq that sorts after all earlier ones. It follows the
// clock, so that it goes on rising after a restart.
func (s *Store) NextSeq() int64 {
	s.counting.Lock()
	defer s.counting.Unlock()
	s.seq = max(s.seq+1, time.Now().UnixMicro())
	return s.seq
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

// scalar returns the result of a query that has exactly one.
func scalar[T any](q Querier, query string, args ...any) (value T, err error) {
	stmt, err := q.statement(query)
	if err == nil {
		err = stmt.Get(&value, args...)
	}
	return value, err
}
