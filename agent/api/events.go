package api

import (
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth/specs"
)

// eventsResource has the stored events in the form of the group events.k8s.io, where k9s looks for them.
func (s *server) eventsResource() computedResource {
	read := func(c call) error {
		c.key.Kind = specs.Events
		c.inEventsGroup = true
		if c.key.Name != "" {
			return s.get(c)
		}
		return s.list(c)
	}
	return computedResource{in: eventsv1.SchemeGroupVersion, read: read, APIResource: metav1.APIResource{
		Name:         specs.Events.Resource,
		SingularName: specs.Events.Singular(),
		Kind:         specs.Events.Kind,
		Namespaced:   true,
		Verbs:        []string{"get", "list", "watch"},
	}}
}

func toEventsGroup(e *corev1.Event) *eventsv1.Event {
	return &eventsv1.Event{
		TypeMeta:                 metav1.TypeMeta{APIVersion: eventsv1.SchemeGroupVersion.String(), Kind: e.Kind},
		ObjectMeta:               e.ObjectMeta,
		Type:                     e.Type,
		Reason:                   e.Reason,
		Note:                     e.Message,
		Regarding:                e.InvolvedObject,
		DeprecatedSource:         e.Source,
		DeprecatedFirstTimestamp: e.FirstTimestamp,
		DeprecatedLastTimestamp:  e.LastTimestamp,
		DeprecatedCount:          e.Count,
	}
}
