package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/amberbox/amberbox/internal/api"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/node"
)

// newMetrics adds the gauges that are read when /metrics is.
func newMetrics(m *control.Manager, n *node.Node) *api.Metrics {
	metrics := api.NewMetrics()
	sandboxes := prometheus.NewDesc("amberbox_sandboxes", "Sandboxes by status.", []string{"status"}, nil)
	ready := prometheus.NewDesc("amberbox_pool_ready", "Machines ready in the pool.", nil, nil)
	wanted := prometheus.NewDesc("amberbox_pool_wanted", "Machines in the pool when it is full.", nil, nil)
	free := prometheus.NewDesc("amberbox_host_free_bytes", "Memory and disk left on the host.", []string{"resource"}, nil)
	metrics.MustRegister(unchecked(func(out chan<- prometheus.Metric) {
		gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
		}
		counts, err := m.CountSandboxes()
		if err != nil {
			out <- prometheus.NewInvalidMetric(sandboxes, err)
		}
		for _, c := range counts {
			gauge(sandboxes, c.Count, c.Status)
		}
		pooled, want := n.Pooled()
		gauge(ready, int64(pooled))
		gauge(wanted, int64(want))
		memory, disk := n.Free()
		gauge(free, memory, "memory")
		gauge(free, disk, "disk")
	}))
	return metrics
}

// unchecked is a collector whose metrics vary from one scrape to the next.
type unchecked func(chan<- prometheus.Metric)

func (unchecked) Describe(chan<- *prometheus.Desc)       {}
func (u unchecked) Collect(out chan<- prometheus.Metric) { u(out) }
