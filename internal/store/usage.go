package store

// DayUsage is what several sandboxes ran on one day.
type DayUsage struct {
	Day        string `db:"day"`
	Seconds    int64  `db:"seconds"`
	CostMicros int64  `db:"cost_micros"`
}

// UsageByDay sums the usage that matches, in no order.
func UsageByDay(q Querier, w Where) ([]DayUsage, error) {
	return column[DayUsage](q, "SELECT day, sum(seconds) AS seconds, sum(cost_micros) AS cost_micros FROM usage"+w.sql()+" GROUP BY day", w.args...)
}
