package store

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
)

// A condition that has a partial index repeats its text, so that the index serves it.

// Listed narrows w to the sandboxes that are not deleted.
func (w Where) Listed() Where { return w.and("status <> 'deleted'") }

// Active narrows w to the sandboxes that take a concurrency slot.
func (w Where) Active() Where {
	return w.and("status IN ('provisioning', 'running', 'suspending', 'resuming')")
}

// Metered narrows w to the sandboxes whose time is being charged.
func (w Where) Metered() Where { return w.and("metered_at > 0") }

// Unended narrows w to the sandboxes or snapshots that are neither failed nor deleted.
func (w Where) Unended() Where { return w.and("ended_at = 0") }

// Unexpired narrows w to the snapshots whose expiry has not come.
func (w Where) Unexpired(now Time) Where { return w.and("(expires_at = 0 OR expires_at > ?)", now) }

// Labelled narrows w to the sandboxes whose metadata has the pair "key=value".
func (w Where) Labelled(pair string) Where {
	pair = label(pair)
	if w.lead != "" {
		return w.and("EXISTS (SELECT 1 FROM labels more WHERE more.id = sandboxes.id AND more.label = ?)", pair)
	}
	// The first pair leads, so that a page costs the same whether few or all have it.
	w.lead, w.join = "labels", " CROSS JOIN sandboxes USING (id, seq, account_id, status)"
	return w.Is("label", pair)
}

// label is a hash, since a pair may be too long for an index of PostgreSQL's.
func label(pair string) string {
	sum := sha256.Sum256([]byte(pair))
	return base64.RawStdEncoding.EncodeToString(sum[:16])
}

// OfType narrows w to the events of a type, or of all types that start with it and a dot.
func (w Where) OfType(eventType string) Where {
	return w.and("(type = ? OR substr(type, 1, ?) = ?)", eventType, len(eventType)+1, eventType+".")
}

// LapsedSandboxes selects those whose retention has run out.
func LapsedSandboxes(now Time) Where {
	return Where{}.and("resumable_until > 0 AND resumable_until <= ?", now)
}

// LapsedSnapshots selects those that have expired and are not yet marked so.
func LapsedSnapshots(now Time) Where {
	return Where{}.and("ended_at = 0 AND expires_at > 0 AND expires_at <= ?", now)
}

// UnreleasedSandboxes selects those that hold something they no longer need.
func UnreleasedSandboxes() Where {
	return Where{}.and("(status = 'deleting' OR status = 'failed' AND disk <> '')")
}

// UnreleasedSnapshots selects those that have ended and still hold something.
func UnreleasedSnapshots() Where { return Is("held", true).and("ended_at > 0") }

// NextLapse returns when the next retention on a node runs out or, for the
// empty name, the next snapshot if that is sooner.
func NextLapse(q Querier, node string) (Time, error) {
	sandbox, err := Sandboxes.aggregate(q, "min(resumable_until)", Where{}.and("resumable_until > 0").On(node))
	if err != nil || node != "" {
		return Time(sandbox), err
	}
	snapshot, err := Snapshots.aggregate(q, "min(expires_at)", Where{}.and("ended_at = 0 AND expires_at > 0"))
	return Earliest(Time(sandbox), Time(snapshot)), err
}

// Forget removes the sandboxes and snapshots that ended before a time and hold
// nothing, and the idempotency keys, passes and writers' slots that were used before another.
func Forget(tx *Tx, endedBefore, usedBefore Time) error {
	ended := Where{}.and("ended_at > 0 AND ended_at < ?", endedBefore)
	return errors.Join(
		Sandboxes.Delete(tx, ended.and("disk = ''")),
		Snapshots.Delete(tx, ended.Is("held", false)),
		Replays.Delete(tx, Where{}.and("created_at < ?", usedBefore)),
		Passes.Delete(tx, Where{}.and("expires_at < ?", usedBefore)),
		tx.exec("DELETE FROM commits WHERE used_at < ?", usedBefore))
}

// ForgetReplaysOf frees the idempotency key of the request that made id.
func ForgetReplaysOf(tx *Tx, id string) error {
	return Replays.Delete(tx, Where{}.and("results LIKE ?", `%"`+id+`"%`))
}

// SetLabels makes a sandbox's metadata searchable.
func SetLabels(tx *Tx, sandboxID string, metadata map[string]string) error {
	err := tx.exec("DELETE FROM labels WHERE id = ?", sandboxID)
	for key, value := range metadata {
		err = errors.Join(err, tx.exec(`INSERT INTO labels (id, seq, account_id, status, label)
			SELECT id, seq, account_id, status, ? FROM sandboxes WHERE id = ?`, label(key+"="+value), sandboxID))
	}
	return err
}

// Holdings returns the names of all that the records hold on a node.
func Holdings(q Querier, node string) (map[string]bool, error) {
	return set(column[string](q, `
		WITH own AS (SELECT machine, disk, checkpoint, status FROM sandboxes WHERE disk <> '' AND node = ?)
		SELECT machine FROM own WHERE machine <> '' AND status <> 'suspended'
		UNION ALL SELECT disk FROM own
		UNION ALL SELECT checkpoint FROM own WHERE checkpoint <> ''
		UNION ALL SELECT id FROM snapshots WHERE held AND (node = ? OR id IN (SELECT name FROM copies WHERE node = ?))`, node, node, node))
}

// PinnedImages returns the digests that have a name, a sandbox or a snapshot.
func PinnedImages(q Querier) (map[string]bool, error) {
	// It steps from one digest to the next, past the many records that share each.
	return set(column[string](q, `
		WITH RECURSIVE pinned (digest) AS (
			SELECT ''
			UNION ALL SELECT (SELECT min(next) FROM (
				SELECT min(image_digest) AS next FROM sandboxes WHERE disk <> '' AND image_digest > digest
				UNION ALL SELECT min(image_digest) FROM snapshots WHERE held AND image_digest > digest
			) candidates) FROM pinned WHERE digest IS NOT NULL)
		SELECT digest FROM pinned WHERE digest <> '' UNION SELECT digest FROM images`))
}

func set(values []string, err error) (map[string]bool, error) {
	members := make(map[string]bool, len(values))
	for _, v := range values {
		members[v] = true
	}
	return members, err
}

// StoredBytes returns what an account's images, snapshots and suspended sandboxes hold.
func StoredBytes(q Querier, accountID string) (int64, error) {
	own := Is("account_id", accountID)
	images, imagesErr := Images.aggregate(q, "sum(size_bytes)", own)
	snapshots, snapshotsErr := Snapshots.aggregate(q, "sum(disk_bytes + memory_bytes)", own.In("status", "pending", "available"))
	sandboxes, err := Sandboxes.aggregate(q, "sum(stored_bytes)", own.In("status", "suspending", "suspended"))
	return images + snapshots + sandboxes, errors.Join(imagesErr, snapshotsErr, err)
}

// MeteredAccounts returns the accounts that have a sandbox being charged on a node.
func MeteredAccounts(q Querier, node string) ([]Account, error) {
	w := Where{}.Metered().On(node)
	return Accounts.All(q, Where{}.and("id IN (SELECT account_id FROM sandboxes"+w.sql()+")", w.args...))
}

// AddUsage adds to a sandbox's day, and takes the cost from its account's balance.
func AddUsage(tx *Tx, u Usage) error {
	u.ID = u.SandboxID + "_" + u.Day
	err := Usages.insert(tx, &u, `ON CONFLICT (id) DO UPDATE
		SET seconds = usage.seconds + excluded.seconds, cost_micros = usage.cost_micros + excluded.cost_micros`)
	return errors.Join(err, adjustBalance(tx, u.AccountID, -u.CostMicros))
}

// AddCredit records a payment and adds it to its account's balance.
func AddCredit(tx *Tx, c Credit) error {
	return errors.Join(Credits.Insert(tx, &c), adjustBalance(tx, c.AccountID, c.AmountMicros))
}

func adjustBalance(tx *Tx, accountID string, micros int64) error {
	return tx.exec("UPDATE accounts SET balance_micros = balance_micros + ? WHERE id = ?", micros, accountID)
}

// AddEvent logs an event, or counts it into the one of the same type and
// subject, which then becomes the newest.
func AddEvent(tx *Tx, e Event) error {
	return Events.insert(tx, &e, `ON CONFLICT (sandbox_id, type, subject) DO UPDATE
		SET count = events.count + excluded.count, last_at = excluded.last_at, seq = excluded.seq`)
}

// TrimEvents keeps only a sandbox's newest events of one type.
func TrimEvents(tx *Tx, sandboxID, eventType string, keep int) error {
	return tx.exec(`DELETE FROM events WHERE sandbox_id = ? AND type = ? AND seq <= (
		SELECT seq FROM events WHERE sandbox_id = ? AND type = ? ORDER BY seq DESC LIMIT 1 OFFSET ?)`, sandboxID, eventType, sandboxID, eventType, keep)
}

// StatusCount is how many sandboxes have one status.
type StatusCount struct {
	Status string `db:"status"`
	Count  int64  `db:"count"`
}

// CountSandboxes counts the sandboxes by status.
func CountSandboxes(q Querier) ([]StatusCount, error) {
	return column[StatusCount](q, "SELECT status, count(*) AS count FROM sandboxes GROUP BY status")
}
