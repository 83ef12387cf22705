package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// A result is a row with its samples, or the reason that it has none.
type result struct {
	row
	ourSamples, peerSamples samples
	err                     error
}

// ratio is the peer's median over ours. Every row measures a cost, so above 1 is in our favour.
func (r result) ratio() float64 { return r.peerSamples.percentile(50) / r.ourSamples.percentile(50) }

// A target is what a row should reach.
type target struct {
	text string
	met  func(result) bool
}

// faster wants a ratio of at least factor.
func faster(factor float64) *target {
	return &target{"≥ " + figure(factor) + "×", func(r result) bool { return r.ratio() >= factor }}
}

// under wants our median below limit, in the row's unit.
func under(limit float64) *target {
	return &target{"< " + figure(limit), func(r result) bool { return r.ourSamples.percentile(50) < limit }}
}

// addsUnder wants our median less than limit above the peer's.
func addsUnder(limit float64) *target {
	return &target{"adds < " + figure(limit), func(r result) bool {
		return r.ourSamples.percentile(50)-r.peerSamples.percentile(50) < limit
	}}
}

func printTable(w io.Writer, results []result) {
	fmt.Fprintln(w, "| Measure | Unit | p50 | p99 | n | Beside | p50 | p99 | n | Ratio | Target |")
	fmt.Fprintln(w, "|---|---|--:|--:|--:|---|--:|--:|--:|--:|---|")
	for _, r := range results {
		fmt.Fprintf(w, "| %s |\n", strings.Join(r.cells(), " | "))
	}
}

func (r result) cells() []string {
	var ratio, verdict string
	if len(r.peerSamples) > 0 {
		ratio = figure(r.ratio()) + "×"
	}
	switch {
	case r.err != nil:
		verdict = "**failed**"
	case r.target == nil:
	case r.target.met(r):
		verdict = r.target.text + ", met"
	default:
		verdict = r.target.text + ", **missed**"
	}
	return slices.Concat([]string{r.name, cmp.Or(r.unit, "ms")}, r.ourSamples.cells(), []string{r.peerName}, r.peerSamples.cells(), []string{ratio, verdict})
}

func (s samples) cells() []string {
	if len(s) == 0 {
		return make([]string, 3)
	}
	return []string{figure(s.percentile(50)), figure(s.percentile(99)), strconv.Itoa(len(s))}
}

// hardware describes this host in a sentence.
func hardware() string {
	model := runtime.GOARCH
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpuinfo); match != nil {
		model = string(match[1])
	}
	var system unix.Sysinfo_t
	var kernel unix.Utsname
	check(errors.Join(unix.Sysinfo(&system), unix.Uname(&kernel)))
	const loadScale = 1 << 16
	return fmt.Sprintf("%d × %s, %s of memory, Linux %s, load average %.1f at the start.",
		runtime.NumCPU(), model, humanize.IBytes(system.Totalram*uint64(system.Unit)),
		unix.ByteSliceToString(kernel.Release[:]), float64(system.Loads[0])/loadScale)
}
