package api

import (
	corev1 "k8s.io/api/core/v1"

	"berth/specs"
)

// obstacles says which of the host's ports an object that has been admitted will not get. before is the Services
// that came before it. Naming a port's holder may take a search of /proc, so no transaction may be open.
func (s *server) obstacles(c call, obj specs.Object, before []specs.Record) []string {
	service, ok := obj.(*corev1.Service)
	if !ok || service.Spec.Type == corev1.ServiceTypeClusterIP && len(service.Spec.ExternalIPs) == 0 {
		return nil
	}
	c.held.endTurn() // nor may other requests wait for this one
	return s.Obstacles(service, before)
}

// warnOfObstacles adds the obstacles to the results of an apply. places has those of the Services, by index.
func (s *server) warnOfObstacles(c call, results []Applied[specs.Object], places map[int]specs.Problem, before []specs.Record) {
	for i, result := range results {
		place, isService := places[i]
		if !isService {
			continue
		}
		for _, why := range s.obstacles(c, result.Object, before) {
			results[i].Warnings = append(results[i].Warnings, place.Says("", why).String())
		}
		before = append(before, specs.Record{Object: result.Object})
	}
}
