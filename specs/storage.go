package specs

import (
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// withoutBinding removes a cluster's binding from the manifest of a claim or a volume.
func withoutBinding(manifest json.RawMessage, obj Object) json.RawMessage {
	if _, bound := obj.GetAnnotations()["pv.kubernetes.io/bound-by-controller"]; !bound {
		return manifest
	}
	manifest = editAt(manifest, []string{"metadata"}, func(metadata members) { delete(metadata, "finalizers") })
	return editAt(manifest, []string{"spec"}, func(spec members) {
		delete(spec, "volumeName")
		delete(spec, "claimRef")
	})
}

func (c *checks) storage(modes []corev1.PersistentVolumeAccessMode, sizePath *field.Path, size corev1.ResourceList) {
	if len(modes) == 0 {
		c.add(field.Required(specPath.Child("accessModes"), "give one, such as ReadWriteOnce"))
	}
	for i, mode := range modes {
		oneOf(c, specPath.Child("accessModes").Index(i), mode,
			corev1.ReadWriteOnce, corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOncePod)
	}
	if size.Storage().Sign() <= 0 {
		c.add(field.Required(sizePath.Key("storage"), "give a size above 0, such as 1Gi"))
	}
}

func modesCell(modes []corev1.PersistentVolumeAccessMode) string {
	short := map[corev1.PersistentVolumeAccessMode]string{
		corev1.ReadWriteOnce:    "RWO",
		corev1.ReadOnlyMany:     "ROX",
		corev1.ReadWriteMany:    "RWX",
		corev1.ReadWriteOncePod: "RWOP",
	}
	var names []string
	for _, mode := range modes {
		names = append(names, short[mode])
	}
	return strings.Join(names, ",")
}
