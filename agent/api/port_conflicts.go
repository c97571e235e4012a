package api

import (
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// portConflicts says which of the host's ports an object that has been admitted will not get. before is the Services
// that came before it. Naming a port's holder may take a search of /proc, so no transaction may be open.
func (s *server) portConflicts(c call, obj specs.Object, before []specs.Record) []string {
	service, ok := obj.(*corev1.Service)
	if !ok || service.Spec.Type == corev1.ServiceTypeClusterIP && len(service.Spec.ExternalIPs) == 0 {
		return nil
	}
	c.held.endDecoding() // other requests must not wait for the search either
	return s.Obstacles(service, before)
}

// warnOfPortConflicts adds the port conflicts to the results of an apply. places has those of the Services, by index.
func (s *server) warnOfPortConflicts(
	c call, results []Applied[specs.Object], places map[int]specs.Problem, before []specs.Record,
) {
	for i, result := range results {
		place, isService := places[i]
		if !isService {
			continue
		}
		for _, why := range s.portConflicts(c, result.Object, before) {
			results[i].Warnings = append(results[i].Warnings, place.WithMessage("", why).String())
		}
		before = append(before, specs.Record{Object: result.Object})
	}
}
