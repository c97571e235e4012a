package specs

import (
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// ConfigMaps hold pods' settings.
var ConfigMaps = define(Kind{
	GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	Resource:         "configmaps",
	ShortName:        "cm",
	Columns:          columns("Name,Data,Age", ""),
}, rules[*corev1.ConfigMap]{
	validate:       validateConfigMap,
	validateUpdate: validateConfigMapUpdate,
	row:            configMapRow,
})

func validateConfigMap(config *corev1.ConfigMap) field.ErrorList {
	var c checks
	c.entries(DataOf(config))
	for _, key := range slices.Sorted(maps.Keys(config.BinaryData)) {
		if _, twice := config.Data[key]; twice {
			c.add(field.Forbidden(field.NewPath("binaryData").Key(key), "this key is in data too"))
		}
	}
	return c.errs
}

func validateConfigMapUpdate(next, old *corev1.ConfigMap) field.ErrorList {
	var c checks
	c.immutable(old.Immutable, next.Immutable, next, old)
	return c.errs
}

func configMapRow(c *corev1.ConfigMap, now time.Time) []string {
	return []string{c.Name, strconv.Itoa(len(c.Data) + len(c.BinaryData)), Age(c.CreationTimestamp, now)}
}
