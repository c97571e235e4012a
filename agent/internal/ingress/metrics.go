package ingress

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"berth/agent/internal/ingress/proxy"
)

const scrapeTimeout = 3 * time.Second

// Describe implements prometheus.Collector. It declares nothing, which leaves Collect free to send what there is.
func (Subprocess) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector. It sends nothing while there is no route.
func (s Subprocess) Collect(out chan<- prometheus.Metric) {
	if !s.Started() {
		return
	}
	send := func(name, help string, kind prometheus.ValueType, value float64) {
		out <- prometheus.MustNewConstMetric(describe(name, help), kind, value)
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	m, err := proxy.ReadMetrics.Call(ctx, s.Process, struct{}{})
	const upHelp = "Whether the ingress process answers."
	if err != nil {
		send("up", upHelp, prometheus.GaugeValue, 0)
		return
	}
	send("up", upHelp, prometheus.GaugeValue, 1)
	send("connections", "Open connections of clients.", prometheus.GaugeValue, float64(m.Connections))
	send("requests_in_flight", "Requests under way.", prometheus.GaugeValue, float64(m.Requests))
	send("refused_connections_total", "Connections past the limit.",
		prometheus.CounterValue, float64(m.RefusedConnections))
	send("refused_requests_total", "Requests past the limit.", prometheus.CounterValue, float64(m.RefusedRequests))
	send("connect_failures_total", "Attempts that reached no pod.", prometheus.CounterValue, float64(m.Retries))
	for _, r := range m.Routes {
		collectRoute(out, r)
	}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("berth_ingress_"+name, help, labels, nil)
}

func collectRoute(out chan<- prometheus.Metric, r proxy.RouteMetrics) {
	source := r.Source
	requests := describe("requests_total", "Requests that have ended.", "kind", "namespace", "route", "code")
	for i, count := range r.ByClass {
		out <- prometheus.MustNewConstMetric(requests, prometheus.CounterValue, float64(count),
			source.Kind, source.Namespace, source.Name, fmt.Sprint(i+1, "xx"))
	}
	var total uint64
	buckets := map[float64]uint64{}
	for i, count := range r.Buckets {
		total += count
		if i < len(proxy.LatencyBuckets) {
			buckets[proxy.LatencyBuckets[i]] = total
		}
	}
	latency := describe("request_duration_seconds", "Time until the response begins.", "kind", "namespace", "route")
	out <- prometheus.MustNewConstHistogram(latency, total, r.Latency.Seconds(), buckets,
		source.Kind, source.Namespace, source.Name)
}
