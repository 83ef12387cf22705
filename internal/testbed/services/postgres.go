package services

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const nobody = 65534

// Postgres is a PostgreSQL server. Its URL names an empty database, and has a password in it.
type Postgres struct {
	*Service
	server url.URL
}

// StartPostgres starts a new server, as an unprivileged user.
func StartPostgres(o Options) (*Postgres, error) {
	host, port, err := o.address()
	if err != nil {
		return nil, err
	}
	s, err := newService("postgres")
	if err != nil {
		return nil, err
	}
	password := rand.Text()
	p := &Postgres{s, url.URL{Scheme: "postgres", User: url.UserPassword("amberbox", password), Host: net.JoinHostPort(host, port), RawQuery: "sslmode=disable"}}
	s.URL = p.url("postgres")
	s.user, s.quit = &syscall.Credential{Uid: nobody, Gid: nobody}, syscall.SIGQUIT
	s.env = []string{"PGHOST=" + host, "PGPORT=" + port, "PGUSER=amberbox", "PGPASSWORD=" + password, "PGDATABASE=postgres", "TZ=GMT"}
	s.args = append(s.args, "-D", "db", "-h", host, "-p", port, "-k", "", "-c", "max_connections=300", "-c", "dynamic_shared_memory_type=mmap",
		"-c", "jit=off")
	s.ready = func(context.Context) error { return p.run("pg_isready") }

	if err := errors.Join(os.Chown(s.dir, nobody, nobody), os.WriteFile(filepath.Join(s.dir, "password"), []byte(password), 0o644)); err != nil {
		return nil, err
	}
	if err := p.run("initdb", "-D", "db", "-U", "amberbox", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(s.dir, "db", "pg_hba.conf"), []byte("host all all all scram-sha-256\n"), 0o600); err != nil {
		return nil, err
	}
	return p, s.Start()
}

// NewDatabase creates another empty database and returns its URL.
func (p *Postgres) NewDatabase() (string, error) {
	name := "db_" + strings.ToLower(rand.Text())
	return p.url(name), p.run("createdb", name)
}

func (p *Postgres) url(database string) string {
	u := p.server
	u.Path = database
	return u.String()
}

func (p *Postgres) run(program string, args ...string) error {
	cmd := p.command(append([]string{filepath.Join(filepath.Dir(p.args[0]), program)}, args...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}
