package specs

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
)

// DaemonSets are stored.
var DaemonSets = define(Kind{
	GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("DaemonSet"),
	Resource:         "daemonsets", ShortName: "ds", InAll: true,
	Columns: columns("Name,Age", ""),
}, rules[*appsv1.DaemonSet]{row: daemonSetRow})

func daemonSetRow(obj *appsv1.DaemonSet, now time.Time) []string {
	return []string{obj.Name, Age(obj.CreationTimestamp, now)}
}
