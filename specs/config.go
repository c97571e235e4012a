package specs

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

var dataPath = field.NewPath("data")

// DataOf returns the entries of a ConfigMap or a Secret.
func DataOf(obj Object) map[string][]byte {
	config, ok := obj.(*corev1.ConfigMap)
	if !ok {
		return obj.(*corev1.Secret).Data
	}
	data := make(map[string][]byte, len(config.Data)+len(config.BinaryData))
	maps.Copy(data, config.BinaryData)
	for key, text := range config.Data {
		data[key] = []byte(text)
	}
	return data
}

// entries checks the keys, which become file names, and the total size of the values.
func (c *checks) entries(data map[string][]byte) {
	size := 0
	for _, key := range slices.Sorted(maps.Keys(data)) {
		c.matches(dataPath.Key(key), key, validation.IsConfigMapKey)
		size += len(data[key])
	}
	if size > corev1.MaxSecretSize {
		c.add(field.Forbidden(dataPath, "the values may have at most 1 MiB together"))
	}
}

func (c *checks) immutable(was, is *bool, next, old Object) {
	if ptr.Deref(was, false) && (!ptr.Deref(is, false) || !equality.Semantic.DeepEqual(DataOf(next), DataOf(old))) {
		c.add(field.Forbidden(dataPath,
			"field is immutable when `immutable` is set; delete the object and create it again"))
	}
}
