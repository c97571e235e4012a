// Package services connects the stored Services with the router. It passes their changes to the router, and stores
// the status and the endpoints that the router reports.
package services

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"berth/agent/internal/changefeed"
	"berth/agent/traffic"
	"berth/specs"
	"berth/store"
)

// Load gives a new router the stored Services and endpoints. Services that have their ports come first, so that a
// restart takes no port away.
func Load(objects *store.Store, router *traffic.Router) {
	for _, kind := range specs.KindsWith((*specs.Kind).ListsEndpoints) {
		records, _ := objects.List(kind, "")
		for _, record := range records {
			if !specs.IsDiagnostic(record.Object) {
				router.SetEndpoints(record.Object)
			}
		}
	}
	records, _ := objects.List(specs.Services, "")
	for _, pending := range []bool{false, true} {
		for _, record := range records {
			s := record.Object.(*corev1.Service)
			if meta.IsStatusConditionFalse(s.Status.Conditions, publishedCondition) == pending {
				router.SetService(s)
			}
		}
	}
}

// Routing returns a subscriber that keeps the router's Services up to date.
func Routing(router *traffic.Router) changefeed.Subscriber {
	return changefeed.Func(func(_ context.Context, change store.Change) {
		if s, ok := change.After.(*corev1.Service); ok {
			router.SetService(s)
		} else if change.Key.Kind == specs.Services {
			router.RemoveService(change.Key)
		} else if change.Key.Kind.ListsEndpoints() {
			routeEndpoints(router, change)
		}
	})
}

func routeEndpoints(router *traffic.Router, change store.Change) {
	if change.After != nil && !specs.IsDiagnostic(change.After) {
		router.SetEndpoints(change.After)
		return
	}
	router.RemoveEndpoints(change.Key)
	if change.After == nil { // a user may have deleted what the agent wrote
		router.ReportAgain(specs.ServiceOfEndpoints(change.Before))
	}
}
