package specs

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Versions lists the versions in which a kind can be read and written. It is stored in the first.
func (k *Kind) Versions() []string { return append([]string{k.Version}, k.olderVersions...) }

func (k *Kind) serves(apiVersion string) bool {
	if apiVersion == k.APIVersion() {
		return true
	}
	given, _ := schema.ParseGroupVersion(apiVersion)
	return given.Group == k.Group && slices.Contains(k.olderVersions, given.Version)
}

// VersionOf returns the version whose shape an object has.
func VersionOf(obj Object) string { return obj.GetObjectKind().GroupVersionKind().Version }

// Convert returns an object in one of its kind's Versions. That may be the object itself.
func Convert(obj Object, version string) Object {
	if kind := KindOf(obj); len(kind.olderVersions) > 0 && VersionOf(obj) != version {
		return kind.rules.convert(obj, version)
	}
	return obj
}

// AsApplied returns an object in the version of the manifest that was last applied to it.
func AsApplied(obj Object) Object {
	kind := KindOf(obj)
	if len(kind.olderVersions) == 0 {
		return obj
	}
	var applied metav1.TypeMeta
	if i := slices.IndexFunc(obj.GetManagedFields(), isServerSideApply); i >= 0 {
		applied.APIVersion = obj.GetManagedFields()[i].APIVersion
	}
	_ = json.Unmarshal([]byte(obj.GetAnnotations()[LastAppliedAnnotation]), &applied) // there may be none
	if !kind.serves(applied.APIVersion) {
		return obj
	}
	return Convert(obj, applied.GroupVersionKind().Version)
}
