package specs

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A namespace's limits are not enforced.
var (
	LimitRanges = define(storedKind(corev1.SchemeGroupVersion.WithKind("LimitRange"), "limitranges", "limits", ""),
		rules[*corev1.LimitRange]{
			warnings: func(*corev1.LimitRange) []string {
				return []string{"containers will get none of a LimitRange's defaults or limits; set their resources"}
			},
			row: func(r *corev1.LimitRange, now time.Time) []string { return storedRow(r.ObjectMeta, now) },
		})
	ResourceQuotas = define(
		storedKind(corev1.SchemeGroupVersion.WithKind("ResourceQuota"), "resourcequotas", "quota", ""),
		rules[*corev1.ResourceQuota]{
			warnings: func(*corev1.ResourceQuota) []string {
				return []string{"a ResourceQuota is not enforced, so the namespace may take more than it allows"}
			},
			row: func(q *corev1.ResourceQuota, now time.Time) []string { return storedRow(q.ObjectMeta, now) },
		})
)
