package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// maxDays is the server's own bound on timers.
	maxDays = 36500
)

var errDuration = errors.New("write a duration with its unit, such as 90s, 15m, 1h30m or 30d, or 0 for none")

// parseDuration extends time.ParseDuration with a leading count of days, and with "never" for 0.
func parseDuration(text string) (time.Duration, error) {
	if text == "never" || text == "none" {
		return 0, nil
	}
	var days uint64
	if count, rest, ok := strings.Cut(text, "d"); ok {
		var err error
		if days, err = strconv.ParseUint(count, 10, 32); err != nil {
			return 0, errDuration
		}
		text = "0s" + rest
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errDuration
	}
	if days > maxDays || d > time.Duration(maxDays-days)*day {
		return 0, fmt.Errorf("the longest duration is %dd", maxDays)
	}
	return time.Duration(days)*day + d, nil
}

// durationFlag stores a duration as a count of units. The count stays nil until the flag is given.
type durationFlag struct {
	count **int64
	unit  time.Duration
}

func seconds(count **int64) durationFlag { return durationFlag{count, time.Second} }

func (f durationFlag) Set(text string) error {
	d, err := parseDuration(text)
	if err != nil {
		return err
	}
	// Rounding down could give 0, which turns a timer off.
	if d%f.unit != 0 {
		return fmt.Errorf("it must be a multiple of %s", f.unit)
	}
	*f.count = new(int64(d / f.unit))
	return nil
}

func (f durationFlag) String() string {
	if f.count == nil || *f.count == nil {
		return ""
	}
	return (time.Duration(**f.count) * f.unit).String()
}

func (durationFlag) Type() string { return "duration" }

// formatSeconds writes a count of seconds as parseDuration reads it.
func formatSeconds(n int64) string {
	d := time.Duration(n) * time.Second
	if d > 0 && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return d.String()
}
