package specs

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
)

// StatefulSets are stored.
var StatefulSets = define(Kind{
	GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
	Resource:         "statefulsets", ShortName: "sts", InAll: true,
	Columns: columns("Name,Age", ""),
}, rules[*appsv1.StatefulSet]{row: statefulSetRow})

func statefulSetRow(obj *appsv1.StatefulSet, now time.Time) []string {
	return []string{obj.Name, Age(obj.CreationTimestamp, now)}
}
