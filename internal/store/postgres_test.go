package store

import (
	"io"
	"math/rand/v2"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/amberbox/amberbox/apiv1"
)

// faulty returns a URL of the same database whose connections break, once
// breaking is set, before or after one in ten of the client's messages.
func faulty(t *testing.T, database string, breaking *atomic.Bool) string {
	u, listener := must(url.Parse(database)), must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	upstream, seed := u.Host, uint64(0)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			seed++
			db, luck := must(net.Dial("tcp", upstream)), rand.New(rand.NewPCG(seed, 1))
			go func() { _, _ = io.Copy(client, db) }()
			go func() {
				defer db.Close()
				defer client.Close()
				for message := make([]byte, 64<<10); ; {
					n, err := client.Read(message)
					fate := luck.IntN(20)
					if err != nil || breaking.Load() && fate == 0 {
						return
					} else if breaking.Load() && fate == 1 { // it arrives, and its answer does not
						_ = client.Close()
					}
					_, _ = db.Write(message[:n])
				}
			}()
		}
	}()
	u.Host = listener.Addr().String()
	return u.String()
}

func TestWritesTakeEffectOnceThroughBrokenConnections(t *testing.T) {
	var breaking atomic.Bool
	s := withAccount(t, connect(t, Connection{URL: faulty(t, must(server.NewDatabase()), &breaking)}))
	breaking.Store(true)
	const writes = 60
	tries := 0
	for range writes {
		require.NoError(t, s.Write(Within("acc"), func(tx *Tx) error {
			tries++
			return addMicro(tx)
		}))
	}
	require.EqualValues(t, writes, must(Accounts.Get(s, "acc")).BalanceMicros)
	require.Greater(t, tries, writes)
}

func TestConnectNamesNoPassword(t *testing.T) {
	for _, url := range []string{"postgres://me:hunter2@127.0.0.1:1/db", "postgres://me:hunter2@host:port/db"} {
		_, err := Connect(t.Context(), Connection{URL: url, Conns: 1, Patience: 50 * time.Millisecond})
		require.Error(t, err)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestLostNodeIsFenced(t *testing.T) {
	database := must(server.NewDatabase())
	replica := withAccount(t, connect(t, Connection{URL: database}))
	join := func(session string) *Store {
		require.NoError(t, replica.Write(Within("n"), func(tx *Tx) error { return Join(tx, Node{Row: Row{ID: "n"}, Session: session, LeaseMicros: 1000}) }))
		return connect(t, Connection{URL: database, Session: session})
	}
	isLost := func() (lost bool) {
		require.NoError(t, replica.Write(Within("acc"), func(tx *Tx) (err error) {
			lost, err = HoldLost(tx, "n")
			return err
		}))
		return lost
	}
	node, longAgo := join("first"), time.Now().Add(-time.Hour)
	require.False(t, must(Renew(replica, "first", Report{})))
	require.True(t, must(Renew(replica, "first", Report{Draining: true})))
	require.NoError(t, node.Write(Within("acc"), func(tx *Tx) error {
		require.NoError(t, tx.exec("SELECT pg_sleep(0.002)"))
		require.Empty(t, must(DeclareLost(replica, longAgo)), "a transaction holds its session")
		return addMicro(tx)
	}))
	require.Empty(t, must(DeclareLost(replica, time.Now())), "the database may just have come back")
	require.False(t, isLost())

	require.Equal(t, []string{"n"}, must(DeclareLost(replica, longAgo)))
	require.True(t, isLost())
	require.ErrorIs(t, node.Write(Within("acc"), addMicro), ErrFenced)
	require.ErrorIs(t, errOf(Renew(replica, "first", Report{})), ErrFenced)

	require.NoError(t, join("second").Write(Within("acc"), addMicro))
	require.False(t, isLost())
	require.ErrorIs(t, node.Write(Within("acc"), addMicro), ErrFenced)
	require.EqualValues(t, 2, must(Accounts.Get(replica, "acc")).BalanceMicros)
}

func TestCountRequest(t *testing.T) {
	s := openPostgres(t)
	require.NoError(t, s.Write(Scope{}, func(tx *Tx) error { return Keys.Insert(tx, &Key{Row: Row{ID: "k"}, Owner: Owner{AccountID: "acc"}}) }))
	var allowed atomic.Int64
	var requests sync.WaitGroup
	for range 20 {
		requests.Go(func() {
			ok, err := CountRequest(s, "k", time.Hour, 7)
			if assert.NoError(t, err) && ok {
				allowed.Add(1)
			}
		})
	}
	requests.Wait()
	require.EqualValues(t, 7, allowed.Load())
}

func TestMove(t *testing.T) {
	from, to := openSQLite(t), connect(t, Connection{URL: must(server.NewDatabase())})
	running := addSandbox(t, from, "a", apiv1.Running, map[string]string{"team": "red"})
	gone := addSandbox(t, from, "b", apiv1.Gone, nil)
	move := func(tx *Tx) error { return Move(from, tx, "n") }
	require.NoError(t, to.Write(Scope{}, move))
	require.ErrorContains(t, to.Write(Scope{}, move), "empty")

	red, _, err := Sandboxes.Page(to, Is("account_id", "acc").Labelled("team=red"), apiv1.Page{Limit: 5})
	require.NoError(t, err)
	running = must(Sandboxes.Get(from, running.ID))
	running.Node = "n"
	require.Equal(t, []Sandbox{running}, red)
	require.Equal(t, must(Sandboxes.Get(from, gone.ID)), must(Sandboxes.Get(to, gone.ID)))
}

// withSetting returns a URL whose sessions have another default for a setting.
func withSetting(database, name, value string) string {
	u := must(url.Parse(database))
	query := u.Query()
	query.Set(name, value)
	u.RawQuery = query.Encode()
	return u.String()
}

func TestDatabaseDefaultsAreNotAssumed(t *testing.T) {
	database := must(server.NewDatabase())
	strict := connect(t, Connection{URL: withSetting(database, "default_transaction_isolation", "serializable")})
	require.NoError(t, strict.Write(Scope{}, func(tx *Tx) error {
		require.Equal(t, "read committed", must(scalar[string](tx, "SHOW transaction_isolation")))
		return nil
	}))

	_, err := Connect(t.Context(), Connection{URL: withSetting(database, "default_transaction_read_only", "on"), Conns: 1, Patience: 300 * time.Millisecond})
	require.ErrorIs(t, err, ErrUnreachable)
}
