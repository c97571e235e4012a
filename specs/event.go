package specs

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// Events record what has happened to an object.
var Events = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Event"),
	Resource:         "events",
	ShortName:        "ev",
	Internal:         true,
	Diagnostic:       true,
	Columns:          columns("Last Seen,Type,Reason,Object,Message", "Count,Name"),
}, rules[*corev1.Event]{
	row:        eventRow,
	selectable: eventFields,
})

func eventRow(e *corev1.Event, now time.Time) []string {
	about := strings.ToLower(e.InvolvedObject.Kind) + "/" + e.InvolvedObject.Name
	return []string{Age(e.LastTimestamp, now), e.Type, e.Reason, about, e.Message, count(e.Count), e.Name}
}

func eventFields(e *corev1.Event) fields.Set {
	about := e.InvolvedObject
	return fields.Set{
		"involvedObject.apiVersion": about.APIVersion,
		"involvedObject.kind":       about.Kind,
		"involvedObject.name":       about.Name,
		"involvedObject.namespace":  about.Namespace,
		"involvedObject.uid":        string(about.UID),
		"reason":                    e.Reason,
		"type":                      e.Type,
	}
}
