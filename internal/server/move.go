package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/amberbox/amberbox/internal/durable"
	"github.com/amberbox/amberbox/internal/store"
)

// moveLease is how long the operator has to start the node after a move.
const moveLease = time.Hour

// Move makes a stopped single host the first node of a cluster. Its sandboxes
// run on. If it is cut short, it can be run again.
func Move(ctx context.Context, c Config, opts Options) error {
	c.Lease = moveLease
	p, err := newParts(c, opts)
	if err != nil {
		return err
	}
	defer p.close()
	if !exists(p.path(DatabaseFile)) {
		return fmt.Errorf("there is no %s, so nothing is left to move", p.path(DatabaseFile))
	}
	if err := p.prepareNode(); err != nil {
		return err
	}
	for name, place := range inherited {
		own, ownErr := os.ReadFile(p.path(place))
		if shared, err := p.clusterFile(name); name != AdminKeyFile && (errors.Join(ownErr, err) != nil || !bytes.Equal(own, shared)) {
			return fmt.Errorf("%s in cluster-dir is not this host's; make the folder with 'amberbox cluster init DIR --from-data-dir %s'", name, p.DataDir)
		}
	}
	if err := p.join(ctx, func(db *store.Store, node string) error { return p.moveRecords(ctx, db, node) }); err != nil {
		return err
	}
	m, _, err := p.openManager(ctx)
	if err != nil {
		return err
	}
	p.log.Info("uploading images, snapshots and suspended sandboxes")
	defer context.AfterFunc(ctx, m.Close)()
	if err := m.StoreHost(); err != nil {
		return fmt.Errorf("%w; run the same command again", err)
	}
	return durable.Publish(p.path(DatabaseFile), p.path(movedDatabaseFile))
}

// moveRecords copies the records, along with the node's own as the sign that it has.
func (p *parts) moveRecords(ctx context.Context, to *store.Store, node string) error {
	if _, err := store.Nodes.Get(to, node); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	from, err := store.Open(ctx, p.path(DatabaseFile))
	if err != nil {
		return err
	}
	defer from.Close()
	p.log.Info("copying the records")
	err = to.Write(store.Scope{}, func(tx *store.Tx) error {
		if err := store.Move(from, tx, node); err != nil {
			return err
		}
		return store.Join(tx, store.Node{Row: store.Row{ID: node, CreatedAt: store.At(time.Now())}, Session: "moving " + node, LeaseMicros: moveLease.Microseconds()})
	})
	if err != nil && !errors.Is(err, store.ErrUnreachable) { // it is still a single host
		return errors.Join(err, os.Remove(p.path(nodeFile)))
	}
	return err
}
