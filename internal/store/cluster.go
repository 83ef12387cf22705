package store

import (
	"context"
	"errors"
	"time"

	"github.com/amberbox/amberbox/apiv1"
)

// The tables that only a cluster fills.
var (
	Clusters = table[Cluster]("clusters")
	Nodes    = table[Node]("nodes")
	Notices  = table[Notice]("notices")
	Parcels  = table[Parcel]("parcels")
	Copies   = table[Copy]("copies")
)

// Cluster is the one record that tells this cluster from others.
type Cluster struct {
	Row
	KeyHash string `db:"key_hash"` // of the secret key
}

// Node is a host that runs sandboxes. Its times are by the database's clock.
type Node struct {
	Row
	Address string `db:"address"`
	// Session changes when the node starts, and when it is declared lost.
	Session     string `db:"session"`
	Lost        bool   `db:"lost"`
	Cordoned    bool   `db:"cordoned"` // the operator wants it empty
	CPUFeatures string `db:"cpu_features"`
	LeaseMicros int64  `db:"lease_micros"`
	RenewedAt   Time   `db:"renewed_at"`
	Report
}

// Report is what a node says of itself as it renews its lease.
type Report struct {
	Open           bool  `db:"open"` // to new sandboxes
	Draining       bool  `db:"draining"`
	Running        int64 `db:"running"`
	PromisedMemory int64 `db:"promised_memory"` // the caps of those that run
	FreeMemory     int64 `db:"free_memory"`
	FreeDisk       int64 `db:"free_disk"`
}

// Notice tells a node that a group, key, account or snapshot has changed.
type Notice struct {
	Row
	Node    string `db:"node"`
	Subject string `db:"subject"` // its id
}

// Parcel is one upload to the object store. It is recorded before its objects are made.
type Parcel struct {
	Row
	// Holder is the id of the snapshot or sandbox, or the name of the image or runtime.
	Holder string         `db:"holder"`
	Node   string         `db:"node"` // that is uploading it, until it is whole
	Sum    string         `db:"sum"`
	Needs  JSON[[]string] `db:"needs"` // the parcels whose objects it reads
	Facts  JSON[Facts]    `db:"facts"`
	// UnusedAt is when nothing was first seen to need it.
	UnusedAt Time `db:"unused_at"`
}

// Facts are what is known of a parcel without fetching it.
type Facts struct {
	DiskBytes   int64           `json:"disk_bytes,omitzero"`
	Runtime     string          `json:"runtime,omitzero"` // of a checkpoint, as are the features
	CPUFeatures []string        `json:"cpu_features,omitzero"`
	Defaults    *apiv1.Defaults `json:"defaults,omitzero"` // of an image
}

// Copy says that a node has a snapshot or an image on its own disk.
type Copy struct {
	Row
	Node string `db:"node"`
	Name string `db:"name"`
}

// On narrows w to a node's records. The empty name is a single host's, and in a cluster nobody's.
func (w Where) On(node string) Where {
	if node == "" {
		return w.and("node = ''")
	}
	return w.and("node <> '' AND node = ?", node)
}

// OnLostNodes narrows w to the records of nodes that have been declared lost.
func (w Where) OnLostNodes() Where {
	return w.and("node <> '' AND node IN (SELECT id FROM nodes WHERE lost)")
}

// OnLiveNodes narrows w to the records of all other nodes.
func (w Where) OnLiveNodes() Where { return w.and("node IN (SELECT id FROM nodes WHERE NOT lost)") }

// Moving narrows w to the sandboxes that a drain has suspended.
func (w Where) Moving() Where { return w.and("moving") }

// NodesOf returns the nodes that have records that match.
func (t Table[T]) NodesOf(q Querier, w Where, limit int) ([]string, error) {
	w = w.and("node <> ''")
	return column[string](q, "SELECT DISTINCT node FROM "+t.name+w.sql()+" LIMIT ?", append(w.args, limit)...)
}

// AddCopy records a copy, unless it is known.
func AddCopy(tx *Tx, node, name string) error {
	return Copies.insert(tx, &Copy{Row: Row{ID: node + "/" + name}, Node: node, Name: name}, "ON CONFLICT DO NOTHING")
}

// UsedParcels returns the ids of the parcels that sandboxes and snapshots name.
func UsedParcels(q Querier) (map[string]bool, error) {
	return set(column[string](q, "SELECT parcel FROM sandboxes WHERE disk <> '' UNION SELECT parcel FROM snapshots WHERE held"))
}

// ParcelIDs returns the ids of all parcels.
func ParcelIDs(q Querier) (map[string]bool, error) {
	return set(column[string](q, "SELECT id FROM parcels"))
}

// The rest needs PostgreSQL.

const databaseNow = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

// Join records a node under a new session, and gives it a lease. That waits for
// the transactions of its last session, and for those that treat it as lost.
func Join(tx *Tx, n Node) error {
	return errors.Join(
		Nodes.insert(tx, &n, `ON CONFLICT (id) DO UPDATE SET address = excluded.address, session = excluded.session,
			cpu_features = excluded.cpu_features, lease_micros = excluded.lease_micros, lost = false, open = false`),
		tx.exec("UPDATE nodes SET renewed_at = "+databaseNow+" WHERE id = ?", n.ID))
}

// Renew extends a session's lease, or returns ErrFenced. It reports whether
// there is news that the node has yet to heed.
func Renew(s *Store, session string, r Report) (news bool, err error) {
	news, err = scalar[bool](s, `UPDATE nodes SET renewed_at = `+databaseNow+`,
		open = ?, draining = ?, running = ?, promised_memory = ?, free_memory = ?, free_disk = ? WHERE session = ?
		RETURNING cordoned <> draining OR EXISTS (SELECT FROM notices WHERE node = nodes.id)`,
		r.Open, r.Draining, r.Running, r.PromisedMemory, r.FreeMemory, r.FreeDisk, session)
	if errors.Is(err, ErrNotFound) {
		err = ErrFenced
	}
	return news, err
}

// DeclareLost ends the sessions whose leases have run out by a tenth, and returns
// their nodes. It spares those that may just have found the database away: the
// caller has seen it answer since a time, which must be a whole lease ago. It is
// tried just once, since by a second try that would no longer hold.
func DeclareLost(s *Store, since time.Time) (lost []string, err error) {
	p := s.engine.(*postgres)
	ctx, cancel := context.WithTimeout(p.ctx, connectTimeout)
	defer cancel()
	err = p.readers.SelectContext(ctx, &lost, `UPDATE nodes SET lost = true, open = false, session = id
		WHERE id IN (SELECT id FROM nodes WHERE NOT lost AND renewed_at + lease_micros * 11 / 10 < `+databaseNow+` AND lease_micros < $1
			AND lease_micros < extract(epoch FROM now() - pg_postmaster_start_time()) * 1000000 FOR UPDATE SKIP LOCKED)
		RETURNING id`, time.Since(since).Microseconds())
	if passing(err) {
		err = ErrUnreachable
	}
	return lost, err
}

// HoldLost reports whether a node is lost. If so, it stays lost until tx ends.
func HoldLost(tx *Tx, node string) (bool, error) {
	return scalar[bool](tx, "SELECT EXISTS (SELECT FROM nodes WHERE id = ? AND session = id FOR KEY SHARE)", node)
}

// CountRequest takes one request from a key's allowance, which grows by one in
// each interval up to burst, and reports whether there was one. It is not synced.
func CountRequest(s *Store, keyID string, interval time.Duration, burst int) (bool, error) {
	step := interval.Microseconds()
	_, err := scalar[string](s, `UPDATE keys SET rested_at = greatest(rested_at, `+databaseNow+`) + ?
		WHERE id = ? AND rested_at <= `+databaseNow+` + ? RETURNING set_config('synchronous_commit', 'off', true)`, step, keyID, step*int64(burst-1))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}
