// Package inputs works out what a pod takes from other objects and from its own
// record: its containers' variables, and the files of its projected volumes. It does no I/O.
//
// Its errors name objects and keys, in the kubelet's words, and never a value.
package inputs

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"berth/specs"
)

// Host is the node, as the downward API shows it.
type Host struct {
	Name string
	// Capacity stands in for a limit that a container does not have.
	Capacity corev1.ResourceList
}

// Source is a pod and all that it can refer to.
type Source struct {
	Pod           *corev1.Pod
	PodIP, HostIP string
	Host          Host
	Get           func(specs.Key) (specs.Record, bool)
}

// data returns the entries of a ConfigMap or a Secret. One that is optional and missing has none.
func (s Source) data(kind *specs.Kind, name string, optional *bool) (map[string][]byte, error) {
	if record, ok := s.Get(kind.Key(s.Pod.Namespace, name)); ok {
		return specs.DataOf(record.Object), nil
	}
	if ptr.Deref(optional, false) {
		return nil, nil
	}
	return nil, fmt.Errorf("%s %q not found", kind.Singular(), name)
}

// field returns a field of the pod, by a path that has been validated.
func (s Source) field(path string) string {
	pod := s.Pod
	if group, key, ok := specs.Subscript(path); ok && group == "labels" {
		return pod.Labels[key]
	} else if ok {
		return pod.Annotations[key]
	}
	switch path {
	case "metadata.labels":
		return listed(pod.Labels)
	case "metadata.annotations":
		return listed(pod.Annotations)
	}
	return map[string]string{
		"metadata.name":           pod.Name,
		"metadata.namespace":      pod.Namespace,
		"metadata.uid":            string(pod.UID),
		"spec.nodeName":           cmp.Or(pod.Spec.NodeName, s.Host.Name),
		"spec.serviceAccountName": cmp.Or(pod.Spec.ServiceAccountName, "default"),
		"status.podIP":            s.PodIP,
		"status.podIPs":           s.PodIP,
		"status.hostIP":           s.HostIP,
		"status.hostIPs":          s.HostIP,
	}[path]
}

func listed(pairs map[string]string) string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		lines = append(lines, key+"="+strconv.Quote(pairs[key]))
	}
	return strings.Join(lines, "\n")
}

// resource returns a request or a limit in units of its divisor, rounded up. own names the container that asks.
func (s Source) resource(ref *corev1.ResourceFieldSelector, own string) string {
	side, name, _ := strings.Cut(ref.Resource, ".")
	resources := specs.ContainerNamed(&s.Pod.Spec, cmp.Or(ref.ContainerName, own)).Resources
	amount := resources.Requests[corev1.ResourceName(name)]
	if side == "limits" {
		amount = resources.Limits[corev1.ResourceName(name)]
		if amount.IsZero() {
			amount = s.Host.Capacity[corev1.ResourceName(name)]
		}
	}
	value, unit := amount.Value(), cmp.Or(ref.Divisor.Value(), 1)
	if name == string(corev1.ResourceCPU) {
		value, unit = amount.MilliValue(), cmp.Or(ref.Divisor.MilliValue(), 1000)
	}
	return strconv.FormatFloat(math.Ceil(float64(value)/float64(unit)), 'f', 0, 64)
}

// Version changes whenever the pod changes, or an object that its variables or files come from.
func (s Source) Version() string {
	version := s.Pod.ResourceVersion
	for _, key := range specs.ConfigOf(s.Pod.Namespace, &s.Pod.Spec) {
		if record, ok := s.Get(key); ok {
			version += " " + record.Object.GetResourceVersion()
		}
	}
	return version
}
