package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// samples are all the measurements of one thing. None is ever dropped.
type samples []float64

// repeat takes n samples.
func repeat(n int, sample func() float64) samples {
	taken := make(samples, n)
	for i := range taken {
		taken[i] = sample()
	}
	return taken
}

// shared takes samples once, for all the rows that show them.
func shared(measure func(*rig) samples) func(*rig) samples {
	var taken samples
	return func(r *rig) samples {
		if taken == nil {
			taken = measure(r)
		}
		return taken
	}
}

// timed returns how many milliseconds f takes.
func timed(f func()) float64 {
	start := time.Now()
	f()
	return float64(time.Since(start)) / float64(time.Millisecond)
}

// percentile returns the sample of nearest rank, so p99 of up to 99 samples is the worst.
func (s samples) percentile(p float64) float64 {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(p*float64(len(s))/100))-1]
}

// figure prints a number to three significant digits, or all its whole ones.
func figure(v float64) string {
	if math.Abs(v) >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return fmt.Sprintf("%.3g", v)
}
