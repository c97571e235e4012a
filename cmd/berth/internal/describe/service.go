package describe

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/specs"
)

// service describes a Service. Its Endpoints are among its dependents, if it has any.
func (w writer) service(s *corev1.Service, dependents []specs.Object) {
	endpoints := &corev1.Endpoints{}
	if len(dependents) > 0 {
		endpoints = dependents[0].(*corev1.Endpoints)
	}
	w.field("Selector", labels.FormatLabels(s.Spec.Selector))
	w.field("Type", string(s.Spec.Type))
	w.field("IP", s.Spec.ClusterIP)
	w.optional("External IPs", strings.Join(s.Spec.ExternalIPs, ","))
	w.optional("External Name", s.Spec.ExternalName)
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		w.field("LoadBalancer Ingress", ingress.IP)
	}
	for _, port := range s.Spec.Ports {
		name := cmp.Or(port.Name, unset)
		w.field("Port", fmt.Sprintf("%s  %d/%s", name, port.Port, port.Protocol))
		w.field("TargetPort", port.TargetPort.String()+"/"+string(port.Protocol))
		if port.NodePort != 0 {
			w.field("NodePort", fmt.Sprintf("%s  %d/%s", name, port.NodePort, port.Protocol))
		}
		ready := specs.ReadyEndpoints(endpoints, func(e corev1.EndpointPort) bool { return e.Name == port.Name })
		w.field("Endpoints", strings.Join(ready, ","))
	}
	if len(s.Spec.Ports) == 0 {
		w.field("Endpoints", specs.EndpointsCell(endpoints))
	}
	var unready []string
	for _, subset := range endpoints.Subsets {
		for _, address := range subset.NotReadyAddresses {
			pod := cmp.Or(address.TargetRef, &corev1.ObjectReference{})
			unready = append(unready, cmp.Or(pod.Name, address.IP))
		}
	}
	w.optional("Not Ready", strings.Join(unready, ","))
	w.field("Session Affinity", string(s.Spec.SessionAffinity))
	w.optional("LoadBalancer Source Ranges", strings.Join(s.Spec.LoadBalancerSourceRanges, ","))
	for _, condition := range s.Status.Conditions {
		w.field("Pending", condition.Message)
	}
}
