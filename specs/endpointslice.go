package specs

import (
	"strconv"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
)

// EndpointSlices show the same as Endpoints, in Kubernetes' newer form.
var EndpointSlices = define(Kind{
	GroupVersionKind: discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"),
	Resource:         "endpointslices",
	Internal:         true,
	Diagnostic:       true,
	Columns:          columns("Name,AddressType,Ports,Endpoints,Age", ""),
}, rules[*discoveryv1.EndpointSlice]{row: sliceRow})

func sliceRow(s *discoveryv1.EndpointSlice, now time.Time) []string {
	var ports, addresses []string
	for _, port := range s.Ports {
		ports = append(ports, strconv.Itoa(int(*port.Port)))
	}
	for _, endpoint := range s.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	return []string{s.Name, string(s.AddressType), firstFew(ports), firstFew(addresses), Age(s.CreationTimestamp, now)}
}
