// Package metrics shows the node to Prometheus, under the names of kube-state-metrics, cAdvisor and the kubelet where
// they have one. Nothing is measured between scrapes, and only the sizes of claims are kept.
package metrics

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"

	"berth/agent/internal/health"
	"berth/specs"
	"berth/store"
)

// Node is what is measured.
type Node struct {
	Store         *store.Store
	Name, Version string
	// DiskUse asks containerd how full the disk with the images is.
	DiskUse func() (float64, error)
	// Problems become conditions of the node.
	Problems *health.Problems
	// Collectors add the metrics of other processes.
	Collectors []prometheus.Collector
	// Containers are not measured without Containers, nor claims without ClaimsFolder.
	Containers   ContainerStats
	ClaimsFolder string
}

// Handler serves /metrics.
func Handler(node Node) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector{node, &claimSizes{}},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	registry.MustRegister(node.Collectors...)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	return mux
}

type collector struct {
	Node
	claimSizes *claimSizes
}

// Describe declares nothing, which leaves the collector free to send what there is.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	top := series{out: out}
	use, err := c.DiskUse()
	top.with("version", c.Version).send("berth_build_info", 1)
	top.flag("berth_containerd_up", err == nil)
	if err == nil {
		top.send("berth_image_disk_used_ratio", use)
	}
	c.nodeCondition(top, corev1.NodeReady, statusOf(err == nil))
	c.collectProblems(top)
	if v, ok := specs.DecodeManifestVersion(c.Store.Setting(specs.ManifestVersionSetting)); ok {
		version := top.with("reference", v.Reference).with("digest", v.Digest).with("revision", v.Revision)
		version.send("berth_manifest_source_info", 1)
	}
	c.collectContainers(top)
	c.collectClaims(top)
	for _, kind := range specs.Kinds() {
		if kind.Diagnostic {
			continue
		}
		records, _ := c.Store.List(kind, "")
		for _, record := range records {
			obj := record.Object
			top.with("namespace", obj.GetNamespace()).with(kind.MetricLabel(), obj.GetName()).object(record)
		}
	}
}

// collectProblems always sends the manifest folder's gauge, so that a dashboard can tell "good" from "no data".
func (c collector) collectProblems(top series) {
	badManifest := false
	conditions, _ := c.Problems.Conditions()
	for _, condition := range conditions {
		c.nodeCondition(top, condition.Type, condition.Status)
		badManifest = badManifest || condition.Type == "BadManifest" || condition.Type == "BadManifestVersion"
	}
	top.flag("berth_bad_manifest", badManifest)
}

func (c collector) nodeCondition(top series, name corev1.NodeConditionType, status corev1.ConditionStatus) {
	top.with("node", c.Name).with("condition", string(name)).condition("kube_node_status_condition", "status", status)
}

func statusOf(holds bool) corev1.ConditionStatus {
	if holds {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}

// series sends samples that share some labels.
type series struct {
	out           chan<- prometheus.Metric
	names, values []string
}

func (s series) with(name, value string) series {
	n := len(s.names)
	return series{s.out, append(s.names[:n:n], name), append(s.values[:n:n], strings.ToValidUTF8(value, "?"))}
}

func (s series) send(name string, value float64) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, "", s.names, nil), kind, value, s.values...)
}

func (s series) flag(name string, set bool) {
	if set {
		s.send(name, 1)
	} else {
		s.send(name, 0)
	}
}

// oneOf sends a sample for each choice, which is 1 for the one that holds.
func (s series) oneOf(name, label, holds string, choices ...string) {
	for _, choice := range choices {
		s.with(label, choice).flag(name, choice == holds)
	}
}

func (s series) condition(name, label string, status corev1.ConditionStatus) {
	s.oneOf(name, label, strings.ToLower(string(status)), "true", "false", "unknown")
}
