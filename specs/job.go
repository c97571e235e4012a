package specs

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
)

// Jobs are stored.
var Jobs = define(Kind{
	GroupVersionKind: batchv1.SchemeGroupVersion.WithKind("Job"),
	Resource:         "jobs", InAll: true,
	Columns: columns("Name,Age", ""),
}, rules[*batchv1.Job]{row: jobRow})

func jobRow(obj *batchv1.Job, now time.Time) []string {
	return []string{obj.Name, Age(obj.CreationTimestamp, now)}
}
