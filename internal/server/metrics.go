package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/amberbox/amberbox/internal/api"
	"github.com/amberbox/amberbox/internal/control"
	"github.com/amberbox/amberbox/internal/node"
)

// newMetrics adds the figures that are read when /metrics is. A replica has no
// node, and a node leaves the whole cluster's to the replicas.
func (p *parts) newMetrics(m *control.Manager, n *node.Node) *api.Metrics {
	metrics := api.NewMetrics()
	if p.member == nil {
		metrics.MustRegister(gauges("amberbox_sandboxes", "Sandboxes by status.", "status", func() (map[string]int64, error) {
			counts, err := m.CountSandboxes()
			byStatus := map[string]int64{}
			for _, c := range counts {
				byStatus[c.Status] = c.Count
			}
			return byStatus, err
		}))
	} else {
		metrics.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "amberbox_uploaded_bytes_total", Help: "Bytes sent to the object store."},
			func() float64 { return float64(p.member.objects.Sent()) }))
	}
	if n == nil {
		metrics.MustRegister(gauges("amberbox_nodes", "Nodes by status.", "status", m.CountNodes))
		return metrics
	}
	metrics.MustRegister(
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "amberbox_pool_ready", Help: "Machines ready in the pool."}, func() float64 {
			ready, _ := n.Pooled()
			return float64(ready)
		}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "amberbox_pool_wanted", Help: "Machines in the pool when it is full."}, func() float64 {
			_, want := n.Pooled()
			return float64(want)
		}),
		gauges("amberbox_host_free_bytes", "Memory and disk left on the host.", "resource", func() (map[string]int64, error) {
			memory, disk := n.Free()
			return map[string]int64{"memory": memory, "disk": disk}, nil
		}))
	return metrics
}

// gauges has one for each value of a label that read returns.
func gauges(name, help, label string, read func() (map[string]int64, error)) unchecked {
	desc := prometheus.NewDesc(name, help, []string{label}, nil)
	return func(out chan<- prometheus.Metric) {
		values, err := read()
		if err != nil {
			out <- prometheus.NewInvalidMetric(desc, err)
		}
		for of, value := range values {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), of)
		}
	}
}

// unchecked is a collector whose metrics vary from one scrape to the next.
type unchecked func(chan<- prometheus.Metric)

func (unchecked) Describe(chan<- *prometheus.Desc)       {}
func (u unchecked) Collect(out chan<- prometheus.Metric) { u(out) }
