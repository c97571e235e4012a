package main

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth/specs"
)

// service describes a Service. Its Endpoints are among its dependents, if it has a selector.
func (p sheet) service(s *corev1.Service, dependents []specs.Object) {
	endpoints := &corev1.Endpoints{}
	if len(dependents) > 0 {
		endpoints = dependents[0].(*corev1.Endpoints)
	}
	p.field("Selector", labels.FormatLabels(s.Spec.Selector))
	p.field("Type", string(s.Spec.Type))
	p.field("IP", s.Spec.ClusterIP)
	p.optional("External IPs", strings.Join(s.Spec.ExternalIPs, ","))
	p.optional("External Name", s.Spec.ExternalName)
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		p.field("LoadBalancer Ingress", ingress.IP)
	}
	for _, port := range s.Spec.Ports {
		name := cmp.Or(port.Name, "<unset>")
		p.field("Port", fmt.Sprintf("%s  %d/%s", name, port.Port, port.Protocol))
		p.field("TargetPort", port.TargetPort.String()+"/"+string(port.Protocol))
		if port.NodePort != 0 {
			p.field("NodePort", fmt.Sprintf("%s  %d/%s", name, port.NodePort, port.Protocol))
		}
		p.field("Endpoints", strings.Join(specs.ReadyEndpoints(endpoints, func(e corev1.EndpointPort) bool { return e.Name == port.Name }), ","))
	}
	if len(s.Spec.Ports) == 0 {
		p.field("Endpoints", specs.EndpointsCell(endpoints))
	}
	var unready []string
	for _, subset := range endpoints.Subsets {
		for _, address := range subset.NotReadyAddresses {
			unready = append(unready, address.TargetRef.Name)
		}
	}
	p.optional("Not Ready", strings.Join(unready, ","))
	p.field("Session Affinity", string(s.Spec.SessionAffinity))
	p.optional("LoadBalancer Source Ranges", strings.Join(s.Spec.LoadBalancerSourceRanges, ","))
	for _, condition := range s.Status.Conditions {
		p.field("Pending", condition.Message)
	}
}
