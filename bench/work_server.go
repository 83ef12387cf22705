package main

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/amberbox/amberbox/apiv1"
)

// peakMemory measures the server's largest resident size while a file goes up and down.
func peakMemory(size int) func(*rig) samples {
	return func(r *rig) samples {
		a := r.amberbox()
		id := a.create("")
		defer a.remove(id)
		return repeat(r.scale(3), func() float64 {
			a.resetPeakMemory()
			send(a, id, r.scale(size))
			receive(a, id, r.scale(size))
			return float64(must(a.process().NewStatus()).VmHWM) / mib
		})
	}
}

func list(a *amberbox) func() float64 {
	return func() float64 {
		var page apiv1.List[apiv1.Sandbox]
		took := timed(func() { check(a.Do(a.ctx, http.MethodGet, "/v1/sandboxes?limit=50", nil, &page)) })
		expect(len(page.Data) == 50, "the page holds %d sandboxes", len(page.Data))
		return took
	}
}

func get(a *amberbox) func() float64 {
	return func() float64 {
		id := a.seeded[rand.N(len(a.seeded))]
		return timed(func() { must(a.Sandbox(a.ctx, id)) })
	}
}

func create(a *amberbox) func() float64 {
	return func() float64 {
		var id string
		took := timed(func() { id = a.create("") })
		a.remove(id)
		a.settle() // Or the other server's sample would pay for it.
		return took
	}
}

func idleCPU(r *rig) samples {
	const window = 5 * time.Second
	a := r.amberbox()
	ids := make([]string, r.scale(20))
	for i := range ids {
		ids[i] = a.create("")
		defer a.remove(ids[i])
		command(a, ids[i])
	}
	a.settle()
	sandboxSeconds := func() (total float64) {
		for _, id := range ids {
			total += must(a.Metrics(a.ctx, id)).CPUSeconds
		}
		return total
	}
	serverSeconds := func() float64 { return must(a.process().Stat()).CPUTime() }
	return repeat(r.scale(3), func() float64 {
		// In this order, the server is not charged for answering about the sandboxes.
		before := sandboxSeconds() + serverSeconds()
		r.pause(window)
		return 100 * (serverSeconds() + sandboxSeconds() - before) / window.Seconds()
	})
}
