package store

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"reflect"
	"strings"

	"github.com/amberbox/amberbox/apiv1"
	"github.com/amberbox/amberbox/internal/fault"
)

// Row is what every record has.
type Row struct {
	ID        string `db:"id"`
	Seq       int64  `db:"seq"` // set by Insert, if it is 0
	CreatedAt Time   `db:"created_at"`
}

func (r *Row) row() *Row { return r }

// Table reads and writes the records of type T, a struct that embeds Row and
// has a db tag on every other field.
type Table[T any] struct {
	name    string
	columns []string
	fields  [][]int
	// selection names the columns, so that a newer server may add some meanwhile.
	selection string
}

func table[T any](name string) Table[T] {
	t := Table[T]{name: name}
	for _, f := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		if column := f.Tag.Get("db"); column != "" {
			t.columns, t.fields = append(t.columns, column), append(t.fields, f.Index)
		}
	}
	t.selection = "SELECT " + name + "." + strings.Join(t.columns, ", "+name+".") + " FROM "
	return t
}

func (t Table[T]) values(record *T) []any {
	v := reflect.ValueOf(record).Elem()
	values := make([]any, len(t.fields))
	for i, index := range t.fields {
		values[i] = v.FieldByIndex(index).Interface()
	}
	return values
}

func rowOf(record any) *Row { return record.(interface{ row() *Row }).row() }

// Insert adds a record, as the table's newest.
func (t Table[T]) Insert(tx *Tx, record *T) error {
	return t.insert(tx, record, "")
}

func (t Table[T]) insert(tx *Tx, record *T, onConflict string) error {
	if row := rowOf(record); row.Seq == 0 {
		row.Seq = tx.store.NextSeq()
	}
	return tx.exec("INSERT INTO "+t.name+" ("+strings.Join(t.columns, ", ")+") VALUES ("+placeholders(len(t.columns))+") "+onConflict,
		t.values(record)...)
}

// Update reads the record id, lets change alter it, and writes the columns that differ.
func (t Table[T]) Update(tx *Tx, id string, change func(*T) error) (T, error) {
	record, err := t.Get(tx, id)
	if err != nil {
		return record, err
	}
	before, err := t.encoded(&record)
	if err != nil {
		return record, err
	}
	if err := change(&record); err != nil {
		return record, err
	}
	after, err := t.encoded(&record)
	if err != nil {
		return record, err
	}
	var sets []string
	var args []any
	for i, value := range after {
		if value != before[i] {
			sets, args = append(sets, t.columns[i]+" = ?"), append(args, value)
		}
	}
	if len(sets) == 0 {
		return record, nil
	}
	return record, tx.exec("UPDATE "+t.name+" SET "+strings.Join(sets, ", ")+" WHERE id = ?", append(args, id)...)
}

// encoded returns a record's values as the database holds them.
func (t Table[T]) encoded(record *T) (_ []any, err error) {
	values := t.values(record)
	for i := range values {
		if values[i], err = driver.DefaultParameterConverter.ConvertValue(values[i]); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// Delete removes the records that match.
func (t Table[T]) Delete(tx *Tx, w Where) error {
	return tx.exec("DELETE FROM "+t.name+w.sql(), w.args...)
}

// Get returns the record id, or ErrNotFound.
func (t Table[T]) Get(q Querier, id string) (T, error) {
	return t.one(q, " WHERE id = ?", id)
}

// Newest returns the newest record that matches, or ErrNotFound.
func (t Table[T]) Newest(q Querier, w Where) (T, error) {
	return t.one(q, w.sql()+" ORDER BY seq DESC LIMIT 1", w.args...)
}

func (t Table[T]) one(q Querier, clause string, args ...any) (T, error) {
	return scalar[T](q, t.selection+t.name+clause, args...)
}

// All returns the records that match, in no order.
func (t Table[T]) All(q Querier, w Where) ([]T, error) {
	return column[T](q, t.selection+t.name+w.sql(), w.args...)
}

// Count returns how many records match.
func (t Table[T]) Count(q Querier, w Where) (int64, error) {
	return t.aggregate(q, "count(*)", w)
}

func (t Table[T]) aggregate(q Querier, expr string, w Where) (int64, error) {
	return scalar[int64](q, "SELECT coalesce("+expr+", 0) FROM "+t.name+w.sql(), w.args...)
}

// Page returns one page of the records that match, newest first, and the
// cursor of the next page if there is one.
func (t Table[T]) Page(q Querier, w Where, page apiv1.Page) (records []T, next string, err error) {
	after, order := "seq < ?", "DESC"
	if w.oldestFirst {
		after, order = "seq > ?", "ASC"
	}
	if page.StartingAfter != "" {
		// Within the caller's scope, so that it learns nothing of others' ids.
		last, err := t.Newest(q, w.scope().Is("id", page.StartingAfter))
		if errors.Is(err, ErrNotFound) {
			return nil, "", fault.Invalid("starting_after %.100q is not in this list; pass the next_cursor of the previous page", page.StartingAfter)
		} else if err != nil {
			return nil, "", err
		}
		w = w.and(after, rowOf(&last).Seq)
	}
	lead := cmp.Or(w.lead, t.name)
	query := t.selection + lead + w.join + w.sql() + " ORDER BY " + lead + ".seq " + order + " LIMIT ?"
	records, err = column[T](q, query, append(w.args, page.Limit+1)...)
	if len(records) > page.Limit {
		records = records[:page.Limit]
		next = rowOf(&records[page.Limit-1]).ID
	}
	return records, next, err
}
