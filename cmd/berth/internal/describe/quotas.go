package describe

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// limitRange has a row for each resource of each entry.
func (w writer) limitRange(limits *corev1.LimitRange) {
	var rows [][]string
	for _, item := range limits.Spec.Limits {
		columns := []corev1.ResourceList{item.Min, item.Max, item.DefaultRequest, item.Default, item.MaxLimitRequestRatio}
		named := corev1.ResourceList{}
		for _, amounts := range columns {
			maps.Copy(named, amounts)
		}
		for _, name := range slices.Sorted(maps.Keys(named)) {
			row := []string{string(item.Type), string(name)}
			for _, amounts := range columns {
				row = append(row, amountOf(name, amounts))
			}
			rows = append(rows, row)
		}
	}
	header := []string{"Type", "Resource", "Min", "Max", "Default Request", "Default Limit", "Max Limit/Request Ratio"}
	w.table("Limits (not enforced)", header, rows)
}

func (w writer) resourceQuota(quota *corev1.ResourceQuota) {
	var scopes []string
	for _, scope := range quota.Spec.Scopes {
		scopes = append(scopes, string(scope))
	}
	w.optional("Scopes", strings.Join(scopes, ", "))
	var rows [][]string
	for _, name := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
		rows = append(rows, []string{string(name), amountOf(name, quota.Spec.Hard)})
	}
	w.table("Quotas (not enforced)", []string{"Resource", "Hard"}, rows)
}

func amountOf(name corev1.ResourceName, amounts corev1.ResourceList) string {
	if amount, ok := amounts[name]; ok {
		return amount.String()
	}
	return "-"
}
