package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/ids"
	"github.com/amberbox/amberbox/internal/store"
)

// Identify returns the id of a database's cluster, which the first caller founds.
// It refuses a secret key that is not that cluster's.
func Identify(db *store.Store, secretKey []byte) (id string, _ error) {
	sum := sha256.Sum256(append([]byte("cluster "), secretKey...))
	hash := hex.EncodeToString(sum[:])
	err := db.Write(store.Within("the cluster"), func(tx *store.Tx) error {
		c, err := store.Clusters.Newest(tx, store.Where{})
		if errors.Is(err, store.ErrNotFound) {
			c = store.Cluster{Row: store.Row{ID: ids.New("cls"), CreatedAt: store.At(time.Now())}, KeyHash: hash}
			err = store.Clusters.Insert(tx, &c)
		}
		if id = c.ID; err == nil && c.KeyHash != hash {
			return errors.New("the secret key in cluster-dir is not that of the database's cluster; give every replica and node the same folder")
		}
		return err
	})
	return id, err
}

// renewals is how often a lease is renewed within its length.
const renewals = 6

// A Lease is a node's right to act. It counts from before each renewal is sent,
// so it runs out here before the database lets anybody declare the node lost.
type Lease struct {
	db      *store.Store
	session string
	length  time.Duration
	log     *slog.Logger

	renewing sync.Mutex
	until    atomic.Pointer[time.Time]
	expiry   *time.Timer
	manager  atomic.Pointer[control.Manager]
	heeding  sync.Mutex
}

// Join records a node and takes its lease. Fence is called once that is over, and
// must end all that the node does. The lease alone may use db, whose patience
// must be a fraction of the lease's length.
func Join(db *store.Store, n store.Node, log *slog.Logger, fence func()) (*Lease, error) {
	l := &Lease{db: db, session: n.Session, length: time.Duration(n.LeaseMicros) * time.Microsecond, log: log}
	until := time.Now().Add(l.length)
	if err := db.Write(store.Within(n.ID), func(tx *store.Tx) error { return store.Join(tx, n) }); err != nil {
		return nil, err
	}
	l.until.Store(&until)
	l.expiry = time.AfterFunc(time.Until(until), fence)
	return l, nil
}

// Held reports whether the lease lasts. It asks the wall clock too, since the
// monotonic one stands still while the host sleeps.
func (l *Lease) Held() bool {
	now, until := time.Now(), *l.until.Load()
	return now.Before(until) && now.Round(0).Before(until)
}

// Serving reports whether the lease lasts, and has a manager.
func (l *Lease) Serving() bool { return l.Held() && l.manager.Load() != nil }

// Keep renews the lease until ctx ends, and then leaves it to run out with no fence.
func (l *Lease) Keep(ctx context.Context) {
	defer l.expiry.Stop()
	for pause := l.length / renewals; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if pause = l.length / renewals; !l.Renew() {
			pause /= renewals
		}
	}
}

// Serve has the renewals report on a manager, and bring it the news. With nil,
// they say that the node takes no work.
func (l *Lease) Serve(m *control.Manager) {
	l.manager.Store(m)
	l.Renew()
}

// Renew renews the lease now, and reports whether that worked.
func (l *Lease) Renew() bool {
	l.renewing.Lock()
	defer l.renewing.Unlock()
	var report store.Report
	m := l.manager.Load()
	if m != nil {
		report = m.Report()
	}
	until := time.Now().Add(l.length)
	news, err := store.Renew(l.db, l.session, report)
	if errors.Is(err, store.ErrFenced) {
		until = time.Now()
	} else if err != nil {
		l.log.Warn("cannot renew the lease", "left", time.Until(*l.until.Load()).Round(time.Second).String(), "error", err)
		return false
	}
	if !l.Held() { // a lease that has run out stays so
		until = time.Now()
	}
	l.until.Store(&until)
	l.expiry.Reset(time.Until(until))
	if news && m != nil && l.heeding.TryLock() {
		go func() {
			defer l.heeding.Unlock()
			if err := m.Heed(); err != nil {
				l.log.Error("acting on a notice failed", "error", err)
			}
		}()
	}
	return err == nil
}
