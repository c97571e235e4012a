package proxy

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"berth/agent/internal/ingress/route"
)

// LatencyBuckets are the upper bounds of the histogram of latencies, in seconds.
var LatencyBuckets = [...]float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

// Metrics is what the process has counted since it started.
type Metrics struct {
	Routes             []RouteMetrics `json:"routes"`
	Connections        int64          `json:"connections"`
	Requests           int64          `json:"requests"`
	RefusedConnections uint64         `json:"refusedConnections"`
	RefusedRequests    uint64         `json:"refusedRequests"`
	Retries            uint64         `json:"retries"`
}

// RouteMetrics counts the requests of one Ingress or HTTPRoute. The zero Source has those that matched no rule.
type RouteMetrics struct {
	Source route.Source `json:"source"`
	// ByClass counts the statuses by their first digit, from 1 to 5.
	ByClass [5]uint64 `json:"byClass"`
	// Buckets is not cumulative. Its last element counts the latencies beyond LatencyBuckets.
	Buckets [len(LatencyBuckets) + 1]uint64 `json:"buckets"`
	Latency time.Duration                   `json:"latency"`
}

type metrics struct {
	refusedConnections, refusedRequests, retries atomic.Uint64
}

// counters are one route's. Nothing that a client sends adds a series.
type counters struct {
	byClass [5]atomic.Uint64
	buckets [len(LatencyBuckets) + 1]atomic.Uint64
	latency atomic.Int64
}

// countersFor keeps the counters of the routes that are still in the table.
func countersFor(table route.Table, old map[route.Source]*counters) map[route.Source]*counters {
	all := map[route.Source]*counters{{}: cmp.Or(old[route.Source{}], &counters{})}
	for _, rule := range table.Rules {
		if all[rule.Source] == nil {
			all[rule.Source] = cmp.Or(old[rule.Source], &counters{})
		}
	}
	return all
}

// record counts a request that has ended without a status, or with one beyond 599, as an error.
func (c *counters) record(status int, latency time.Duration) {
	class := min(cmp.Or(status/100, len(c.byClass)), len(c.byClass))
	c.byClass[class-1].Add(1)
	bucket, _ := slices.BinarySearch(LatencyBuckets[:], latency.Seconds())
	c.buckets[bucket].Add(1)
	c.latency.Add(int64(latency))
}

// Metrics reads the counters.
func (p *Proxy) Metrics() Metrics {
	m := Metrics{
		Connections:        p.connections.held(),
		Requests:           p.requests.held(),
		RefusedConnections: p.metrics.refusedConnections.Load(),
		RefusedRequests:    p.metrics.refusedRequests.Load(),
		Retries:            p.metrics.retries.Load(),
	}
	for source, c := range p.config.Load().counters {
		r := RouteMetrics{Source: source, Latency: time.Duration(c.latency.Load())}
		for i := range c.byClass {
			r.ByClass[i] = c.byClass[i].Load()
		}
		for i := range c.buckets {
			r.Buckets[i] = c.buckets[i].Load()
		}
		m.Routes = append(m.Routes, r)
	}
	return m
}
