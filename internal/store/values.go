package store

import (
	"database/sql/driver"
	"encoding/json/v2"
	"fmt"
	"time"
)

// Time is microseconds since 1970. The zero value means unset.
type Time int64

// At converts t.
func At(t time.Time) Time { return Time(t.UnixMicro()) }

// Time converts t, to UTC.
func (t Time) Time() time.Time { return time.UnixMicro(int64(t)).UTC() }

// Ptr converts t, or returns nil if it is unset.
func (t Time) Ptr() *time.Time {
	if t == 0 {
		return nil
	}
	return new(t.Time())
}

// Plus returns the time that many seconds later.
func (t Time) Plus(seconds int64) Time { return t + Time(seconds*1e6) }

// Deadline is like Plus, but 0 seconds mean no deadline.
func (t Time) Deadline(seconds int64) Time {
	if seconds == 0 {
		return 0
	}
	return t.Plus(seconds)
}

// Passed reports whether t is set and not after now.
func (t Time) Passed(now Time) bool { return t != 0 && t <= now }

// Earliest returns the earliest of the times that are set.
func Earliest(times ...Time) (first Time) {
	for _, t := range times {
		if t != 0 && (first == 0 || t < first) {
			first = t
		}
	}
	return first
}

// JSON is a column that holds V as JSON.
type JSON[T any] struct {
	V T
}

// Value implements driver.Valuer.
func (j JSON[T]) Value() (driver.Value, error) {
	data, err := json.Marshal(j.V, json.Deterministic(true))
	return string(data), err
}

// Scan implements sql.Scanner.
func (j *JSON[T]) Scan(src any) error {
	text, ok := src.(string)
	if !ok {
		return fmt.Errorf("a JSON column holds %T", src)
	}
	return json.Unmarshal([]byte(text), &j.V)
}
