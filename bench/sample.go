package main

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strconv"
	"time"
)

// samples are all the measurements of one thing. None is ever dropped.
type samples []float64

// patience is how long one thing is sampled for, with its set-up, at most.
var patience = 5 * time.Second

// repeat takes n samples, or as many as there is patience for: at least three, or two of something very slow.
func repeat(n int, sample func() float64) samples { return inTurn(n, sample)[0] }

// inTurn is repeat for several things, which take turns so that the host's drift meets them alike.
func inTurn(n int, things ...func() float64) []samples {
	taken, start := make([]samples, len(things)), time.Now()
	for round := range n {
		spent := time.Since(start) / time.Duration(len(things))
		if round >= 3 && spent > patience || round == 2 && spent > 4*patience {
			break
		}
		for i := range things {
			i = (i + round) % len(things)
			taken[i] = append(taken[i], things[i]())
		}
	}
	return taken
}

// A sampler sets up, and returns a function that takes one sample. What it passes
// to atEnd is called after the last.
type sampler func(r *rig, atEnd func(func())) func() float64

// paired returns w with up to n samples of each side, taken in turn.
func (w row) paired(n int, ours, peer sampler) row {
	var peerSamples samples
	w.ours = shared(func(r *rig) samples {
		var scope rig
		defer scope.close()
		taken := inTurn(r.scale(n), ours(r, scope.atExit), peer(r, scope.atExit))
		peerSamples = taken[1]
		return taken[0]
	})
	w.peer = func(r *rig) samples {
		w.ours(r)
		return peerSamples
	}
	return w
}

// alone takes up to n samples with nothing beside them.
func alone(n int, s sampler) func(*rig) samples {
	return func(r *rig) samples {
		var scope rig
		defer scope.close()
		return repeat(r.scale(n), s(r, scope.atExit))
	}
}

// byLine starts a program that prints a sample to warm up, and then one for each line of its input.
func byLine(cmd *exec.Cmd, atEnd func(func())) func() float64 {
	requests, replies := must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	atEnd(func() { check(errors.Join(requests.Close(), cmd.Wait())) })
	next := func() float64 {
		expect(replies.Scan(), "%s gave no sample", cmd.Path)
		return must(strconv.ParseFloat(replies.Text(), 64))
	}
	next()
	return func() float64 {
		must(fmt.Fprintln(requests))
		return next()
	}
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
