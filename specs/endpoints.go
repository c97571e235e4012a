package specs

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Endpoints show people where a Service's traffic goes.
var Endpoints = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Endpoints"),
	Resource:         "endpoints",
	ShortName:        "ep",
	Internal:         true,
	Diagnostic:       true,
	Columns:          columns("Name,Endpoints,Age", ""),
}, rules[*corev1.Endpoints]{row: endpointsRow})

func endpointsRow(e *corev1.Endpoints, now time.Time) []string {
	return []string{e.Name, EndpointsCell(e), Age(e.CreationTimestamp, now)}
}

// EndpointsCell shows the first few of a Service's endpoints.
func EndpointsCell(e *corev1.Endpoints) string {
	return firstFew(ReadyEndpoints(e, func(corev1.EndpointPort) bool { return true }))
}

// ReadyEndpoints lists where a Service's traffic goes, as ADDRESS:PORT. keep picks the ports.
func ReadyEndpoints(e *corev1.Endpoints, keep func(corev1.EndpointPort) bool) (all []string) {
	for _, subset := range e.Subsets {
		for _, address := range subset.Addresses {
			if len(subset.Ports) == 0 {
				all = append(all, address.IP)
			}
			for _, port := range subset.Ports {
				if keep(port) {
					all = append(all, fmt.Sprint(address.IP, ":", port.Port))
				}
			}
		}
	}
	return all
}
