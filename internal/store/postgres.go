package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"
	"golang.org/x/sys/unix"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

// ErrUnreachable is returned once a caller's patience with PostgreSQL has run out.
// It is the one error after which a write may have taken effect.
var ErrUnreachable = fault.New(apiv1.ErrNoCapacity, "the database does not answer; try again in a moment")

// Connection says how to use a PostgreSQL database.
type Connection struct {
	URL string
	// Conns is how many connections may read at once, and how many more may write.
	Conns int
	// Patience is how long a call waits for a database that is away. Zero is until Close.
	Patience time.Duration
	// Session, if set, is that of a node. Once it is over, every write fails with ErrFenced.
	Session string
}

type postgres struct {
	Connection
	readers, writers *sqlx.DB
	slots            chan string // one for each writer; see committed

	ctx   context.Context // ends at Close
	close context.CancelFunc
}

const (
	connectTimeout = 5 * time.Second
	// silenceTimeout ends a connection whose peer has vanished.
	silenceTimeout = 15 * time.Second
	retryPause     = 100 * time.Millisecond
)

// Connect opens a PostgreSQL database, and migrates it as needed. It waits for
// one that is away, until ctx ends.
func Connect(ctx context.Context, c Connection) (*Store, error) {
	config, err := pgx.ParseConfig(c.URL)
	if err != nil { // which may show the password
		return nil, errors.New("database-url is not a URL such as postgres://amberbox:PASSWORD@db.example.com/amberbox, or names a file that cannot be read")
	}
	config.ConnectTimeout, config.ValidateConnect = connectTimeout, requirePrimary
	config.DialFunc = (&net.Dialer{Timeout: connectTimeout, KeepAlive: silenceTimeout / 3, Control: limitSilence}).DialContext
	pool := func() *sqlx.DB {
		db := stdlib.OpenDB(*config, stdlib.OptionShouldPing(func(context.Context, stdlib.ShouldPingParams) bool { return false }))
		db.SetMaxOpenConns(c.Conns)
		db.SetMaxIdleConns(c.Conns)
		db.SetConnMaxIdleTime(time.Minute)
		return sqlx.NewDb(db, "pgx")
	}
	p := &postgres{Connection: c, readers: pool(), writers: pool(), slots: make(chan string, c.Conns)}
	p.ctx, p.close = context.WithCancel(context.Background())
	for i, own := 0, rand.Text(); i < c.Conns; i++ {
		p.slots <- own + strconv.Itoa(i)
	}
	defer context.AfterFunc(ctx, p.close)()
	if err := p.persist(p.migrate); err != nil {
		return nil, errors.Join(fmt.Errorf("open the database: %w", err), p.Close())
	}
	return newStore(p), nil
}

var errStandby = errors.New("the server is read-only; name the primary")

// requirePrimary passes over a standby, to which a name may still lead after a
// failover. A connection to it would stay in the pool, and fail every write.
func requirePrimary(_ context.Context, conn *pgconn.PgConn) error {
	if conn.ParameterStatus("in_hot_standby") == "on" || conn.ParameterStatus("default_transaction_read_only") == "on" {
		return errStandby
	}
	return nil
}

func limitSilence(network, _ string, conn syscall.RawConn) (err error) {
	if network == "unix" {
		return nil
	}
	return errors.Join(conn.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silenceTimeout.Milliseconds()))
	}), err)
}

// migrate takes turns with the others that are starting. A migration may outlast any patience.
func (p *postgres) migrate(ctx context.Context) error {
	if err := p.writers.PingContext(ctx); err != nil {
		return err
	}
	turn, err := p.writers.BeginTxx(p.ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = turn.Rollback() }()
	if _, err := turn.Exec("SELECT pg_advisory_xact_lock(hashtextextended('migration', 0))"); err != nil {
		return err
	}
	return migrate(p.ctx, goose.DialectPostgres, p.readers.DB)
}

func (p *postgres) Close() error {
	p.close()
	return errors.Join(p.readers.Close(), p.writers.Close())
}

// persist tries work again for as long as it fails by no fault of its own.
func (p *postgres) persist(work func(context.Context) error) error {
	ctx := p.ctx
	if p.Patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.Patience)
		defer cancel()
	}
	for pause := time.Duration(0); ; pause = min(pause+retryPause/10, retryPause) {
		err := work(ctx)
		if !passing(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (%s)", ErrUnreachable, err.Error())
		case <-time.After(pause):
		}
	}
}

// passingCodes start the SQLSTATEs of a connection that broke, a server that
// restarts, is full or has become a standby, and a transaction that lost a race.
var passingCodes = []string{"08", "57P", "53300", "25P03", "25006", "40"}

func passing(err error) bool {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return slices.ContainsFunc(passingCodes, func(code string) bool { return strings.HasPrefix(refusal.Code, code) })
	}
	_, onNetwork := errors.AsType[net.Error](err)
	return onNetwork || slices.ContainsFunc([]error{
		errAgain, errStandby, driver.ErrBadConn, pgconn.ErrConnClosed, sql.ErrConnDone, sql.ErrTxDone, io.EOF, io.ErrUnexpectedEOF, context.Canceled,
	}, func(broken error) bool { return errors.Is(err, broken) })
}

func (p *postgres) statement(query string) (statement, error) {
	return remote{translate(query), func(work func(context.Context, sqlx.ExtContext) error) error {
		return p.persist(func(ctx context.Context) error { return work(ctx, p.readers) })
	}}, nil
}

// translate turns a query for SQLite into one for PostgreSQL. Only SQLite takes
// CROSS as a hint of the order of a join.
func translate(query string) string {
	return sqlx.Rebind(sqlx.DOLLAR, strings.ReplaceAll(query, "CROSS JOIN", "JOIN"))
}

// remote is a statement of PostgreSQL's, whose driver keeps it prepared.
type remote struct {
	query string
	run   func(func(context.Context, sqlx.ExtContext) error) error
}

func (r remote) Get(dest any, args ...any) error {
	return r.run(func(ctx context.Context, on sqlx.ExtContext) error {
		return sqlx.GetContext(ctx, on, dest, r.query, storable(args)...)
	})
}

func (r remote) Select(dest any, args ...any) error {
	return r.run(func(ctx context.Context, on sqlx.ExtContext) error {
		return sqlx.SelectContext(ctx, on, dest, r.query, storable(args)...)
	})
}

func (r remote) Exec(args ...any) (result sql.Result, _ error) {
	err := r.run(func(ctx context.Context, on sqlx.ExtContext) (err error) {
		result, err = on.ExecContext(ctx, r.query, storable(args)...)
		return err
	})
	return result, err
}

// storable replaces what PostgreSQL's text cannot hold: NUL, and invalid UTF-8.
func storable(args []any) []any {
	args = slices.Clone(args)
	for i, arg := range args {
		if v := reflect.ValueOf(arg); v.Kind() == reflect.String {
			args[i] = strings.ToValidUTF8(strings.ReplaceAll(v.String(), "\x00", "\uFFFD"), "\uFFFD")
		}
	}
	return args
}
