package specs

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

var serviceColumns = columns("Name,Type,Cluster-IP,External-IP,Port(s),Age,Endpoints", "Selector")

// EndpointsColumn is the cell of a Service's row that only the caller can fill. It comes after kubectl's, which scripts count.
const EndpointsColumn = 6

func serviceRow(s *corev1.Service, now time.Time) []string {
	var ports []string
	for _, port := range s.Spec.Ports {
		number := fmt.Sprint(port.Port)
		if port.NodePort != 0 {
			number += fmt.Sprint(":", port.NodePort)
		}
		ports = append(ports, number+"/"+string(port.Protocol))
	}
	return []string{
		s.Name, string(s.Spec.Type), cmp.Or(s.Spec.ClusterIP, None), externalCell(s), cmp.Or(strings.Join(ports, ","), None),
		Age(s.CreationTimestamp, now), None, labels.FormatLabels(s.Spec.Selector),
	}
}

func externalCell(s *corev1.Service) string {
	if isAlias(s) {
		return s.Spec.ExternalName
	}
	var addresses []string
	absent := None
	if isBalancer(s) {
		absent = "<pending>"
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
		}
	}
	return cmp.Or(strings.Join(append(addresses, s.Spec.ExternalIPs...), ","), absent)
}

func serviceFields(s *corev1.Service) fields.Set {
	return fields.Set{"spec.clusterIP": s.Spec.ClusterIP, "spec.type": string(s.Spec.Type)}
}
