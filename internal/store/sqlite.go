package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"runtime"
	"sync"

	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // the driver
)

// sqlite has one writer, whatever the scope.
type sqlite struct {
	readers, writer *statements
	writing         sync.Mutex
}

// statements prepares each query once. Queries hold no values, so they are few.
type statements struct {
	db       *sqlx.DB
	prepared sync.Map
}

func (s *statements) statement(query string) (statement, error) {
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

// Open opens the SQLite database in file, and makes or migrates it as needed.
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
	s := &sqlite{}
	var err error
	if s.writer, err = connect(1, "journal_mode(WAL)", "synchronous(FULL)", "foreign_keys(ON)", "secure_delete(FAST)"); err != nil {
		return nil, err
	}
	if s.readers, err = connect(2*runtime.NumCPU(), "query_only(ON)"); err != nil {
		return nil, errors.Join(err, s.writer.db.Close())
	}
	if err := migrate(ctx, goose.DialectSQLite3, s.writer.db.DB); err != nil {
		return nil, errors.Join(fmt.Errorf("migrate %s: %w", file, err), s.Close())
	}
	return newStore(s), nil
}

func (s *sqlite) Close() error { return errors.Join(s.readers.db.Close(), s.writer.db.Close()) }

func (s *sqlite) statement(query string) (statement, error) { return s.readers.statement(query) }

func (s *sqlite) write(_ Scope, f func(Querier) error) (err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	tx := &Tx{Querier: s.writer}
	if err := tx.exec("BEGIN IMMEDIATE"); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			_ = tx.exec("ROLLBACK") // fails only if SQLite has rolled back by itself
		}
	}()
	if err := f(s.writer); err != nil {
		return err
	}
	err = tx.exec("COMMIT")
	committed = err == nil
	return err
}
