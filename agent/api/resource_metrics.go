package api

import (
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"berth/agent/pod"
	"berth/specs"
)

// The API of metrics-server, which kubectl top and k9s read.

var metricsVersion = schema.GroupVersion{Group: "metrics.k8s.io", Version: "v1beta1"}

// resourceMetrics is a NodeMetrics, which has Usage, or a PodMetrics, which has Containers.
type resourceMetrics struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta   `json:"metadata"`
	Timestamp       metav1.Time         `json:"timestamp"`
	Window          metav1.Duration     `json:"window"`
	Usage           corev1.ResourceList `json:"usage,omitempty"`
	Containers      []containerMetrics  `json:"containers,omitempty"`
}

type containerMetrics struct {
	Name  string              `json:"name"`
	Usage corev1.ResourceList `json:"usage"`
}

func (s *server) metricsResources() []computedResource {
	verbs := []string{"get", "list"}
	nodes := metav1.APIResource{Name: "nodes", Kind: "NodeMetrics", Verbs: verbs}
	pods := metav1.APIResource{Name: "pods", Kind: "PodMetrics", Verbs: verbs, Namespaced: true}
	return []computedResource{
		{APIResource: nodes, in: metricsVersion, read: s.nodeMetrics},
		{APIResource: pods, in: metricsVersion, read: s.podMetrics},
	}
}

func (s *server) nodeMetrics(c call) error {
	return s.sendMetrics(c, "nodes", "NodeMetrics", func(m measurement) []resourceMetrics {
		meta := metav1.ObjectMeta{Name: s.NodeName, Labels: specs.LocalNode(s.NodeName).Labels}
		return []resourceMetrics{{Metadata: meta, Usage: m.usage(m.before.host, m.after.host)}}
	})
}

func (s *server) podMetrics(c call) error {
	return s.sendMetrics(c, "pods", "PodMetrics", func(m measurement) (all []resourceMetrics) {
		records, _ := s.Store.List(specs.Pods, c.key.Namespace)
		everyPod := filter{specs.Pods.Key("", ""), labels.Everything(), fields.Everything()}
		for _, obj := range everyPod.pick(records) {
			if containers := m.ofContainers(obj.(*corev1.Pod)); len(containers) > 0 {
				meta := metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: obj.GetName(), Labels: obj.GetLabels()}
				all = append(all, resourceMetrics{Metadata: meta, Containers: containers})
			}
		}
		return all
	})
}

// sendMetrics sends those that the request selects.
func (s *server) sendMetrics(c call, name, kind string, gather func(measurement) []resourceMetrics) error {
	if c.flag("watch") {
		return apierrors.NewMethodNotSupported(metricsVersion.WithResource(name).GroupResource(), "watch")
	}
	selectable := func(meta metav1.ObjectMeta) fields.Set {
		return fields.Set{"metadata.name": meta.Name, "metadata.namespace": meta.Namespace}
	}
	f, err := c.filterOn(selectable(metav1.ObjectMeta{}))
	if err != nil {
		return err
	}
	m, err := s.meter.measure(s.sample)
	if err != nil {
		return err
	}
	items := []resourceMetrics{}
	for _, item := range gather(m) {
		meta := item.Metadata
		isNamed := c.key.Name == "" || c.key.Name == meta.Name
		if isNamed && f.labels.Matches(labels.Set(meta.Labels)) && f.fields.Matches(selectable(meta)) {
			item.TypeMeta = metav1.TypeMeta{APIVersion: metricsVersion.String(), Kind: kind}
			item.Timestamp = specs.Timestamp(m.after.at)
			item.Window.Duration = m.window().Round(time.Millisecond)
			items = append(items, item)
		}
	}
	switch {
	case c.key.Name == "":
		listType := metav1.TypeMeta{APIVersion: metricsVersion.String(), Kind: kind + "List"}
		send(c, http.StatusOK, List[resourceMetrics]{TypeMeta: listType, Items: items})
	case len(items) == 0:
		return apierrors.NewNotFound(metricsVersion.WithResource(name).GroupResource(), c.key.Name)
	default:
		send(c, http.StatusOK, items[0])
	}
	return nil
}

// ofContainers leaves out the containers that could not be measured.
func (m measurement) ofContainers(p *corev1.Pod) (all []containerMetrics) {
	for _, status := range specs.AllStatusesWithEphemeral(p) {
		id := pod.IDOf(status.ContainerID)
		if after, measured := m.after.containers[id]; measured {
			// One that has started since the first sample has had all its time in the window.
			all = append(all, containerMetrics{status.Name, m.usage(m.before.containers[id], after)})
		}
	}
	return all
}

func (m measurement) usage(before, after reading) corev1.ResourceList {
	nanocores := float64(max(after.cpu-before.cpu, 0)) / m.window().Seconds()
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewScaledQuantity(int64(nanocores), resource.Nano),
		corev1.ResourceMemory: *resource.NewQuantity(after.memory, resource.BinarySI),
	}
}
