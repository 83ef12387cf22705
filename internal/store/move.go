package store

import (
	"errors"

	"github.com/amberbox/amberbox/apiv1"
)

// Move copies a single host's records into an empty database, as those of a node.
func Move(from *Store, to *Tx, node string) error {
	if n, err := Accounts.Count(to, Where{}); err != nil {
		return err
	} else if n > 0 {
		return errors.New("the database has accounts already; give an empty one, and start the replicas after the move")
	}
	// In the order of their references.
	for _, copyTable := range []func(*Store, *Tx) error{
		Accounts.copy, Groups.copy, Keys.copy, Secrets.copy, Images.copy, Sandboxes.copy,
		Snapshots.copy, Events.copy, Ports.copy, Usages.copy, Credits.copy, Replays.copy, Passes.copy,
	} {
		if err := copyTable(from, to); err != nil {
			return err
		}
	}
	err := Sandboxes.each(from, func(sb *Sandbox) error { return SetLabels(to, sb.ID, sb.Metadata.V) })
	return errors.Join(err,
		to.exec("UPDATE sandboxes SET node = ? WHERE disk <> '' OR status = ?", node, apiv1.Deleting),
		to.exec("UPDATE snapshots SET node = ? WHERE held", node))
}

func (t Table[T]) copy(from *Store, to *Tx) error {
	return t.each(from, func(record *T) error { return t.Insert(to, record) })
}

// each visits every record, and holds few in memory.
func (t Table[T]) each(q Querier, visit func(*T) error) error {
	for after := ""; ; {
		records, err := column[T](q, t.selection+t.name+" WHERE id > ? ORDER BY id LIMIT 1000", after)
		if err != nil || len(records) == 0 {
			return err
		}
		for i := range records {
			if err := visit(&records[i]); err != nil {
				return err
			}
		}
		after = rowOf(&records[len(records)-1]).ID
	}
}
