package metrics

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

func (s series) object(record specs.Record) {
	s.workload(record.Object)
	switch obj := record.Object.(type) {
	case *corev1.Pod:
		s.with("uid", string(obj.UID)).pod(obj)
	case *corev1.Service:
		s.with("cluster_ip", obj.Spec.ClusterIP).send("kube_service_info", 1)
		s.flag("berth_service_pending", len(obj.Status.Conditions) > 0)
	case *corev1.PersistentVolumeClaim:
		s.oneOf("kube_persistentvolumeclaim_status_phase", "phase", string(obj.Status.Phase),
			"Bound", "Lost", "Pending")
		s.flag("berth_persistentvolumeclaim_data_missing", len(obj.Status.Conditions) > 0)
	}
}

// workload sends what the object's kind says of it, which for other kinds is nothing.
func (s series) workload(obj specs.Object) {
	metrics := specs.MetricsOf(obj)
	for name, value := range metrics.Gauges {
		s.send(metrics.Prefix+name, float64(value))
	}
	for _, sample := range metrics.Samples {
		labelled := s
		for _, name := range slices.Sorted(maps.Keys(sample.Labels)) {
			labelled = labelled.with(name, sample.Labels[name])
		}
		labelled.send(metrics.Prefix+sample.Name, float64(sample.Value))
	}
	if metrics.Owner {
		s.owner(metrics.Prefix+"owner", obj)
	}
	if !metrics.Conditions {
		return
	}
	for _, c := range specs.ConditionsOf(obj) {
		s.with("condition", c.Type).with("reason", c.Reason).
			condition(metrics.Prefix+"status_condition", "status", corev1.ConditionStatus(c.Status))
	}
}

func (s series) owner(name string, obj specs.Object) {
	ref := metav1.GetControllerOfNoCopy(obj)
	controlled := strconv.FormatBool(ref != nil)
	ref = cmp.Or(ref, &metav1.OwnerReference{})
	s.with("owner_kind", ref.Kind).with("owner_name", ref.Name).with("owner_is_controller", controlled).send(name, 1)
}

func (s series) pod(p *corev1.Pod) {
	s.with("node", p.Spec.NodeName).with("pod_ip", p.Status.PodIP).with("host_ip", p.Status.HostIP).
		send("kube_pod_info", 1)
	s.owner("kube_pod_owner", p)
	s.send("kube_pod_created", float64(p.CreationTimestamp.Unix()))
	s.oneOf("kube_pod_status_phase", "phase", string(p.Status.Phase),
		"Pending", "Running", "Succeeded", "Failed", "Unknown")
	s.condition("kube_pod_status_ready", "condition", statusOf(specs.IsReady(p)))
	for _, status := range p.Status.InitContainerStatuses {
		s.container("kube_pod_init_container_", status)
	}
	for _, status := range p.Status.ContainerStatuses {
		s.container("kube_pod_container_", status)
	}
	for _, c := range p.Spec.Containers {
		container := s.with("container", c.Name).with("node", p.Spec.NodeName)
		container.resources("kube_pod_container_resource_requests", c.Resources.Requests)
		container.resources("kube_pod_container_resource_limits", c.Resources.Limits)
	}
}

func (s series) resources(metric string, amounts corev1.ResourceList) {
	for name, unit := range map[corev1.ResourceName]string{corev1.ResourceCPU: "core", corev1.ResourceMemory: "byte"} {
		if amount, given := amounts[name]; given {
			s.with("resource", string(name)).with("unit", unit).send(metric, amount.AsApproximateFloat64())
		}
	}
}

func (s series) container(prefix string, status corev1.ContainerStatus) {
	s = s.with("container", status.Name)
	s.with("image", status.Image).with("image_id", status.ImageID).send(prefix+"info", 1)
	s.send(prefix+"status_restarts_total", float64(status.RestartCount))
	s.flag(prefix+"status_ready", status.Ready)
	s.flag(prefix+"status_running", status.State.Running != nil)
	s.flag(prefix+"status_waiting", status.State.Waiting != nil)
	s.flag(prefix+"status_terminated", status.State.Terminated != nil)
	if state := status.State.Waiting; state != nil {
		s.with("reason", state.Reason).send(prefix+"status_waiting_reason", 1)
	}
	if state := status.State.Terminated; state != nil {
		s.with("reason", state.Reason).send(prefix+"status_terminated_reason", 1)
	}
	if state := status.LastTerminationState.Terminated; state != nil {
		s.with("reason", state.Reason).send(prefix+"status_last_terminated_reason", 1)
	}
}
