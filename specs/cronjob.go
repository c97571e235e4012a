package specs

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
)

// CronJobs are stored.
var CronJobs = define(Kind{
	GroupVersionKind: batchv1.SchemeGroupVersion.WithKind("CronJob"),
	Resource:         "cronjobs", ShortName: "cj", InAll: true,
	Columns: columns("Name,Age", ""),
}, rules[*batchv1.CronJob]{row: cronJobRow})

func cronJobRow(obj *batchv1.CronJob, now time.Time) []string {
	return []string{obj.Name, Age(obj.CreationTimestamp, now)}
}
