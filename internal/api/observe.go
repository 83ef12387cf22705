package api

import (
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/felixge/httpsnoop"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Metrics is what /metrics serves.
type Metrics struct {
	*prometheus.Registry
	requests *prometheus.HistogramVec
}

// NewMetrics returns a registry that has the process's and the requests' metrics.
func NewMetrics() *Metrics {
	m := &Metrics{Registry: prometheus.NewRegistry(), requests: prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "amberbox_request_duration_seconds",
		Help:    "Time to answer a request, by route and status.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
	}, []string{"route", "status"})}
	m.MustRegister(m.requests, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *Metrics) handler() http.Handler { return promhttp.HandlerFor(m, promhttp.HandlerOpts{}) }

// observed logs and measures each request. It logs no header, query or body.
func (d *door) observed(metrics *Metrics, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		result := httpsnoop.CaptureMetrics(next, w, r)
		metrics.requests.WithLabelValues(r.Pattern, strconv.Itoa(result.Code)).Observe(result.Duration.Seconds())
		level := slog.LevelInfo
		if r.Method == http.MethodGet && result.Code < http.StatusInternalServerError {
			level = slog.LevelDebug
		}
		d.log.Log(r.Context(), level, "request", "route", r.Pattern, "id", r.PathValue("id"),
			"status", result.Code, "duration", result.Duration.Round(time.Microsecond).String())
	})
}
