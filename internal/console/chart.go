package console

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/amberbox/amberbox/apiv1"
)

const (
	// A chart spans from minWindow to maxWindow, as its history grows.
	minWindow = 10 * time.Second
	maxWindow = 5 * time.Minute
	// minGap keeps many viewers from making a history any longer than one does.
	minGap = time.Second
)

// history holds the metrics that pages have shown lately. Nothing is sampled
// while nobody looks.
type history struct {
	mu     sync.Mutex
	trails map[string]*trail // by sandbox id
}

type trail struct {
	samples []apiv1.Metrics // only appended to, so readers need no copy
	forget  *time.Timer
}

// add records a sample, and returns the sandbox's recent ones.
func (h *history) add(m apiv1.Metrics) []apiv1.Metrics {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.trails == nil {
		h.trails = map[string]*trail{}
	}
	t := h.trails[m.ID]
	if t == nil {
		t = &trail{forget: time.AfterFunc(maxWindow, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			delete(h.trails, m.ID)
		})}
		h.trails[m.ID] = t
	}
	t.forget.Reset(maxWindow)
	if n := len(t.samples); n == 0 || m.At.Sub(t.samples[n-1].At) >= minGap {
		t.samples = append(t.samples, m)
	}
	for m.At.Sub(t.samples[0].At) > maxWindow {
		t.samples = t.samples[1:]
	}
	return t.samples
}

// A chart is one resource over time, drawn in a box of 100 by 100.
type chart struct {
	Name, Now, Limit string
	// Top and Window label its axes.
	Top, Window string
	// Line and Area are the points of a polyline and a polygon.
	Line, Area string
}

type charts struct{ CPU, Memory, Disk chart }

// chartsOf samples a sandbox. It returns nil for one that cannot be measured, as when it has just ended.
func (v *visit) chartsOf(id string) *charts {
	now, err := v.Manager.SandboxMetrics(v.caller, id)
	if err != nil {
		return nil
	}
	samples := v.history.add(now)
	percent := func(n int64) string { return fmt.Sprint(n, "%") }
	c := &charts{
		CPU: plot("CPU", samples, 25, percent, func(i int) int64 {
			if len(samples) == 1 {
				return 0
			}
			from, to := samples[max(i, 1)-1], samples[max(i, 1)]
			// The count starts again with each run.
			return int64(math.Round(100 * max(to.CPUSeconds-from.CPUSeconds, 0) / to.At.Sub(from.At).Seconds()))
		}),
		Memory: plot("Memory", samples, 64<<20, byteSize, func(i int) int64 { return samples[i].MemoryBytes }),
		Disk:   plot("Disk", samples, 1<<20, byteSize, func(i int) int64 { return samples[i].DiskBytes }),
	}
	c.CPU.Limit, c.Memory.Limit, c.Disk.Limit = percent(100*int64(now.CPULimit)), byteSize(now.MemoryLimitBytes), byteSize(now.DiskLimitBytes)
	if len(samples) == 1 {
		c.CPU.Now = "…" // It takes two.
	}
	return c
}

// plot draws each sample's value. The scale starts at top, and doubles until all fit.
func plot(name string, samples []apiv1.Metrics, top int64, format func(int64) string, value func(i int) int64) chart {
	last := len(samples) - 1
	for i := range samples {
		for value(i) > top {
			top *= 2
		}
	}
	window := max(samples[last].At.Sub(samples[0].At), minWindow)
	x := func(i int) float64 { return 100 - 100*samples[last].At.Sub(samples[i].At).Seconds()/window.Seconds() }
	var line strings.Builder
	for i := range samples {
		fmt.Fprintf(&line, "%.1f,%.1f ", x(i), 100-100*float64(value(i))/float64(top))
	}
	return chart{
		Name: name, Now: format(value(last)), Top: format(top), Window: span(int64(window.Seconds())),
		Line: line.String(), Area: fmt.Sprintf("%s100,100 %.1f,100", line.String(), x(0)),
	}
}
